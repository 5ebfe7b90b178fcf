// The requests of libtierfs. What they reserve and borrow lasts as long as their connection.
#pragma once

#include "fs/protocol/control_socket.h"
#include "tiering/engine.h"

namespace tierfs {

bool IsDirectRequest(const Json& request);
// Answers `first` and all that follow it, until the connection ends.
void ServeDirectRequests(Engine& engine, Connection& connection, const Json& first);

}  // namespace tierfs

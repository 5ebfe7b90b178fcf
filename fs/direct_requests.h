// The requests of libtierfs. What they reserve and borrow lasts as long as their connection.
#pragma once

#include "fs/protocol/control_socket.h"
#include "tiering/engine.h"

namespace tierfs {

bool IsDirectRequest(const Json& request);
// Answers each request, until the connection ends.
void ServeDirectRequests(Engine& engine, Connection& connection);
// A client has dealt with a save that it had begun with the last daemon.
Result<Json> AnswerSettle(Engine& engine, const Connection& connection, const Json& request);
// Whether the client of such a save has died.
bool IsOwnerGone(uint32_t owner);

}  // namespace tierfs

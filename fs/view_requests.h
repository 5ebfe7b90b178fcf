// The daemon's side of `tierfs snapshot`. A view lasts as long as its client's connection.
#pragma once

#include "fs/client.h"
#include "tiering/engine.h"

namespace tierfs {

// One connection, from its request until it hangs up.
void ServeSnapshot(Engine& engine, Client& client);
// `clients` are the last daemon's.
void CloseViewsWithoutClient(Engine& engine, const Items& clients);

}  // namespace tierfs

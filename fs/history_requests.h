// The requests about earlier versions and savepoints. A daemon answers them, and so does `tierfs`
// itself for a directory that is not mounted.
#pragma once

#include "fs/protocol/control_socket.h"
#include "tiering/engine.h"

namespace tierfs {

Result<Json> AnswerHistory(Engine& engine, const Json& request,
                           const History::OnChanged& on_changed);

}  // namespace tierfs

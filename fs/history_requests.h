// The requests `versions` and `restore`. A daemon answers them, and so does `tierfs` itself for a
// directory that is not mounted.
#pragma once

#include "fs/protocol/control_socket.h"
#include "tiering/history.h"

namespace tierfs {

Result<Json> AnswerHistory(History& history, const Json& request,
                           const History::OnChanged& on_changed);

}  // namespace tierfs

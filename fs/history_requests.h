// The requests `versions` and `restore`. A daemon answers them, and so does `tierfs` itself for a
// directory that is not mounted.
#pragma once

#include "fs/control_socket.h"
#include "tiering/history.h"

namespace tierfs {

// A name need not be UTF-8, so a path in a request is an array of its bytes.
Json PathToJson(const std::string& path);

Result<Json> AnswerHistory(History& history, const Json& request,
                           const History::OnChanged& on_changed);

}  // namespace tierfs

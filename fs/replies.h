// The engine's answers as the JSON of the control socket.
#pragma once

#include "fs/protocol/control_socket.h"
#include "tiering/engine.h"

namespace tierfs {

Json Failure(const std::string& message);
Json Seconds(std::optional<Duration> duration);
const char* NameOfMode(FsyncMode mode);
Json ToJson(const std::vector<Left>& files);
Json ToJson(const Result<FlushReport>& report);
Json ToJson(const Result<Restored>& undone);
Json StatusOf(Engine& engine, const Mount& mount);

}  // namespace tierfs

// Answers `explain`, `demote` and `promote`.
#pragma once

#include "fs/protocol/control_socket.h"
#include "tiering/engine.h"

namespace tierfs {

Result<Json> AnswerAboutTiers(Engine& engine, const Json& request);

}  // namespace tierfs

// The requests that change a live mount's options.
#pragma once

#include "fs/keeper/charter.h"
#include "tiering/engine.h"

namespace tierfs {

// Returns what the user should be told, if anything.
Result<std::string> AnswerSet(Engine& engine, KeptCharter& charter, const Json& request);
// For a `mount.tierfs` that finds the mount restarted. False, with nothing changed, if it asks for
// what cannot change while mounted.
Result<bool> TakeOptions(Engine& engine, KeptCharter& charter, const MountOptions& wanted);

}  // namespace tierfs

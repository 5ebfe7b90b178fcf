// Holds direct saves against the CRCs that were taken at their source. All of it needs
// the model's lock.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// False if the bytes differ. The version is then reported, held back, and nobody's fallback. It
// drops the lock, so the caller must hold a reference to the version.
bool CheckCrc(ModelLock& lock, Version& version, const std::string& path, int most_threads = 1);

// Fails with EIO if the node's bytes are corrupt. A program that resumed from them, or copied or
// edited them, would save the fault again with nothing to show it. It may drop the lock.
Status CheckCrcBeforeUse(ModelLock& lock, const Node& node);

// Lets the next flush publish what has been reported as corrupt, and nothing that it finds itself.
void AcceptKnownCorruption(Model& model);

}  // namespace tierfs

// A client loses its slots with the daemon, and then finishes each save that was under way by
// other means. Until it says so, or dies, that save stays open as an orphan.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// Ends one of the owner's orphans in the folder at `path`, if it has any.
void SettleOrphan(Core& core, const std::optional<std::string>& path, uint32_t owner);
// Holds back the saves of the owners that have died. Call it often while there are orphans.
void ReviewOrphans(Model& model);

}  // namespace tierfs

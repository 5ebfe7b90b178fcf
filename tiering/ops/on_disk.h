// Changes to names that go to the disk at once, past the flush. The tree follows.
//
// Each call takes the model's lock, held, and may drop it. The kernel keeps the folders and
// files involved locked against other changes to their names.
#pragma once

#include "tiering/flush/flusher.h"
#include "tiering/ops/names.h"

namespace tierfs {

// Whether no flush has anything to do there. Null stands for a name with no entry.
bool IsSettled(const Entry* entry);
// Whether the disk has the node's bytes under the paths that programs use, and no others.
bool IsPublished(const Node& node);

// Flushes these names as they stand, with the folders above, unless they are on disk already.
Status PublishNames(ModelLock& lock, Flusher& flusher, std::vector<records::Name> names,
                    bool open_saves_too);

// For these, the folders must be published and the names settled.
Result<Node*> MakeOnDisk(ModelLock& lock, Node& folder, std::string_view name,
                         const NewNode& wanted);
// False, with nothing done, if the file has meanwhile got bytes that are only in RAM.
Result<bool> RemoveOnDisk(ModelLock& lock, Entry& entry);
// These two also need that no flush is running.
Status LinkOnDisk(ModelLock& lock, Node& node, Node& folder, std::string_view name);
Status RenameOnDisk(ModelLock& lock, Entry& from, Node& to, std::string_view to_name);

}  // namespace tierfs

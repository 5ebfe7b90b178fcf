// Builds the three trees, and their jobs, from a journal that is whole.
#pragma once

#include "tiering/recovery/open_files.h"
#include "tiering/recovery/resumption.h"

namespace tierfs {

// The versions that a journal names, as far as their bytes were found.
struct LoadedVersions {
  using ByRole = std::array<std::shared_ptr<Version>, 4>;

  std::map<NodeId, ByRole> by_node;
  bool lacks_a_spill = false;  // The cold disk has lost one.
};

// `resumption` is null if the mount is new. False if the savepoints could not be restored.
Result<bool> Rebuild(Model& model, JournalContents& journal, LoadedVersions& loaded,
                     OpenFiles& open_files, Resumption* resumption, const std::string& stamp);

}  // namespace tierfs

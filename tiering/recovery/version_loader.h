// Makes versions of what an earlier daemon has left in the RAM tier and in spills.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// Versions that name one slot share it. It keeps each slot taken for as long as it lives.
class VersionLoader {
 public:
  explicit VersionLoader(Core& core) : core_(core) {}

  // Null if its bytes are not what the record says.
  Result<std::shared_ptr<Version>> Load(const records::VersionState& stored);
  // For pictures, in which one version may stand many times.
  Album::LoadVersion ForAlbum();

 private:
  Core& core_;
  std::map<uint64_t, Slot> slots_;  // By position.
  std::map<std::tuple<uint64_t, uint32_t, uint64_t>, std::shared_ptr<Version>> pictured_;
};

}  // namespace tierfs

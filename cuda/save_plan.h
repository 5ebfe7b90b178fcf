// What a save is to write, and where in the file each part goes.
#pragma once

#include <functional>
#include <unordered_set>

#include "cuda/formats/layout.h"
#include "cuda/gpu/transfer.h"

namespace tierfs::direct {

class SavePlan {
 public:
  explicit SavePlan(const FileKind& kind) : kind_(kind) {}

  Status Add(Buffer buffer);
  Status SetMetadata(const std::string& key, const std::string& value);
  GpuOptions& OptionsOf(int device) { return options_[device]; }
  void LetBuffersChange() { may_change_ = true; }

  // Finds where each buffer is, and lays out the file. Calling it again does nothing. The rest
  // comes after it.
  Status Arrange();
  uint64_t size() const { return size_; }
  std::span<Buffer> buffers() { return contents_.buffers; }
  // Those that have buffers, or whose streams may still be filling a pinned one.
  std::map<int, GpuOptions> GpusToUse() const;
  bool HasPinnedBuffers() const;

  // Once every buffer has its CRC: passes each piece of glue to `write`, and returns the file's
  // CRC.
  Result<uint32_t> WriteGlue(
      const std::function<Status(uint64_t, std::span<const char>)>& write) const;

 private:
  const FileKind& kind_;
  Contents contents_;
  std::unordered_set<std::string> names_;
  std::map<int, GpuOptions> options_;
  uint64_t size_ = 0;
  uint64_t added_bytes_ = 0;
  bool arranged_ = false;
  bool may_change_ = false;
};

}  // namespace tierfs::direct

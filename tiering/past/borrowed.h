#pragma once

#include "tiering/model/past.h"
#include "tiering/store/sources.h"

namespace tierfs {

// Reads a version of the Past without keeping it, so that a save which needs its RAM gets that at
// once. Reading then fails.
class Borrowed final : public ByteSource {
 public:
  Borrowed(const Past& past, const std::shared_ptr<Version>& version)
      : reading_(past.reading()), version_(version), size_(version->size) {}

  uint64_t Size() const override { return size_; }
  bool Read(uint64_t offset, std::span<char> out) const override {
    const std::lock_guard lock(reading_);
    const std::shared_ptr<Version> version = version_.lock();
    return version && RamSource(*version).Read(offset, out);
  }
  bool IsGone() const { return version_.expired(); }
  bool Is(const std::shared_ptr<Version>& other) const {
    return other && !other.owner_before(version_) && !version_.owner_before(other);
  }

 private:
  std::mutex& reading_;
  const std::weak_ptr<Version> version_;
  const uint64_t size_;
};

}  // namespace tierfs

// A file that is written the ordinary way, and takes its target's name only when it is whole.
#pragma once

#include <functional>

#include "cuda/target.h"

namespace tierfs::direct {

class PlainFile {
 public:
  explicit PlainFile(const Target& target);
  // Removes it, unless it was committed.
  ~PlainFile();
  PlainFile(const PlainFile&) = delete;
  PlainFile& operator=(const PlainFile&) = delete;

  Status Create();
  Status Write(uint64_t offset, std::span<const char> bytes) const;
  Status Commit();

 private:
  Status TakeName(const std::function<bool(const char*)>& make);

  const Target& target_;
  const std::string boot_id_;
  Fd file_;
  std::string name_;  // Empty while it has none.
};

}  // namespace tierfs::direct

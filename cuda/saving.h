// A mark of this process, as tierfs_saving_begin() makes it.
#pragma once

#include "cuda/process.h"
#include "fs/protocol/mark_client.h"

namespace tierfs::direct {

// In a forked child it does nothing, and the parent's mark goes on.
class Saving {
 public:
  Saving(const std::optional<std::string>& path, bool is_part);
  ~Saving();  // Abandons the save, unless it has ended.
  Saving(const Saving&) = delete;
  Saving& operator=(const Saving&) = delete;

  // Fails, and abandons the save, if a file that was started inside the mark has failed since.
  Status Finish();
  const std::string& warning() const { return warning_; }

 private:
  Process& process_;
  const bool is_part_;
  std::unique_ptr<MarkClient> client_;
  uint64_t last_save_before_ = 0;
  bool ended_ = false;
  std::string warning_;
};

}  // namespace tierfs::direct

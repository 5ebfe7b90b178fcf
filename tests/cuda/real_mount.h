// A temporary folder, and a real mount on one, served by the build's daemon.
#pragma once

#include <cstdio>
#include <string>

namespace tierfs::test {

// In /dev/shm, where the many syncs of these tests cost nothing.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// Nothing is flushed unasked. It is unmounted even if the test crashes or hangs.
class RealMount {
 public:
  static bool IsPossible();
  RealMount();  // Throws if it fails.
  ~RealMount();
  RealMount(const RealMount&) = delete;
  RealMount& operator=(const RealMount&) = delete;

  const std::string& path() const { return point_.path(); }
  const std::string& disk() const { return disk_.path(); }

 private:
  const TemporaryFolder ram_;
  const TemporaryFolder disk_;
  const TemporaryFolder point_;
  FILE* guard_ = nullptr;
};

}  // namespace tierfs::test

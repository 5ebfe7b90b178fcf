// Seeded random operations, applied alike to an engine and to a plain directory.
#pragma once

#include <random>

#include "tests/tiering/support/test_mount.h"

namespace tierfs {

class RandomOperations {
 public:
  struct Mix {
    bool hard_links = true;
    bool edits = true;  // Changes that go straight to disk, and so are not part of any cut.
    uint64_t largest_file = 300;
  };

  // `plain` is an empty folder, or one that is equal to the mount.
  RandomOperations(uint64_t seed, std::string plain, const Mix& mix)
      : random_(seed), plain_(std::move(plain)), mix_(mix) {}

  // Throws if the two disagree on whether the operation works.
  void Step(TestMount& mount);
  const std::string& history() const { return history_; }
  void Note(const std::string& event) { history_ += event + '\n'; }
  // An fsync may need a flush, so it cannot run on the thread of one.
  void AllowSyncs(bool allowed) { syncs_ = allowed; }
  uint64_t Below(uint64_t bound) { return random_() % bound; }

 private:
  std::string Path();
  std::string Bytes();
  std::string BytesFor(const std::string& path);
  std::string Plain(const std::string& path) const { return plain_ + "/" + path; }
  bool IsFileOrAbsent(const std::string& path) const;
  void Compare(const std::string& operation, const Status& ours, int theirs);
  void Save(TestMount& mount, const std::string& path);
  void SaveDirect(TestMount& mount, const std::string& path);
  void Edit(TestMount& mount, const std::string& path);
  void ChangeName(TestMount& mount, const std::string& path);
  void ChangeAttributes(TestMount& mount, const std::string& path);

  std::mt19937_64 random_;
  const std::string plain_;
  const Mix mix_;
  bool syncs_ = true;
  std::string history_;
};

}  // namespace tierfs

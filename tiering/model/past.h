// Each job's last saves: what each has written, and what the paths that it changed had before.
// Undoing the latest N gives the job as it was N saves ago. Here a job is simply the folder that a
// save is in.
//
// The model's lock guards it. It holds only what RAM has to spare, and gives that up on request.
#pragma once

#include <condition_variable>
#include <deque>

#include "tiering/journal/album.h"

namespace tierfs {

class Past {
 public:
  // Oldest first. All but the last count as saves.
  using Saves = std::deque<PastSave>;
  static constexpr size_t kMostPaths = 4096;  // In one picture.

  explicit Past(const Album& album) : album_(album) {}

  const std::map<std::string, Saves, std::less<>>& jobs() const { return jobs_; }
  static size_t Counted(const Saves& saves);
  // What the last save of this path wrote there, or null.
  const FileState* Written(std::string_view path) const;
  // The job whose last save has made a folder above the path, or null.
  const std::string* JobThatJustMade(std::string_view path) const;
  uint64_t OwnBytes() const;  // That nothing else holds.
  uint64_t last_id() const { return last_id_; }
  uint64_t NextId() { return ++last_id_; }

  // It counts as a save, which `counts` forces, or joins the last, or waits for the next.
  void Add(PastSave save, Duration since_it_began);
  void Inherit(std::vector<PastSave> saves);
  void SetDepth(uint32_t depth);
  void Forget(const std::string& job);
  void ForgetWithin(const std::string& top);
  // Forgets the jobs that have no earlier savepoint.
  void ForgetFirstSaves();
  // A member of a series is gone, and with it the savepoints of which it was the newest.
  void NoteDiscarded(const std::string& path);
  // Lets `change` alter what the job's saves have of each path.
  void Amend(const std::string& job,
             const std::function<void(const PastSave&, FileState&)>& change);
  // Cheaper, for a file of a save that has more to be checked.
  void NoteClean(const std::string& job, uint64_t id, const std::string& path);

  // Lets go of the oldest versions that may free RAM. False if there are none.
  bool Shed();
  // The same, if a save would otherwise wait long for new pages because of what is kept here.
  void ShedIfOwing(const SlotPool& pool);
  // Takes out of a direct slot those that nothing else holds. Each becomes what `replace` gives.
  void Vacate(uint32_t slot,
              const std::function<std::shared_ptr<Version>(const Version&)>& replace);
  // Whoever reads a version in the background holds this, and a reference, for a moment at a time.
  // So Shed() and Vacate() free its RAM at once. It comes after the model's lock.
  std::mutex& reading() const { return reading_; }

  // The RAM that the next save would have got from the last but one, had that not been kept.
  uint64_t& owed_bytes() { return owed_bytes_; }
  std::condition_variable& changed() { return changed_; }

 private:
  using Holds = std::map<const Version*, int64_t>;
  using Replacements = std::map<const Version*, std::shared_ptr<Version>>;

  Holds OtherHolds() const;  // How many references to each of its versions are not its own.
  void Replace(const Replacements& replacements);
  void Edit(const std::string& job, const std::function<void(Saves&)>& edit);
  void Trim(Saves& saves) const;
  void LimitSize();

  const Album& album_;
  std::map<std::string, Saves, std::less<>> jobs_;
  uint32_t depth_ = 0;
  uint64_t last_id_ = 0;
  uint64_t owed_bytes_ = 0;
  mutable std::mutex reading_;
  std::condition_variable changed_;
};

// Fills `like`, a copy of a version that is in a direct slot, with the same bytes in the pool. Null
// if they cannot be read, or if that would leave less than a quarter of `ram` for saves.
std::shared_ptr<Version> CopyToPool(Version like, const ByteSource& bytes, SlotPool& pool,
                                    uint64_t ram);

}  // namespace tierfs

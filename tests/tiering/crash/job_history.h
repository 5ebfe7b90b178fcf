// The states that a job's folder has passed through, and which of them a disk may hold.
#pragma once

#include <set>

#include "tests/tiering/support/test_mount.h"

namespace tierfs {

// By path within the job's folder, a text that stands for a file's bytes, or "/" for a folder.
using JobFiles = std::map<std::string, std::string>;
std::string Fingerprint(std::string_view bytes);
// Without logs, which are no part of a savepoint.
JobFiles ReadJob(Disk& disk, const std::string& folder);

class JobHistory {
 public:
  // A file that is being written is in it as it was before.
  struct Moment {
    JobFiles files;
    Instant at;
    bool ends_a_save = false;
    std::string last_checkpoint;  // A folder that even a full disk must keep.
  };
  // The exceptions to Real that apply.
  struct Leeway {
    bool any_moment = false;  // The job gives no sign of where its saves end.
    bool full_disk = false;   // What the job has given up may be missing.
  };

  const JobFiles& now() const { return moments_.back().files; }
  const Moment& at(size_t index) const { return moments_.at(index); }
  size_t last() const { return moments_.size() - 1; }
  size_t LastEnd(Instant by = kNever) const;
  size_t LastMoment(Instant by) const;

  void Change(Instant at, const std::function<void(JobFiles&)>& change);
  void EndSave(Instant at, const std::string& checkpoint = "");
  // The program is about to truncate or remove the file, without having replaced it.
  void GiveUp(const std::string& path);

  // The first moment from `oldest` on that a disk with these files may stand for.
  std::optional<size_t> Find(const JobFiles& found, size_t oldest, const Leeway& leeway) const;
  // Whether each file is whole, and as it was at some moment from `oldest` on.
  bool HasEachFile(const JobFiles& found, size_t oldest, const Leeway& leeway) const;
  std::string Describe(size_t oldest) const;

 private:
  bool MayLack(const Moment& moment, const JobFiles::value_type& file) const;

  std::vector<Moment> moments_ = {{.ends_a_save = true}};
  std::set<JobFiles::value_type> given_up_;
};

std::string Describe(const JobFiles& files);

}  // namespace tierfs

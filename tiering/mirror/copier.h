// Gets the bytes of files onto the mirror with as few writes as it can: into the stage, or, for a
// log, onto the end of the copy that is there.
#pragma once

#include "tiering/disk/disk_util.h"
#include "tiering/mirror/difference.h"

namespace tierfs {

class Copier {
 public:
  Copier(Disk& mirror, SyncBatch& batch, OnWritten on_written)
      : mirror_(mirror), batch_(batch), on_written_(std::move(on_written)) {}

  // Lets a file that was renamed take over its old copy.
  void OfferLeaving(const Differences& differences);
  // Whether Copy() has been called for the source as it is, and if so sets `staged` as it did.
  bool Recall(const std::string& path, Difference& difference) const;
  // Takes `file` as it stands now, and updates `difference` to that.
  Status Copy(const std::string& path, DiskFile& file, Difference& difference, bool may_extend);
  // For a file that is out of reach: uses the one copy on the mirror that has its size and time.
  bool TakeOnTrust(const std::string& path, Difference& difference);
  // Whether what Copy() has left on the mirror still equals the file.
  Result<bool> Verify(const std::string& path, DiskFile& file, const Difference& difference);
  void Forget(const std::string& path);

 private:
  struct Copied {
    Identity source;
    std::string staged;
  };

  Result<bool> UpdateInPlace(const std::string& path, DiskFile& file, const Difference& difference,
                             bool may_extend);
  Result<bool> TakeOverLeaving(DiskFile& file, const Facts& source, const std::string& staged);
  std::string NextStaged();
  Status Write(DiskFile& from, DiskFile& to, uint64_t begin, uint64_t end);

  Disk& mirror_;
  SyncBatch& batch_;
  const OnWritten on_written_;
  std::map<std::string, Copied> copied_;
  std::multimap<std::pair<uint64_t, FileTime>, std::string> leaving_;  // By size and time.
  uint64_t last_number_ = 0;
};

}  // namespace tierfs

// The pictures that a successor is to find: past saves, open views, and pins not yet on disk. Each
// is a file of its own in the RAM tier, so that the journal need not be rewritten with them.
//
// A file must be replaced or removed before the slots that it names are freed.
#pragma once

#include "tiering/journal/records.h"
#include "tiering/tree/picture.h"

namespace tierfs {

// Calls for different files may come from any threads. It writes only to tmpfs.
class Album {
 public:
  enum Kind : char { kSave = 's', kView = 'v', kPin = 'p' };
  // Gives null if the bytes are not what the record says.
  using LoadVersion = std::function<std::shared_ptr<Version>(const records::VersionState&)>;

  explicit Album(int ram_folder) : ram_folder_(ram_folder) {}

  // A view or a pin is the `after` of a save. After a failure, there is no such file.
  Status Store(Kind kind, const PastSave& save) const;
  void Remove(Kind kind, uint64_t id) const;
  void RemoveAll(Kind kind) const;
  // By id. Fails if any is damaged, or of a newer format.
  Result<std::vector<PastSave>> Load(Kind kind, const LoadVersion& load) const;

 private:
  const int ram_folder_;
};

}  // namespace tierfs

// The earlier savepoints that the Past can lead back to. All of it needs the model's lock.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

struct PastPoint {
  std::string job;
  size_t back = 0;  // Saves ago; 0 for one that is pinned.
  FileTime saved_at = 0;
  Picture undo;     // What going back to it sets.
  Picture written;  // By its own save, as far as that is known.
};

// The path, as far as the first name below the job's folder.
std::string MemberOf(const std::string& job, const std::string& path);
// When the savepoint before the save at `index` was sealed.
FileTime TimeBefore(const Past::Saves& saves, size_t index);

// What the jobs in `path` that were sealed with these saves, from the `first` on, had before.
Result<Picture> UndoCompanions(Model& model, const Past::Saves& saves, size_t first,
                               const std::string& path);

// Of the jobs in a folder, or of the one that has saved a path. Each job's newest comes first.
std::vector<PastPoint> PointsAt(Model& model, const std::string& path);
// Of the one job that the path means. Jobs in it that were sealed together go back together.
Result<PastPoint> ChoosePoint(Model& model, const std::string& path, size_t back);

}  // namespace tierfs

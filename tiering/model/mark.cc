#include "tiering/model/mark.h"

#include "tiering/model/failed_saves.h"
#include "tiering/model/loader.h"
#include "tiering/model/saves.h"
#include "tiering/model/slips.h"

namespace tierfs {
namespace {

// Makes another save of what the job changed before it was marked.
void SetApartUnmarked(Model& model, const Job& job) {
  const uint32_t save = model.jobs().NextSave();
  for (const NodeId id : job.nodes) {
    Node* node = model.tree().Find(id);
    if (node == nullptr || node->marked || node->save != 0) continue;
    if (node->draft() != nullptr && !node->draft()->IsClosed()) continue;
    node->save = save;
    model.journal().RecordSeal(*node);
  }
}

}  // namespace

Result<std::unique_ptr<Mark>> Mark::Begin(Core& core, const std::optional<std::string>& path,
                                          Marked extent) {
  ModelLock lock(core);
  const Tree::Hold hold(lock->tree());
  AwaitQueuedReleases(lock);
  TRY_VALUE(folder, path ? LoadPath(lock, *path) : nullptr);
  if (folder != nullptr && !folder->IsFolder()) return tierfs::Fail(ENOTDIR, "mark", *path);
  if (folder != nullptr) lock->tree().Refer(*folder);  // So that it keeps its id.
  const uint64_t id = lock->NextSerial();
  lock->open_saves().marks[id] = {folder != nullptr ? folder->id : 0, extent};
  PostMark(*lock, id);
  return std::unique_ptr<Mark>(new Mark(core, id));
}

std::vector<std::unique_ptr<Mark>> Mark::Inherit(Core& core) {
  const ModelLock lock(core);
  std::vector<std::unique_ptr<Mark>> marks;
  for (const auto& [id, mark] : lock->open_saves().marks) marks.emplace_back(new Mark(core, id));
  return marks;
}

bool Mark::Finish() {
  finished_ = lives_on_ = true;
  const ModelLock lock(core_);
  return std::ranges::none_of(lock->jobs().all(), [&](const Job& job) {
    return job.has_failed_mark && job.marks.contains(id_);
  });
}

Mark::~Mark() {
  ModelLock lock(core_);
  const Tree::Hold hold(lock->tree());
  AwaitReleases(lock, [&](const Job& job) { return job.marks.contains(id_); });
  OpenMark mark = std::move(lock->open_saves().marks.extract(id_).mapped());
  for (Job& job : lock->jobs().all()) {
    if (job.marks.erase(id_) == 0 || !job.burst) continue;
    const bool has_failed = !finished_ || job.has_failed_mark;
    if (has_failed && lives_on_ && mark.extent == Marked::kPart) SetApartUnmarked(*lock, job);
    for (const uint64_t other : has_failed ? job.marks : std::set<uint64_t>()) {
      lock->open_saves().marks.at(other).is_spoiled = true;
      PostMark(*lock, other);
    }
    if (has_failed) AbandonSave(*lock, job);
    if (job.marks.empty()) Unmark(*lock, job);
    job.has_failed_mark = has_failed && !job.marks.empty();
    if (has_failed || mark.extent == Marked::kWholeSave) {
      job.burst->has_ended = true;
    } else {
      job.burst->last_change = lock->clock().Now();
    }
  }
  lock->journal().Commit();
  mark.slip = Slip();
  uint64_t reference = 1;
  if (Node* folder = lock->tree().Find(mark.folder)) lock->tree().Forget(*folder, reference);
  SealEndedSaves(*lock);
  lock->schedule().notify_all();
}

}  // namespace tierfs

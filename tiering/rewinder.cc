#include "tiering/rewinder.h"

#include <fmt/core.h>

#include "tiering/flush/readiness.h"
#include "tiering/model/loader.h"
#include "tiering/model/saves.h"
#include "tiering/model/sealing.h"
#include "tiering/past/imposing.h"
#include "tiering/past/pictures.h"
#include "tiering/policy/series.h"
#include "tiering/undo.h"

namespace tierfs {
namespace {

// The rank of the newest member of that series that the savepoint brings back, if any.
std::vector<uint64_t> HighestIn(const PastPoint& point, const std::string& series) {
  std::vector<uint64_t> highest;
  for (const auto& [path, state] : point.undo) {
    if (state.mode == 0 || path == point.job || !IsWithin(path, point.job)) continue;
    const std::string member(NameOf(MemberOf(point.job, path)));
    if (SeriesOf(member) == series) highest = std::max(highest, RankOf(member));
  }
  return highest;
}

}  // namespace

void Rewinder::CatchUp(const std::string& path, bool is_going) {
  ModelLock lock(core_);
  AwaitEndOfSaves(lock, path);
  // What has only removed files would wait out the grace, with any edit beside it.
  for (const NodeId id : is_going ? lock->jobs().Folders() : std::vector<NodeId>()) {
    Job* job = lock->jobs().At(id);
    if (job != nullptr && job->burst && !job->burst->IsSave() && job->IsNear(path) &&
        WhyBusy(*lock, *job) == nullptr)
      Seal(*lock, *job);
  }
  lock.unlock();
  std::ignore = guard_.CatchUp();  // What it cannot store is still pinned in RAM.
}

std::vector<PastPoint> Rewinder::List(const std::string& path) {
  CatchUp(path);
  std::vector<PastPoint> points = PointsAt(*ModelLock(core_), path);
  std::erase_if(points, [&](const PastPoint& point) {
    return !IsAvailable(core_, flusher_.kept(), point.undo);
  });
  for (const PinnedPoint& pin : pins_.List(path)) {
    if (Result<PastPoint> point = pins_.Read(pin)) points.push_back(std::move(*point));
  }
  return points;
}

// Gives each file a version of its own. A spill needs no RAM, and the flush only has to link it.
Status Rewinder::FetchBytes(Picture& picture) {
  TRY(CheckCrcsIn(core_, picture));
  for (auto& [path, state] : picture) {
    if (!state.IsFile()) continue;
    Version version{.size = state.size};
    if (state.version) {
      const ModelLock lock(core_);
      version = *state.version;
    } else if (state.size > 0) {
      TRY_VALUE(spill, core_.spills.Create());
      TRY(spill->Change(state.size, [&, &from = state](DiskFile& copy) {
        return CopyFrom(core_, flusher_.kept(), picture, from, copy);
      }));
      version.spill = spill;
    }
    std::tie(version.mtime, version.as_is) = std::tuple(state.mtime, true);
    version.edited = version.compared = false;
    state.version = std::make_shared<Version>(std::move(version));
  }
  return {};
}

Result<PastPoint> Rewinder::Go(const Choose& choose, const History::OnChanged& on_changed) {
  if (core_.mounted_with.read_only) return Fail(EROFS, "restore");
  std::shared_ptr<void> nothing_expires = flusher_.kept().Hold();
  const uint64_t last = ModelLock(core_)->past().last_id();
  TRY_VALUE(listed, choose());
  if (!IsAvailable(core_, flusher_.kept(), listed.undo))
    return Refuse(
        "RAM was needed for something else, and some of that savepoint's files are "
        "gone; `tierfs history` lists what there is");
  const auto is_in_the_way = [&](const Model&, const Node& node) {
    return TopOver(listed.undo, AnyPath(node)) != nullptr;
  };
  TRY(UndoFailedSaves(core_, flusher_, is_in_the_way, on_changed));
  // What is about to be replaced or removed goes to disk first, so that it can be kept.
  const FlushRequest keeping{.kind = FlushRequest::kOnDemand, .asked_at = {}, .keep_all = true};
  TRY(flusher_.Flush(keeping));

  Lock no_flush = flusher_.Exclude();
  TRY_VALUE(point, choose());
  TRY(FetchBytes(point.undo));
  ModelLock lock(core_);
  TRY_VALUE(changed, Impose(lock, names_, point.undo, [&](Model& model) -> Status {
              const auto is_later = [&](const PastSave& save) {
                return save.counts && save.id > last;
              };
              const auto row = model.past().jobs().find(point.job);
              if (row == model.past().jobs().end() || std::ranges::none_of(row->second, is_later))
                return {};
              return Refuse("the job has saved again meanwhile; stop its program first");
            }));
  lock.unlock();
  no_flush.unlock();
  for (const auto& [folder, name] : changed) on_changed(0, folder, name);
  TRY(flusher_.Flush(keeping));

  no_flush.lock();
  nothing_expires.reset();
  PruneAfterRestore(core_, flusher_.kept());
  return std::move(point);
}

Result<PastPoint> Rewinder::GoBack(const std::string& path, size_t back,
                                   const History::OnChanged& on_changed) {
  CatchUp(path, true);
  return Go([&] { return ChoosePoint(*ModelLock(core_), path, back); }, on_changed);
}

// A trainer resumes from the highest number, so that must be a good one. All that the run has saved
// after its first bad member goes, and so do those of an earlier divergence that would come next.
Status Rewinder::AddLaterMembers(PastPoint& point, const std::string& culprit) {
  std::multimap<std::string, std::vector<uint64_t>> first_bad;  // By series.
  for (const auto& [path, state] : point.undo) {
    if (state.mode == 0 && FolderOf(path) == point.job)
      first_bad.emplace(SeriesOf(NameOf(path)), RankOf(NameOf(path)));
  }
  ModelLock lock(core_);
  const Tree::Hold hold(lock->tree());
  const Result<Node*> folder = LoadPath(lock, point.job);
  if (first_bad.empty() || IsMissing(folder)) return {};
  TRY(folder);
  TRY_VALUE(listing, ListFolder(lock, **folder));
  const std::string series = SeriesOf(NameOf(MemberOf(point.job, culprit)));
  const std::vector<uint64_t> last_good = HighestIn(point, series);
  std::map<std::vector<uint64_t>, std::string, std::greater<>> in_doubt;
  for (const DirEntry& entry : listing) {
    const auto bad = first_bad.find(SeriesOf(entry.name));
    const std::string path = JoinPath(point.job, entry.name);
    if (bad == first_bad.end() || TopOver(point.undo, path) != nullptr) continue;
    TRY_VALUE(node, LoadChild(lock, **folder, entry.name));
    if (node == nullptr) continue;
    if (RankOf(entry.name) > bad->second && node->attr.mtime >= point.saved_at) {
      point.undo.try_emplace(path);
    } else if (bad->first == series && RankOf(entry.name) > last_good) {
      in_doubt[RankOf(entry.name)] = path;
    }
  }
  const Unlocked unlocked(lock);
  for (const auto& [rank, path] : in_doubt) {
    TRY_VALUE(has_nans, guard_.HasNansAt(path));
    if (has_nans) point.undo.try_emplace(path);
    if (!has_nans && last_good.empty()) break;
  }
  return {};
}

Result<PastPoint> Rewinder::GoToLastGood(const std::string& path,
                                         const History::OnChanged& on_changed) {
  CatchUp(path, true);
  const std::vector<PinnedPoint> pins = pins_.List(path);
  if (pins.empty())
    return Refuse(
        "no savepoint is pinned there, since no file was seen to gain NaNs; `tierfs "
        "history` lists what there is");
  const PinnedPoint& newest = pins.back();
  const auto other =
      std::ranges::find_if(pins, [&](const PinnedPoint& pin) { return pin.job != newest.job; });
  if (other != pins.end() && newest.job != path)
    return Refuse(fmt::format("several jobs there have gained NaNs, in {} and {}; name one",
                              Printable(other->culprit), Printable(newest.culprit)));
  return Go(
      [&]() -> Result<PastPoint> {
        TRY_VALUE(point, pins_.Read(newest));
        // It has the jobs that were sealed with this one, which the user may not mean.
        std::erase_if(point.undo, [&](const auto& named) {
          return !IsWithin(named.first, path) && !IsWithin(named.first, newest.job);
        });
        TRY(AddLaterMembers(point, newest.culprit));
        return std::move(point);
      },
      on_changed);
}

Result<std::vector<PinnedPoint>> Rewinder::Unpin(const std::string& path) {
  if (core_.mounted_with.read_only) return Fail(EROFS, "unpin", path);
  CatchUp(path);
  std::vector<PinnedPoint> pins = pins_.List(path);
  for (const PinnedPoint& pin : pins) TRY(pins_.Remove(pin));
  return pins;
}

}  // namespace tierfs

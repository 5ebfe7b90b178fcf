#include "tiering/past/guard.h"

#include "tiering/base/log.h"
#include "tiering/formats/contents.h"
#include "tiering/model/loader.h"
#include "tiering/past/borrowed.h"
#include "tiering/past/pictures.h"
#include "tiering/policy/series.h"

namespace tierfs {
namespace {

// The file at that path, or else those that differ from it only in their numbers.
std::vector<const Picture::value_type*> Like(const Picture& picture, const std::string& path) {
  if (const auto same = picture.find(path); same != picture.end() && same->second.IsFile())
    return {&*same};
  std::vector<const Picture::value_type*> files;
  for (const auto& named : picture) {
    if (named.second.IsFile() && SeriesOf(named.first) == SeriesOf(path)) files.push_back(&named);
  }
  return files;
}

// What the saves before the last one have written, and none of them has replaced or removed.
Picture StillThere(const Past::Saves& saves) {
  Picture picture;
  for (auto save = saves.begin(); save + 1 != saves.end(); ++save) {
    std::erase_if(picture,
                  [&](const auto& named) { return TopOver(save->before, named.first) != nullptr; });
    for (const auto& [path, state] : save->after) picture[path] = state;
  }
  return picture;
}

// A job's first save is not kept for undoing, but it is known to have only added.
std::set<std::string> AddedBy(const PastSave& save) {
  std::set<std::string> paths;
  for (const auto& [path, state] : save.before) {
    if (state.mode == 0) paths.insert(path);
  }
  for (const auto& named : save.is_first ? save.after : Picture())
    paths.insert(MemberOf(save.job, named.first));
  return paths;
}

}  // namespace

struct Guard::Suspect {
  std::string job;
  uint64_t save;
  std::string path;
  FileState state;  // Without its version.
  std::optional<Borrowed> bytes;

  static std::optional<Suspect> Oldest(const Past& past, FileTime sealed_by) {
    std::optional<Suspect> oldest;
    for (const auto& [job, saves] : past.jobs()) {
      const auto save = std::ranges::find_if_not(saves, &PastSave::IsChecked);
      if (save == saves.end() || (oldest && oldest->save < save->id)) continue;
      const bool can_wait = !save->IsSmall() && saves.end() - save <= 2;
      if (save->at > sealed_by && can_wait) continue;
      const auto& [path, state] = *std::ranges::find_if(
          save->after, [](const auto& named) { return named.second.AwaitsCheck(); });
      oldest.emplace(Suspect{job, save->id, path, state});
      if (state.version) oldest->bytes.emplace(past, std::exchange(oldest->state.version, nullptr));
    }
    return oldest;
  }

  // Its save may have been merged into another since.
  bool Is(const PastSave& in, const FileState& other) const {
    const auto own = in.after.find(path);
    if (own == in.after.end() || &own->second != &other) return bytes && bytes->Is(other.version);
    return in.id == save || (bytes && bytes->Is(other.version));
  }
};

// Empty if it cannot be read.
std::optional<bool> Guard::Scan(const Picture& picture, const FileState& state) {
  if (state.has_nans) return state.has_nans;
  if (state.version) return HasNans(RamSource(*state.version));
  const auto file = OpenEarlier(core_, kept_, picture, state);
  if (!file) return std::nullopt;
  const FileSource source(**file, state.size, false);
  const bool has_nans = HasNans(source);
  return source.status() ? std::optional(has_nans) : std::nullopt;
}

Result<bool> Guard::HasNansAt(const std::string& path) {
  TRY_VALUE(picture, TakePicture(core_, Layer::kSealed, path));
  return std::ranges::any_of(picture, [&, &all = picture](const auto& named) {
    return named.second.IsFile() && Scan(all, named.second).value_or(false);
  });
}

// The member before the new one that has the path, if an earlier mount has saved it.
Picture Guard::MemberBefore(const PastSave& save, const std::string& path) {
  const std::string name(NameOf(MemberOf(save.job, path)));
  ModelLock lock(core_);
  const Tree::Hold hold(lock->tree());
  const auto listing =
      LoadPath(lock, save.job).and_then([&](Node* folder) { return ListFolder(lock, *folder); });
  std::pair<std::vector<uint64_t>, std::string> before;
  for (const DirEntry& entry : listing.value_or(std::vector<DirEntry>())) {
    if (SeriesOf(entry.name) == SeriesOf(name) && RankOf(entry.name) < RankOf(name))
      before = std::max(before, {RankOf(entry.name), entry.name});
  }
  if (before.second.empty()) return {};
  const Unlocked unlocked(lock);
  return TakePicture(core_, Layer::kSealed, JoinPath(save.job, before.second)).value_or(Picture());
}

// Of the file that the last of `saves` has put this one in the place of. Empty if there was none.
std::optional<bool> Guard::HadNans(const Past::Saves& saves, const std::string& path,
                                   Picture& predecessor) {
  const PastSave& save = saves.back();
  const Picture written = StillThere(saves);
  const auto replaced = save.before.find(path);
  const bool has_replaced = replaced != save.before.end() && replaced->second.IsFile();
  if (!has_replaced && !written.contains(path)) predecessor = MemberBefore(save, path);

  const std::array pictures = {&written, &std::as_const(predecessor), &save.before};
  const auto rank = [&](const std::string& other) {
    return std::pair(other == path, RankOf(NameOf(MemberOf(save.job, other))));
  };
  decltype(rank(path)) newest;
  for (const Picture* picture : pictures) {
    for (const auto* named : Like(*picture, path)) newest = std::max(newest, rank(named->first));
  }
  for (const Picture* picture : pictures) {
    std::optional<bool> had;
    for (const auto* named : Like(*picture, path)) {
      if (rank(named->first) == newest) had = std::max(had, Scan(*picture, named->second));
    }
    if (had) return had;
  }
  // RAM had no room for what it replaced.
  return has_replaced && CleanOnDisk(save.job, path) ? std::optional(false) : std::nullopt;
}

// With all that its own save wrote, since later saves may remove or replace that too.
std::optional<Picture> Guard::SavepointBefore(const Past::Saves& saves, const std::string& culprit,
                                              Picture predecessor) {
  const PastSave& save = saves.back();
  if (!save.can_be_undone && predecessor.empty()) return std::nullopt;
  Picture picture = std::move(predecessor);
  for (const auto& [path, state] : saves.size() > 1 ? (saves.end() - 2)->after : Picture()) {
    if (TopOver(save.before, path) != nullptr) continue;
    picture[path] = state;
    if (!state.IsLost()) continue;
    Result<Picture> now = TakePicture(core_, Layer::kSealed, path);
    if (now && now->at(path).size == state.size && now->at(path).mtime == state.mtime)
      picture[path] = now->at(path);
  }
  std::set<std::string> needed;
  const bool has_good_member = !Like(picture, culprit).empty();
  for (const Picture* written : {&std::as_const(picture), &save.after}) {
    for (const auto& named : *written) needed.insert(MemberOf(save.job, named.first));
  }
  Overlay(picture, save.before);
  if (has_good_member && !IsAvailable(core_, kept_, picture)) {
    // It can do without a still older member, which the bad save has rotated away.
    std::erase_if(picture, [&](const auto& named) {
      const std::string member = MemberOf(save.job, named.first);
      return !needed.contains(member) && SeriesOf(member) == SeriesOf(MemberOf(save.job, culprit));
    });
  }
  return IsAvailable(core_, kept_, picture) ? std::optional(std::move(picture)) : std::nullopt;
}

std::optional<Picture> Guard::CleanOnDisk(const std::string& job, const std::string& path) {
  for (Picture& set : earlier_on_disk_(job)) {
    const auto files = Like(set, path);
    const auto is_clean = [&](const auto* named) {
      return !Scan(set, named->second).value_or(true);
    };
    if (!files.empty() && std::ranges::all_of(files, is_clean)) return std::move(set);
  }
  return std::nullopt;
}

// The last of `saves` has written NaNs to the path.
void Guard::Raise(Past::Saves saves, Picture companions, const std::string& path) {
  const std::string job = saves.back().job;
  Picture predecessor;
  if (HadNans(saves, path, predecessor) != false) return;
  // NaNs spread from one file to the next, and the savepoint between is not a good one.
  const std::vector<PastSave::Companion>& others = saves.back().companions;
  for (const PinnedPoint& earlier : pins_.List()) {
    Picture unused;
    if (earlier.job == job ? HadNans(saves, earlier.culprit, unused) == true
                           : std::ranges::count(others, earlier.job, &PastSave::Companion::job) > 0)
      return;
  }

  PinnedPoint pin{job, path, TimeBefore(saves, saves.size() - 1)};
  std::optional<Picture> good = SavepointBefore(saves, path, std::move(predecessor));
  if (good && IsAvailable(core_, kept_, companions)) {
    Overlay(companions, *good);
    good = std::move(companions);
  }
  std::set<std::string> added = AddedBy(saves.back());
  added.insert(MemberOf(saves.back().job, path));
  saves.clear();  // Writing the pin takes long, and saves may need the RAM of the rest.
  if (!good || pin.saved_at == 0) {
    if (!good) good = CleanOnDisk(job, path);
    pin.saved_at = 0;
    for (const auto& named : good.value_or(Picture()))
      pin.saved_at = std::max(pin.saved_at, named.second.mtime);
  }
  if (!good)
    return ModelLock(core_)->ReportWarning(
        Printable(path) + " has gained NaNs, and no savepoint without them is left to pin");
  for (const std::string& member : added) {
    const auto below = good->lower_bound(member + '/');
    if (below == good->end() || !IsWithin(below->first, member)) good->try_emplace(member);
  }
  LogWarning(pin.Warning());
  if (const Status stored = pins_.Add(pin, std::move(*good)); !stored)
    ModelLock(core_)->ReportError("cannot put the last savepoint before the NaNs in " +
                                  Printable(path) + " on disk: " + stored.error().Message());
}

bool Guard::CheckNext(FileTime sealed_by) {
  const std::lock_guard one_at_a_time(checking_);
  ModelLock lock(core_);
  const std::optional<Suspect> suspect = Suspect::Oldest(lock->past(), sealed_by);
  if (!suspect) return false;
  const bool has_nans = WithoutLock(lock, [&] {
    if (suspect->bytes) return HasNans(*suspect->bytes);
    // It has spilled, or was flushed. What the path has by now is no older, and NaNs do not heal.
    const Picture now = TakePicture(core_, Layer::kSealed, suspect->path).value_or(Picture());
    return !now.empty() && Scan(now, now.begin()->second).value_or(false);
  });
  if (!has_nans && suspect->bytes && suspect->bytes->IsGone()) return true;

  const auto job = lock->past().jobs().find(suspect->job);
  if (has_nans && job != lock->past().jobs().end()) {
    const auto last = std::ranges::find_if(job->second, [&](const PastSave& save) {
      const auto own = save.after.find(suspect->path);
      return own != save.after.end() && suspect->Is(save, own->second);
    });
    if (last == job->second.end()) return true;
    Past::Saves saves(job->second.begin(), last + 1);
    Picture companions = UndoCompanions(*lock, saves, saves.size() - 1, "").value_or(Picture());
    WithoutLock(lock, [&] { Raise(std::move(saves), std::move(companions), suspect->path); });
  } else if (job != lock->past().jobs().end()) {
    const auto save = std::ranges::find(job->second, suspect->save, &PastSave::id);
    const auto awaits = [](const auto& named) { return named.second.AwaitsCheck(); };
    if (save != job->second.end() && save->after.contains(suspect->path) &&
        std::ranges::count_if(save->after, awaits) > 1) {
      lock->past().NoteClean(suspect->job, save->id, suspect->path);
      return true;
    }
  }
  // Only now, so that a successor would pin it if this daemon has not.
  lock->past().Amend(suspect->job, [&](const PastSave& save, FileState& state) {
    if (suspect->Is(save, state)) state.has_nans = has_nans;
  });
  return true;
}

Status Guard::CatchUp() {
  // A job that goes on saving must not keep it here.
  const uint64_t last = ModelLock(core_)->past().last_id();
  const auto is_due = [&] {
    const ModelLock lock(core_);
    const std::optional<Suspect> next = Suspect::Oldest(lock->past(), INT64_MAX);
    return next && next->save <= last;
  };
  while (is_due() && CheckNext(INT64_MAX)) continue;
  return pins_.StoreAll();
}

}  // namespace tierfs

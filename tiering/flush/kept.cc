#include "tiering/flush/kept.h"

#include <algorithm>

#include "tiering/base/text.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"
#include "tiering/flush/set_aside.h"
#include "tiering/volumes/room.h"

namespace tierfs {
namespace {

constexpr Duration kRemovedLifetime = std::chrono::hours(24);
// Of one flush, only so many series are remembered, the largest. The rest go by age or for space.
constexpr size_t kMostMembers = 1000;

std::string SeriesAt(std::string_view path) {
  return JoinPath(FolderOf(path), SeriesOf(NameOf(path)));
}

uint32_t Unlimited(std::string_view /*path*/) { return UINT32_MAX; }

}  // namespace

// What the stamps after the one that is being pruned have.
struct Kept::Newer {
  std::unordered_map<std::string, size_t> replaced;                   // By path.
  std::unordered_map<std::string, std::vector<std::string>> removed;  // Their stamps, by series.

  std::span<const std::string> StampsOf(const std::string& series) const {
    const auto found = removed.find(series);
    return found == removed.end() ? std::span<const std::string>() : found->second;
  }
  size_t RankOf(const std::string& series, const std::string& path) const {
    const auto found = replaced.find(path);
    return 1 + StampsOf(series).size() + (found == replaced.end() ? 0 : found->second);
  }
};

std::string KeptPath(std::string_view stamp, std::string_view path) {
  return JoinPath(JoinPath(layout::kKept, stamp), path);
}

Result<std::vector<std::string>> Kept::Stamps() {
  TRY_VALUE(entries, disk_.List(layout::kKept));
  std::vector<std::string> stamps;
  stamps.reserve(entries.size());
  for (DirEntry& entry : entries) stamps.push_back(std::move(entry.name));
  std::ranges::sort(stamps, std::greater());
  return stamps;
}

void Kept::Guard(std::set<std::string> paths) {
  const std::lock_guard lock(mutex_);
  guarded_ = std::move(paths);
}

std::shared_ptr<void> Kept::Hold() {
  const std::lock_guard lock(mutex_);
  ++holds_;
  return {this, [](Kept* kept) { --kept->holds_; }};
}

void Kept::Prune(const Count& count) {
  const std::lock_guard lock(mutex_);
  knows_all_ = false;
  if (holds_ == 0) PruneLocked(count);
}

void Kept::DropAll() {
  const std::lock_guard lock(mutex_);
  PruneLocked([](std::string_view) { return 0U; });
  for (const DirEntry& held : disk_.List(layout::kHeld).value_or(std::vector<DirEntry>())) {
    if (held.name.ends_with(kFailedEnding))
      std::ignore = RemoveTree(disk_, JoinPath(layout::kHeld, held.name));
  }
}

void Kept::PruneLocked(const Count& count) {
  const auto stamps = Stamps();
  knows_all_ = stamps || IsMissing(stamps);
  std::map<std::string, Removed> known = std::exchange(removed_, {});
  uint64_t bytes = 0;
  Newer newer;
  const auto is_settled = [&](const Member& member) {
    return member.rank == newer.RankOf(member.series, member.sample) &&
           member.rank <= count(member.sample);
  };
  for (const std::string& stamp : stamps.value_or(std::vector<std::string>())) {
    if (!IsRemovedStamp(stamp)) {
      PruneReplaced(stamp, count, newer);
      continue;
    }
    Removed removed = std::move(known[stamp]);
    if (removed.members.empty() || !std::ranges::all_of(removed.members, is_settled))
      removed = PruneRemoved(stamp, count, newer);
    for (const Member& member : removed.members) newer.removed[member.series].push_back(stamp);
    bytes += removed.bytes;
    if (!removed.members.empty()) removed_[stamp] = std::move(removed);
  }
  removed_bytes_ = bytes;
}

void Kept::PruneReplaced(const std::string& stamp, const Count& count, Newer& newer) {
  const auto is_wanted = [&](const std::string& path) {
    const bool exists = !IsMissing(disk_.GetStat(path));
    bool has_successor = exists;
    size_t removals = 0;
    // The file may have been removed alone, or with any folder above it.
    for (std::string_view gone = path; !gone.empty(); gone = FolderOf(gone)) {
      for (const std::string& later : newer.StampsOf(SeriesAt(gone))) {
        const bool has_it = !IsMissing(disk_.GetStat(KeptPath(later, path)));
        has_successor = has_successor || has_it;
        if (has_it || !exists) ++removals;
      }
    }
    return has_successor && ++newer.replaced[path] + removals <= count(path);
  };
  const std::string top = KeptPath(stamp, "");
  std::vector<std::string> folders = {top};
  std::ignore = Walk(disk_, top, [&](const std::string& kept, const DirEntry& entry) {
    if (S_ISDIR(entry.type)) {
      folders.push_back(kept);
    } else if (!is_wanted(kept.substr(top.size() + 1)) && !guarded_.contains(kept)) {
      std::ignore = disk_.Unlink(kept);
    }
    return true;
  });
  // This removes only those that are empty.
  for (; !folders.empty(); folders.pop_back()) std::ignore = disk_.RemoveFolder(folders.back());
}

Kept::Removed Kept::PruneRemoved(const std::string& stamp, const Count& count, const Newer& newer) {
  struct Other {
    std::string kept;
    std::string series;
    bool is_folder;
  };
  const std::string top = KeptPath(stamp, "");
  Removed removed;
  std::vector<Other> others = {{top, "", true}};
  std::map<std::string, Member> members;
  std::map<std::string, std::string, std::less<>> series_in;  // By folder that was removed.
  std::ignore = Walk(disk_, top, [&](const std::string& kept, const DirEntry& entry) {
    const std::string path = kept.substr(top.size() + 1);
    const auto above = series_in.find(FolderOf(path));
    std::string series = above != series_in.end() ? above->second : SeriesAt(path);
    if (S_ISDIR(entry.type)) {
      if (above == series_in.end() && S_ISDIR(disk_.GetStat(path).value_or(Stat{}).st_mode)) {
        series.clear();
      } else {
        series_in[path] = series;
      }
    }
    if (!S_ISREG(entry.type)) {
      others.push_back({kept, series, S_ISDIR(entry.type)});
      return true;
    }
    const size_t rank = newer.RankOf(series, path);
    if (rank > count(path) && disk_.Unlink(kept)) return false;
    // The cold disk is not asked, so that it can sleep.
    const Stat stat = IsElsewhere(entry.inode) ? Stat{} : disk_.GetStat(kept).value_or(Stat{});
    const uint64_t bytes = stat.st_blocks * 512 / std::max<uint64_t>(stat.st_nlink, 1);
    members.try_emplace(series, Member{series, path, rank}).first->second.bytes += bytes;
    removed.bytes += bytes;
    removed.has_cold = removed.has_cold || IsElsewhere(entry.inode);
    return false;
  });
  // Folders and symlinks stay only beside files. Alone, they must not outnumber a checkpoint.
  for (; !others.empty(); others.pop_back()) {
    const Other& other = others.back();
    if (!members.contains(other.series))
      std::ignore = other.is_folder ? disk_.RemoveFolder(other.kept) : disk_.Unlink(other.kept);
  }
  for (auto& [series, member] : members) removed.members.push_back(std::move(member));
  std::ranges::sort(removed.members, std::greater(), &Member::bytes);
  removed.members.resize(std::min(members.size(), kMostMembers));
  removed.members.shrink_to_fit();
  return removed;
}

// Oldest first. True if it has dropped any.
bool Kept::DropIf(const std::function<bool(const std::string&, const Removed&)>& is_due) {
  const size_t before = removed_.size();
  for (auto next = removed_.begin(); next != removed_.end();) {
    const auto& [stamp, removed] = *next;
    const bool dropped = is_due(stamp, removed) && RemoveTree(disk_, KeptPath(stamp, ""));
    if (dropped) removed_bytes_ -= removed.bytes;
    next = dropped ? removed_.erase(next) : std::next(next);
  }
  return removed_.size() < before;
}

void Kept::Expire(FileTime now) {
  const std::lock_guard lock(mutex_);
  if (holds_ > 0) return;
  if (!knows_all_) PruneLocked(Unlimited);
  if (removed_.empty()) return;
  const std::string oldest = FormatStamp(now - kRemovedLifetime.count());
  bool is_short = true;
  const bool dropped = DropIf([&](const std::string& stamp, const Removed& removed) {
    if (stamp < oldest) return true;
    if (removed.bytes == 0) return false;
    is_short = is_short && RunsShort(disk_.GetSpace().value_or(Space{}), 0);
    return is_short;
  });
  // The earlier versions of those files go with them.
  if (dropped) PruneLocked(Unlimited);
}

bool Kept::DropRemovedCold() {
  const std::lock_guard lock(mutex_);
  return DropIf([](const std::string&, const Removed& removed) { return removed.has_cold; });
}

void Kept::Forget(const std::string& stamp, const std::string& path) {
  const std::lock_guard lock(mutex_);
  std::ignore = RemoveTree(disk_, KeptPath(stamp, path));
  removed_[stamp].members.clear();
  knows_all_ = false;
}

void Kept::MoveFolder(const std::string& from, const std::string& to, const std::string& stamp) {
  const std::lock_guard lock(mutex_);
  SyncBatch unsynced(disk_);
  for (const std::string& earlier : Stamps().value_or(std::vector<std::string>())) {
    // That flush has filed its own under the new paths.
    if (earlier.starts_with(stamp)) continue;
    const std::string source = KeptPath(earlier, from);
    const std::string target = KeptPath(earlier, to);
    const auto is_guarded = [&](const std::string& path) { return IsWithin(path, source); };
    if (std::ranges::none_of(guarded_, is_guarded) && disk_.GetStat(source) &&
        MakeFolders(disk_, std::string(FolderOf(target)), unsynced) &&
        disk_.Rename(source, target) && IsRemovedStamp(earlier)) {
      removed_[earlier].members.clear();
    }
  }
}

Space Kept::CountAsFree(Space space) const {
  const uint64_t blocks = std::min<uint64_t>(removed_bytes_ / std::max<uint64_t>(space.f_frsize, 1),
                                             space.f_blocks - space.f_bfree);
  space.f_bfree += blocks;
  space.f_bavail += blocks;
  return space;
}

void Kept::NoteOpen(uint64_t inode, const std::shared_ptr<DiskFile>& file) {
  const std::lock_guard lock(open_mutex_);
  std::erase_if(open_, [](const auto& known) { return known.second.expired(); });
  if (file) open_[inode] = file;
}

bool Kept::IsOpen(uint64_t inode) {
  const std::lock_guard lock(open_mutex_);
  const auto found = open_.find(inode);
  return found != open_.end() && !found->second.expired();
}

}  // namespace tierfs

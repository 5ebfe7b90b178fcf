#include "tiering/mirror/round.h"

#include <sys/resource.h>

#include <algorithm>

#include "tiering/formats/sqlite.h"
#include "tiering/mirror/copier.h"
#include "tiering/mirror/scanner.h"

namespace tierfs {
namespace {

constexpr int kMostAttempts = 20;
// A database up to this size is tried often enough to find the pause between two commits.
constexpr uint64_t kSmallDatabase = 16 * kMiB;

size_t MostPinned() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<rlim_t>(limit.rlim_cur / 4, 4096);
}

class Round {
 public:
  Round(State& state, Disk& mirror, const RoundOptions& options)
      : state_(state),
        source_(state.disk),
        mirror_(mirror),
        options_(options),
        scanner_(source_, mirror),
        differences_(scanner_.differences()),
        batch_(mirror),
        copier_(mirror, batch_, [&](uint64_t count) { state.counters.mirror_bytes += count; }) {}

  Result<RoundReport> Run() {
    const Status done = CopyAndCommit();
    const Lock lock(state_.mutex);
    MirrorBacklog& backlog = state_.for_mirror->backlog;
    if (!done || options_.removals_only) backlog.Merge(scanner_.noted());
    // A log may have been left with a torn end.
    backlog.everything = backlog.everything || !done;
    backlog.Merge(undone_);
    TRY(done);
    return std::move(report_);
  }

 private:
  Status CopyAndCommit() {
    for (int attempt = 1;; ++attempt) {
      TRY(LookAtOneCut());
      TRY(options_.removals_only ? KeepOnlyRemovals() : CopyAll());
      if (changed_.empty()) break;
      if (attempt == kMostAttempts) return Refuse("files change faster than they can be copied");
    }
    pinned_.clear();
    for (const std::string& path : scanner_.forbidden())
      report_.unreadable.push_back({path, "it may not be read"});
    // A disk that is dying, or has been emptied, may look as if its files had been removed.
    TRY(state_.mirror->CheckOwner(source_));
    if (differences_.empty()) return {};

    uint64_t unexplained = 0;
    for (const auto& [path, difference] : differences_) {
      if (difference.noted || !IsFile(difference.mirrored)) continue;
      const uint64_t size = difference.mirrored->identity.size;
      unexplained +=
          size - std::min(size, IsFile(difference.source) ? difference.source->identity.size : 0);
    }
    const bool is_suspect = unexplained > scanner_.source_bytes();
    const CommitRules rules{
        FormatStamp(state_.clock.Wall()),
        [&](const std::string& path, const Difference& difference) {
          return options_.may_be_newer(path) || (is_suspect && !difference.noted) ||
                 (difference.mirrored && lacking_.contains({difference.mirrored->identity.size,
                                                            difference.mirrored->mtime}));
        }};
    TRY_VALUE(messages, CommitMirror(mirror_, differences_, batch_, rules));
    report_.messages = std::move(messages);
    return {};
  }

  Status LookAtOneCut() {
    Lock lock(state_.mutex);
    MirrorFeed& feed = *state_.for_mirror;
    for (std::optional<uint64_t> seen; feed.applying || seen != feed.cuts;) {
      state_.thawed.wait(lock, [&] { return !feed.applying || state_.stuck; });
      if (state_.stuck) return Refuse("a flush to the main disk has stopped halfway");
      const bool is_first = !std::exchange(seen, feed.cuts);
      MirrorBacklog backlog = std::exchange(feed.backlog, {});
      const Unlocked unlocked(lock);
      for (const std::string& path : changed_) backlog.Add(path, Noted::kAttributes);
      TRY(scanner_.Scan(backlog));
      if (is_first || backlog.everything) {
        Pin("", MostPinned());
      } else {
        for (const auto& [path, noted] : backlog.paths) {
          if (noted == Noted::kReplaced || !IsFolderAt(path)) Pin(path, 2 * MostPinned());
        }
      }
    }
    changed_.clear();
    return {};
  }

  // An open file keeps its bytes, whatever later flushes do. Those that have changed before come
  // first, and then those that take longest to copy.
  void Pin(const std::string& top, size_t most) {
    EraseTree(pinned_, top);
    std::vector<std::tuple<bool, uint64_t, const std::string*>> files;
    for (auto next = differences_.lower_bound(top);
         next != differences_.end() && next->first.starts_with(top); ++next) {
      auto& [path, difference] = *next;
      if (IsWithin(path, top) && IsFile(difference.source) && !copier_.Recall(path, difference))
        files.emplace_back(restless_.contains(path), difference.source->identity.size, &path);
    }
    std::ranges::sort(files, std::greater());
    for (const auto& [restless, size, path] : files) {
      if (pinned_.size() >= most) break;
      if (auto file = source_.Open(*path, OpenMode::kRead)) pinned_[*path] = std::move(*file);
    }
  }

  bool IsFolderAt(const std::string& path) const {
    const auto found = differences_.find(path);
    return found != differences_.end() && IsFolder(found->second.source);
  }

  Status KeepOnlyRemovals() {
    std::vector<std::string> others;
    for (const auto& [path, difference] : differences_) {
      if (difference.source && !(IsFolder(difference.source) && IsFolder(difference.mirrored)))
        others.push_back(path);
    }
    for (const std::string& path : others) EraseTree(differences_, path);
    return {};
  }

  Status CopyAll() {
    copier_.OfferLeaving(differences_);
    std::set<std::string> databases;
    std::vector<std::pair<std::string, Error>> unreadable;
    for (auto& [path, difference] : differences_) {
      const std::string_view database = DatabaseName(path);
      if (!IsFile(difference.source ? difference.source : difference.mirrored)) continue;
      if (!database.empty() && !database.ends_with('/') &&
          IsDatabase(source_, std::string(database))) {
        databases.emplace(database);
        continue;
      }
      if (!difference.source || copier_.Recall(path, difference)) continue;
      auto file = OpenAsScanned(path, *difference.source);
      if (file && !*file) continue;
      if (!file && difference.source->identity.mtime == Identity::kChanging &&
          copier_.TakeOnTrust(path, difference)) {
        undone_.Add(path, Noted::kEdited);  // It is compared once it can be read.
        continue;
      }
      if (file && StartsWith(**file, kSqliteSignature)) {
        databases.insert(path);
        continue;
      }
      Status copied = file ? LoadXattrs(path, difference) : Fail(file.error());
      if (copied) {
        copied = copier_.Copy(path, **file, difference, true);
        if (!copied && CanRead(**file)) return copied;
      }
      if (!copied) unreadable.emplace_back(path, copied.error());
      if (copied && IsHalfRewritten(path, **file, difference)) half_written_.insert(path);
    }
    if (!changed_.empty()) return {};
    for (const std::string& path : databases) TRY(CopyDatabase(path, unreadable));
    if (!changed_.empty()) return {};
    for (const std::string& path : half_written_) {
      report_.busy.push_back(
          {path, "it was being rewritten, so the mirror keeps its earlier copy"});
      Leave(path);
    }
    return LeaveUnreadable(unreadable, databases);
  }

  Status LoadXattrs(const std::string& path, Difference& difference) {
    if (difference.xattrs) return {};
    Result<Xattrs> xattrs = source_.ReadXattrs(path);
    if (xattrs) difference.xattrs = std::move(*xattrs);
    return xattrs || IsMissing(xattrs) ? Status() : Fail(xattrs.error());
  }

  // A file that is written through has no complete version on the main disk meanwhile.
  bool IsHalfRewritten(const std::string& path, DiskFile& file, const Difference& difference) {
    half_written_.erase(path);
    if (difference.staged.empty() || !IsFile(difference.mirrored)) return false;
    const bool is_restless = IsBeingEdited(path) ||
                             !difference.source->identity.Matches(file.GetStat().value_or(Stat{}));
    const auto is_complete = [&](const std::string& copy) {
      const auto opened = mirror_.Open(copy, OpenMode::kRead);
      return opened &&
             CheckDiskFile(**opened, FormatOfName(NameOf(path))).value_or(Finding{}).verdict ==
                 Verdict::kComplete;
    };
    return is_restless && is_complete(path) && !is_complete(difference.staged);
  }

  bool IsBeingEdited(std::string_view path) {
    const Lock lock(state_.mutex);
    const Node* node = &state_.tree.Get(kRootId);
    while (node != nullptr && node->IsFolder() && !path.empty()) {
      const Entry* entry = Tree::FindEntry(*node, path.substr(0, path.find('/')));
      node = entry != nullptr ? entry->on_disk : nullptr;
      path.remove_prefix(std::min(path.size() - 1, path.find('/')) + 1);
    }
    return node != nullptr && node->open && (node->open->edited || node->open->log);
  }

  Status LeaveUnreadable(const std::vector<std::pair<std::string, Error>>& unreadable,
                         const std::set<std::string>& databases) {
    bool may_be_successor = false;
    for (const auto& [path, error] : unreadable) {
      const bool matters = error.code != EACCES;
      const auto found = differences_.find(path);
      if (matters && !options_.force && found != differences_.end() &&
          found->second.noted == Noted::kReplaced) {
        return Refuse(
            Printable(path) + " cannot be read, and the files saved with it must not go alone: " +
            error.Message() + " Remove it, or pass over it with `tierfs flush-now --force`");
      }
      if (found != differences_.end() && found->second.source)
        lacking_.emplace(found->second.source->identity.size, found->second.source->mtime);
      EraseTree(differences_, path);
      undone_.Add(path, Noted::kAttributes);
      report_.unreadable.push_back({path, error.Message()});
      may_be_successor = may_be_successor || matters;
    }
    if (!may_be_successor && !lacks_database_) return {};
    HoldRemovals([&](const std::string& path) {
      // A database's copy must never lie beside the side files of an earlier one.
      const std::string database(DatabaseName(path));
      if (databases.contains(database)) return false;
      return may_be_successor || IsDatabase(mirror_, database.empty() ? path : database);
    });
    return {};
  }

  // For files that the mirror may have under no other name.
  void HoldRemovals(const std::function<bool(const std::string& path)>& among) {
    std::vector<std::string> held;
    for (const auto& [path, difference] : differences_) {
      if (!difference.source && IsFile(difference.mirrored) && !options_.may_be_newer(path) &&
          among(path))
        held.push_back(path);
    }
    for (std::string_view path : held) {
      for (auto next = differences_.find(std::string(path));
           next != differences_.end() && !next->second.source;
           next = differences_.find(std::string(path = FolderOf(path)))) {
        if (next->second.noted) undone_.Add(next->first, Noted::kReplaced);
        undone_.everything = undone_.everything || !next->second.noted;
        differences_.erase(next);
      }
    }
  }

  static bool CanRead(DiskFile& file) {
    return ReadPieces(file, [](const Piece&) { return Status(); }).has_value();
  }

  static bool IsDatabase(Disk& disk, const std::string& path) {
    const auto file = disk.Open(path, OpenMode::kRead);
    return file && StartsWith(**file, kSqliteSignature);
  }

  // Null if it has changed since, in which case it is looked at again.
  Result<std::shared_ptr<DiskFile>> OpenAsScanned(const std::string& path, const Facts& scanned) {
    if (auto pinned = pinned_.extract(path)) return std::move(pinned.mapped());
    auto file = source_.Open(path, OpenMode::kRead);
    const Result<Stat> stat = file ? (*file)->GetStat() : source_.GetStat(path);
    if (!IsMissing(stat)) TRY(stat);
    if (stat && scanned.identity.Matches(*stat)) return file;
    NoteChanged(path);
    return nullptr;
  }

  void NoteChanged(const std::string& path) {
    changed_.insert(path);
    restless_.insert(path);
  }

  void Leave(const std::string& path) {
    const auto found = differences_.find(path);
    if (found != differences_.end())
      undone_.Add(path, found->second.noted.value_or(Noted::kAttributes));
    EraseTree(differences_, path);
  }

  // A database and its side files are of use only as they all were at one instant.
  Status CopyDatabase(const std::string& path,
                      std::vector<std::pair<std::string, Error>>& unreadable) {
    MirrorBacklog family;
    family.Add(path, Noted::kEdited);
    for (const std::string_view suffix : kSideSuffixes)
      family.Add(path + std::string(suffix), Noted::kEdited);
    const auto scanned = differences_.find(path);
    const uint64_t inode = scanned != differences_.end() && scanned->second.source
                               ? scanned->second.source->identity.inode
                               : 0;

    for (int attempt = 1;; ++attempt) {
      TRY(scanner_.Scan(family));
      const auto now = differences_.find(path);
      if (now == differences_.end() || !IsFile(now->second.source) ||
          (inode != 0 && now->second.source->identity.inode != inode)) {
        NoteChanged(path);  // A later flush has replaced it.
        return {};
      }
      const uint64_t size = now->second.source->identity.size;
      const Result<bool> was_still = CopyFamily(family);
      if (was_still && *was_still) return {};
      if (!was_still) {
        const auto file = source_.Open(path, OpenMode::kRead);
        if (file && CanRead(**file)) return Fail(was_still.error());
        unreadable.emplace_back(path, was_still.error());
        break;
      }
      if (attempt < (size <= kSmallDatabase ? kMostAttempts : 2)) continue;
      lacks_database_ = lacks_database_ || !IsDatabase(mirror_, path);
      report_.busy.push_back({path, "the database changed during each copy to the mirror"});
      break;
    }
    for (const auto& [member, noted] : family.paths) Leave(member);
    return {};
  }

  Result<bool> CopyFamily(const MirrorBacklog& family) {
    std::map<std::string, std::shared_ptr<DiskFile>> files;
    std::map<std::string, Identity> before;
    for (const auto& [path, noted] : family.paths) {
      const auto found = differences_.find(path);
      const std::optional<Facts> source =
          found != differences_.end() ? found->second.source : std::nullopt;
      // SQLite builds the shared memory anew.
      const bool counts = !path.ends_with("-shm");
      if (counts) before[path] = source ? source->identity : Identity{};
      if (!IsFile(source)) continue;
      auto file = source_.Open(path, OpenMode::kRead);
      if (IsMissing(file)) return false;
      TRY(file);
      TRY(copier_.Copy(path, **file, found->second, false));
      if (counts) files[path] = std::move(*file);
    }
    // Two writes may be too close together for the time to tell them apart.
    for (const auto& [path, file] : files) {
      TRY_VALUE(same, copier_.Verify(path, *file, differences_.at(path)));
      if (!same) return false;
    }
    for (const auto& [path, identity] : before) {
      TRY_VALUE(after, FactsAt(source_, path));
      if (identity != (after ? after->identity : Identity{})) return false;
    }
    return true;
  }

  State& state_;
  Disk& source_;
  Disk& mirror_;
  const RoundOptions& options_;
  Scanner scanner_;
  Differences& differences_;
  SyncBatch batch_;
  Copier copier_;
  std::map<std::string, std::shared_ptr<DiskFile>> pinned_;
  std::set<std::string> changed_;   // Since they were last looked at.
  std::set<std::string> restless_;  // All that have been among those.
  std::set<std::string> half_written_;
  std::set<std::pair<uint64_t, FileTime>> lacking_;  // The sizes and times of unreadable files.
  bool lacks_database_ = false;  // A busy one is new to the mirror, and may have been renamed.
  MirrorBacklog undone_;
  RoundReport report_;
};

}  // namespace

Result<RoundReport> RunRound(State& state, Disk& mirror, const RoundOptions& options) {
  return Round(state, mirror, options).Run();
}

}  // namespace tierfs

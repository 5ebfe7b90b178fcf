#include "tiering/mirror/round.h"

#include <algorithm>

#include "tiering/formats/sqlite.h"
#include "tiering/mirror/copier.h"
#include "tiering/mirror/database.h"
#include "tiering/mirror/open_sources.h"
#include "tiering/mirror/removals.h"
#include "tiering/mirror/scanner.h"

namespace tierfs {
namespace {

constexpr int kMostAttempts = 20;

using Unreadable = std::vector<std::pair<std::string, Error>>;

class Round {
 public:
  Round(Core& core, MirrorFeed& feed, Disk& mirror, const RoundOptions& options)
      : core_(core),
        feed_(feed),
        source_(core.disk),
        mirror_(mirror),
        options_(options),
        scanner_(source_, mirror),
        differences_(scanner_.differences()),
        batch_(mirror),
        copier_(mirror, batch_, CountIn(core.counters.mirror_bytes)) {}

  Result<RoundReport> Run() {
    const Status done = CopyAndCommit();
    const ModelLock lock(core_);
    MirrorBacklog& backlog = feed_.backlog;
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
      if (options_.removals_only) KeepOnlyRemovals(differences_);
      if (!options_.removals_only) TRY(LeaveMisfits());
      if (!options_.removals_only) TRY(CopyAll());
      if (sources_.changed().empty()) break;
      if (attempt == kMostAttempts) return Refuse("files change faster than they can be copied");
    }
    sources_.Release();
    // A name that was to make way for another may stay after all.
    if (mirror_.traits().folds_case) TRY(LeaveMisfits());
    for (const std::string& path : scanner_.forbidden())
      report_.unreadable.push_back({path, "it may not be read"});
    // A disk that is dying, or has been emptied, may look as if its files had been removed.
    TRY(core_.mirror->CheckOwner(source_));
    if (differences_.empty()) return {};

    const bool is_suspect = UnexplainedLoss(differences_) > scanner_.source_bytes();
    const CommitRules rules{
        FormatStamp(core_.clock.Wall()),
        [&](const std::string& path, const Difference& difference) {
          return options_.may_be_newer(path) || (is_suspect && !difference.noted) ||
                 (difference.mirrored && lacking_.contains({difference.mirrored->identity.size,
                                                            difference.mirrored->mtime}));
        }};
    TRY_VALUE(messages, CommitMirror(mirror_, differences_, batch_, rules));
    report_.messages = std::move(messages);
    return {};
  }

  Status LeaveMisfits() {
    TRY_VALUE(misfits, LeaveOutMisfits(mirror_, differences_));
    for (Left& misfit : misfits)
      report_.misfits.insert_or_assign(std::move(misfit.path), std::move(misfit.reason));
    return {};
  }

  Status LookAtOneCut() {
    ModelLock lock(core_);
    for (std::optional<uint64_t> seen; feed_.applying || seen != feed_.cuts;) {
      lock->thawed().wait(lock, [&] { return !feed_.applying || lock->is_stuck(); });
      if (lock->is_stuck()) return Refuse("a flush to the main disk has stopped halfway");
      const bool is_first = !std::exchange(seen, feed_.cuts);
      MirrorBacklog backlog = std::exchange(feed_.backlog, {});
      const Unlocked unlocked(lock);
      for (const std::string& path : sources_.changed()) backlog.Add(path, Noted::kAttributes);
      TRY(scanner_.Scan(backlog));
      backlog.everything = backlog.everything || is_first;
      sources_.Renew(backlog, differences_, copier_);
    }
    sources_.ForgetChanged();
    return {};
  }

  Status CopyAll() {
    copier_.OfferLeaving(differences_);
    std::set<std::string> databases;
    Unreadable unreadable;
    for (auto& [path, difference] : differences_) {
      const std::string_view database = DatabaseName(path);
      if (!IsFile(difference.source ? difference.source : difference.mirrored)) continue;
      if (!database.empty() && !database.ends_with('/') &&
          IsDatabaseAt(source_, std::string(database))) {
        databases.emplace(database);
        continue;
      }
      if (!difference.source || copier_.Recall(path, difference)) continue;
      auto file = sources_.OpenAsScanned(path, *difference.source);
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
        if (!copied && ReadThrough(**file)) return copied;
      }
      if (!copied) unreadable.emplace_back(path, copied.error());
      if (copied && IsHalfRewritten(path, **file, difference)) half_written_.insert(path);
    }
    if (!sources_.changed().empty()) return {};
    for (const std::string& path : databases) TRY(CopyOrLeaveDatabase(path, unreadable));
    if (!sources_.changed().empty()) return {};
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
    const ModelLock lock(core_);
    const Node* node = &lock->tree().Get(kRootId);
    while (node != nullptr && node->IsFolder() && !path.empty()) {
      const Entry* entry = Tree::FindEntry(*node, path.substr(0, path.find('/')));
      node = entry != nullptr ? entry->on_disk : nullptr;
      path.remove_prefix(std::min(path.size() - 1, path.find('/')) + 1);
    }
    return node != nullptr && node->open && (node->open->edited || node->open->log);
  }

  Status LeaveUnreadable(const Unreadable& unreadable, const std::set<std::string>& databases) {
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
    HoldRemovals(differences_, undone_, [&](const std::string& path) {
      if (options_.may_be_newer(path)) return false;
      // A database's copy must never lie beside the side files of an earlier one.
      const std::string database(DatabaseName(path));
      if (databases.contains(database)) return false;
      return may_be_successor || IsDatabaseAt(mirror_, database.empty() ? path : database);
    });
    return {};
  }

  void Leave(const std::string& path) {
    const auto found = differences_.find(path);
    if (found != differences_.end())
      undone_.Add(path, found->second.noted.value_or(Noted::kAttributes));
    EraseTree(differences_, path);
  }

  Status CopyOrLeaveDatabase(const std::string& path, Unreadable& unreadable) {
    const Result<DatabaseCopy> copy = CopyDatabase(source_, scanner_, copier_, path);
    if (copy == DatabaseCopy::kReplaced) sources_.NoteChanged(path);
    if (copy && copy != DatabaseCopy::kBusy) return {};
    if (copy) {
      lacks_database_ = lacks_database_ || !IsDatabaseAt(mirror_, path);
      report_.busy.push_back({path, "the database changed during each copy to the mirror"});
    } else {
      const auto file = source_.Open(path, OpenMode::kRead);
      if (file && ReadThrough(**file)) return Fail(copy.error());
      unreadable.emplace_back(path, copy.error());
    }
    const MirrorBacklog family = FamilyOf(path);
    for (const auto& [member, noted] : family.paths) Leave(member);
    return {};
  }

  Core& core_;
  MirrorFeed& feed_;
  Disk& source_;
  Disk& mirror_;
  const RoundOptions& options_;
  Scanner scanner_;
  Differences& differences_;
  SyncBatch batch_;
  Copier copier_;
  OpenSources sources_{source_};
  std::set<std::string> half_written_;
  std::set<std::pair<uint64_t, FileTime>> lacking_;  // The sizes and times of unreadable files.
  bool lacks_database_ = false;  // A busy one is new to the mirror, and may have been renamed.
  MirrorBacklog undone_;
  RoundReport report_;
};

}  // namespace

Result<RoundReport> RunRound(Core& core, MirrorFeed& feed, Disk& mirror,
                             const RoundOptions& options) {
  return Round(core, feed, mirror, options).Run();
}

}  // namespace tierfs

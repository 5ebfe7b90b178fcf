#include "tiering/cold/mover.h"

#include <algorithm>

#include "tiering/base/log.h"
#include "tiering/disk/layout.h"
#include "tiering/flush/kept.h"
#include "tiering/model/loader.h"
#include "tiering/volumes/room.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLookEvery = 1min;
constexpr size_t kMostMoves = 100'000;  // The hourly sweep finds the rest.

Duration SweepEvery(const Settings& settings) {
  return std::clamp<Duration>(settings.demote.value_or(24h) / 4, 1s, 1h);
}

// A kept version goes by the rule of the file that it is a version of.
Tier TierOfPath(const Settings& settings, std::string_view path) {
  if (IsWithin(path, layout::kKept))
    path.remove_prefix(std::min(path.size() - 1, path.find('/', layout::kKept.size() + 1)) + 1);
  return settings.For(path).tier;
}

}  // namespace

Mover::Mover(Core& core, Flusher& flusher) : core_(core), flusher_(flusher), tidy_(*core.cold) {
  ModelLock(core)->AddFollower(*this);
}

Status Mover::Start() {
  TRY_VALUE(usage, ReadUsage(core_.cold->main()));
  usage_ = std::move(usage);
  return {};
}

void Mover::Follow(const FlushRequest& request, Result<FlushReport>& flushed) {
  if (!HasReachedMainDisk(flushed)) return;
  CatchUp();
  if (request.IsLast()) StoreUsage();
}

std::vector<std::string> Mover::Errors(const ModelLock& /*held*/) const {
  return failure_ ? std::vector{*failure_} : std::vector<std::string>();
}

void Mover::Moved(const std::optional<std::string>& from, const std::string& to) {
  if (!core_.mounted_with.cold.empty() && moved_.size() < kMostMoves) moved_.emplace_back(from, to);
}

void Mover::Used(const Node& file) {
  if (core_.mounted_with.cold.empty() || file.disk.inode == 0 || file.attr.size < kSmallestDemoted)
    return;
  usage_[file.disk.inode] = core_.clock.Wall();
  usage_changed_ = true;
}

void Mover::PolicyChanged() { is_due_ = policy_changed_ = true; }

FileTime Mover::LastUseOf(const ModelLock& /*held*/, const Node& file) const {
  return LastUse(usage_, file.disk.inode, file.attr.atime, file.attr.mtime);
}

// With the versions of them that were replaced. Removed files are too short-lived to be moved.
Status Mover::ForEachFile(const std::string& top, const Visit& visit) {
  TRY_VALUE(stamps, core_.disk.List(layout::kKept));
  std::vector<std::string> tops = {top};
  for (const DirEntry& stamp : stamps) {
    if (!IsRemovedStamp(stamp.name)) tops.push_back(KeptPath(stamp.name, top));
  }
  Status status;
  for (const std::string& next : tops) {
    TRY_VALUE(stat, StatIfPresent(core_.disk, next));
    if (stat && S_ISREG(stat->st_mode)) TRY(visit(next));
    if (!stat || !S_ISDIR(stat->st_mode)) continue;
    TRY(Walk(core_.disk, next, [&](const std::string& path, const DirEntry& entry) {
      if (status && S_ISREG(entry.type)) status = visit(path);
      return status && path != layout::kOwn;
    }));
    TRY(status);
  }
  return {};
}

// It fails only if the next file would fail too.
Result<Transferred> Mover::Move(const TransferRequest& request) {
  const std::lock_guard one_at_a_time(transferring_);
  Result<Transferred> moved = Transfer(core_, flusher_, request);
  if (IsDiskFull(moved) && request.to_cold && flusher_.kept().DropRemovedCold() && tidy_.Run())
    moved = Transfer(core_, flusher_, request);
  if (IsDiskFull(moved)) return Fail(moved.error().code, "move", request.path);
  if (!moved && !FailedWith(moved, ECANCELED) && core_.cold->volume().Reach()) {
    const ModelLock lock(core_);
    lock->ReportWarning("cannot move " + Printable(request.path) + ": " + moved.error().Message());
    return Transferred{.obstacle = "it could not be copied; `tierfs status` says why"};
  }
  return moved;
}

Result<MoveReport> Mover::MoveByHand(const std::string& path, bool to_cold) {
  if (core_.mounted_with.read_only) return Fail(EROFS, "move", path);
  if (to_cold && core_.mounted_with.cold.empty())
    return Refuse("there is no cold tier; mount with cold=DIR");
  TRY(core_.cold->volume().Reach());
  ModelLock lock(core_);
  bool pending = false;
  {
    const Tree::Hold hold(lock->tree());
    TRY_VALUE(top, LoadPath(lock, path));
    if (!top->IsFile() && !top->IsFolder())
      return Refuse(Printable(path) + " is no regular file or folder");
    pending = top->Pending() || (top->IsFolder() && top->tracked) || PathOnDisk(*top) != path;
  }
  const Settings settings = lock->settings();
  lock.unlock();

  MoveReport report;
  if (pending) {
    TRY_VALUE(flushed, flusher_.FlushNow(false));
    for (const auto* files : {&flushed.left, &flushed.held_back})
      std::ranges::copy_if(*files, std::back_inserter(report.left),
                           [&](const Left& left) { return IsWithin(left.path, path); });
  }
  if (settings.For(path).tier == Tier::kRam && to_cold)
    report.left.push_back({path, "a rule keeps it in RAM"});
  const Status moved = ForEachFile(path, [&](const std::string& file) -> Status {
    const bool is_kept = IsWithin(file, layout::kOwn);
    if (is_kept && !to_cold) return {};
    Transferred done{.obstacle =
                         to_cold ? "a rule keeps it on the main disk" : "a rule keeps it cold"};
    if (TierOfPath(settings, file) != (to_cold ? Tier::kDisk : Tier::kCold)) {
      TRY_VALUE(transferred, Move({file, to_cold, false, &stopping_}));
      done = transferred;
    }
    report.files += done.bytes && !is_kept ? 1 : 0;
    report.bytes += done.bytes.value_or(0);
    const bool is_known = std::ranges::count(report.left, file, &Left::path) > 0;
    if (done.obstacle != nullptr && !is_kept && !is_known && report.left.size() < kMostLeft)
      report.left.push_back({file, done.obstacle});
    return {};
  });
  Report(tidy_.Run());
  TRY(moved);
  return report;
}

Status Mover::FollowRename(const Settings& settings, const std::optional<std::string>& from,
                           const std::string& to) {
  return ForEachFile(to, [&](const std::string& path) -> Status {
    if (IsWithin(path, layout::kOwn)) return {};
    const Tier tier = settings.For(path).tier;
    const bool was_ruled_cold =
        !from || settings.For(*from + path.substr(to.size())).tier == Tier::kCold;
    if (tier == Tier::kCold || tier == Tier::kDisk || was_ruled_cold)
      TRY(Move({path, tier == Tier::kCold}));
    return {};
  });
}

void Mover::CatchUp() {
  if (core_.mounted_with.read_only) return;
  const std::lock_guard one_at_a_time(catching_up_);
  ModelLock lock(core_);
  const auto moved = std::exchange(moved_, {});
  const Settings settings = lock->settings();
  lock.unlock();
  Status status;
  for (const auto& [from, to] : moved) {
    if (status) status = FollowRename(settings, from, to);
    if (!FailedWith(status, ENOMEDIUM)) continue;
    const ModelLock relock(core_);
    Moved(from, to);
  }
  const Status tidied = tidy_.Run();
  Report(status ? tidied : status);
}

bool Mover::IsShort(double margin) {
  const Result<Space> space = core_.disk.GetSpace();
  return space && RunsShort(flusher_.kept().CountAsFree(*space), 0, margin);
}

Status Mover::Sweep(const Settings& settings, bool is_short) {
  size_t count = 0;
  const auto demote = [&](const std::string& path, bool only_if_closed) -> Status {
    TRY_VALUE(moved, Move({path, true, only_if_closed, &stopping_}));
    // A long sweep must not hold up what flushes leave to do.
    if (moved.bytes && (++count % 100 == 0 || *moved.bytes >= 64 * kMiB)) CatchUp();
    return {};
  };
  std::multimap<FileTime, std::string> by_last_use;
  const auto look_at = [&](const std::string& path) -> Status {
    if (stopping_) return Fail(ECANCELED);
    const Tier tier = TierOfPath(settings, path);
    if (tier == Tier::kDisk && !IsWithin(path, layout::kOwn))
      TRY(Move({path, false, false, &stopping_}));
    if (tier == Tier::kDisk || (tier != Tier::kCold && !settings.demote && !is_short)) return {};
    // The main disk alone is asked, so that the cold one can sleep.
    TRY_VALUE(stat, StatIfPresent(core_.cold->main(), path));
    if (!stat || !S_ISREG(stat->st_mode) || stat->st_size == 0) return {};
    // A reader shows that a file is in use, which does not matter to a rule.
    if (tier == Tier::kCold) return demote(path, false);
    if (std::cmp_less(stat->st_size, kSmallestDemoted)) return {};

    ModelLock lock(core_);
    const FileTime used =
        LastUse(usage_, stat->st_ino, ToFileTime(stat->st_atim), ToFileTime(stat->st_mtim));
    lock.unlock();
    if (settings.demote && used <= core_.clock.Wall() - settings.demote->count())
      return demote(path, true);
    if (is_short && std::cmp_greater_equal(stat->st_size, kSmallestSpared))
      by_last_use.emplace(used, path);
    return {};
  };
  TRY(ForEachFile("", look_at));
  for (const auto& [used, path] : by_last_use) {
    if (!IsShort(1.5)) break;
    TRY(demote(path, true));
  }
  return {};
}

Instant Mover::NextWork(const ModelLock& lock) const {
  return is_due_ ? Instant() : last_look_ + std::min(kLookEvery, SweepEvery(lock->settings()));
}

void Mover::RunDueWork() {
  ModelLock lock(core_);
  is_due_ = false;
  lock.unlock();
  const Instant now = core_.clock.Now();
  const bool present = core_.cold->volume().Reach().has_value();
  flusher_.ExpireKept();
  CatchUp();
  const bool is_short = !core_.mounted_with.cold.empty() && IsShort(1);

  lock.lock();
  last_look_ = now;
  const Settings settings = lock->settings();
  if (std::exchange(policy_changed_, false) || !present) last_sweep_.reset();
  const Duration every =
      is_short ? std::min(kLookEvery, SweepEvery(settings)) : SweepEvery(settings);
  const bool wanted = is_short || settings.demote || settings.HasRuleFor(Tier::kCold) ||
                      (settings.HasRuleFor(Tier::kDisk) && !last_sweep_);
  if (!present || !wanted || settings.read_only || settings.cold.empty() ||
      (last_sweep_ && now < *last_sweep_ + every))
    return;
  const bool store_usage = now >= usage_stored_at_ + 24h;
  lock.unlock();

  const Status swept = Sweep(settings, is_short);
  CatchUp();
  if (!swept) Report(swept);
  if (store_usage) StoreUsage();
  lock.lock();
  last_sweep_ = core_.clock.Now();
}

void Mover::StoreUsage() {
  ModelLock lock(core_);
  usage_stored_at_ = core_.clock.Now();
  if (!std::exchange(usage_changed_, false) || core_.mounted_with.read_only) return;
  const FileTime oldest =
      core_.clock.Wall() -
      std::max<Duration>(lock->settings().demote.value_or(0s), 30 * 24h).count();
  std::erase_if(usage_, [&](const auto& use) { return use.second < oldest; });
  const Usage usage = usage_;
  lock.unlock();
  if (const Status stored = WriteUsage(core_.cold->main(), usage); !stored)
    LogWarning(stored.error().Message());
}

// The volume itself tells of its absence.
void Mover::Report(const Status& status) {
  std::optional<std::string> failure;
  if (!status && !FailedWith(status, ENOMEDIUM) && !FailedWith(status, ECANCELED))
    failure = "on the cold tier: " + status.error().Message() + ". It will be tried again.";
  const ModelLock lock(core_);
  if (const std::optional<Error> fault = core_.cold->TakeFault())
    lock->ReportError("on the cold tier: " + fault->Message() + ". Its latest edits may be lost.");
  if (failure && failure != failure_) LogError(*failure);
  failure_ = std::move(failure);
}

}  // namespace tierfs

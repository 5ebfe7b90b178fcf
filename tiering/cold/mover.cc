#include "tiering/cold/mover.h"

#include <algorithm>

#include "tiering/base/log.h"
#include "tiering/cold/room.h"
#include "tiering/disk/layout.h"
#include "tiering/flush/kept.h"
#include "tiering/tree/loader.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLookEvery = 1min;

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

Settings Mover::CopySettings() {
  const Lock lock(state_.mutex);
  return state_.settings;
}

// With their kept versions.
Status Mover::ForEachFile(const std::string& top, const Visit& visit) {
  TRY_VALUE(stamps, state_.disk.List(layout::kKept));
  std::vector<std::string> tops = {top};
  for (const DirEntry& stamp : stamps) tops.push_back(KeptPath(stamp.name, top));
  Status status;
  for (const std::string& next : tops) {
    TRY_VALUE(stat, StatIfPresent(state_.disk, next));
    if (stat && S_ISREG(stat->st_mode)) TRY(visit(next));
    if (!stat || !S_ISDIR(stat->st_mode)) continue;
    TRY(Walk(state_.disk, next, [&](const std::string& path, const DirEntry& entry) {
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
  Result<Transferred> moved = Transfer(state_, flusher_, request);
  if (IsDiskFull(moved)) return Fail(moved.error().code, "move", request.path);
  if (!moved && !FailedWith(moved, ECANCELED) && state_.cold->volume().Reach()) {
    const Lock lock(state_.mutex);
    state_.ReportWarning("cannot move " + Printable(request.path) + ": " + moved.error().Message());
    return Transferred{.obstacle = "it could not be copied; `tierfs status` says why"};
  }
  return moved;
}

Result<MoveReport> Mover::MoveByHand(const std::string& path, bool to_cold) {
  if (state_.settings.read_only) return Fail(EROFS, "move", path);
  if (to_cold && state_.settings.cold.empty())
    return Refuse("there is no cold tier; mount with cold=DIR");
  TRY(state_.cold->volume().Reach());
  Lock lock(state_.mutex);
  bool pending = false;
  {
    const Tree::Hold hold(state_.tree);
    TRY_VALUE(top, LoadPath(state_, lock, path));
    if (!top->IsFile() && !top->IsFolder())
      return Refuse(Printable(path) + " is no regular file or folder");
    pending = top->Pending() || (top->IsFolder() && top->tracked) || PathOnDisk(*top) != path;
  }
  const Settings settings = state_.settings;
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
    if (done.obstacle != nullptr && !is_kept && !is_known && report.left.size() < Cut::kMostLeft)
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
  if (state_.settings.read_only) return;
  const std::lock_guard one_at_a_time(catching_up_);
  Lock lock(state_.mutex);
  const auto moved = std::exchange(state_.moved, {});
  const Settings settings = state_.settings;
  lock.unlock();
  Status status;
  for (const auto& [from, to] : moved) {
    if (status) status = FollowRename(settings, from, to);
    if (!FailedWith(status, ENOMEDIUM)) continue;
    const Lock relock(state_.mutex);
    state_.NoteMoved(from, to);
  }
  const Status tidied = tidy_.Run();
  Report(status ? tidied : status);
}

bool Mover::IsShort(double margin) {
  const Result<Space> space = state_.disk.GetSpace();
  return space && RunsShort(*space, 0, margin);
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
    TRY_VALUE(stat, StatIfPresent(state_.cold->main(), path));
    if (!stat || !S_ISREG(stat->st_mode) || stat->st_size == 0) return {};
    // A reader shows that a file is in use, which does not matter to a rule.
    if (tier == Tier::kCold) return demote(path, false);
    if (std::cmp_less(stat->st_size, kSmallestDemoted)) return {};

    Lock lock(state_.mutex);
    const FileTime used =
        LastUse(state_.usage, stat->st_ino, ToFileTime(stat->st_atim), ToFileTime(stat->st_mtim));
    lock.unlock();
    if (settings.demote && used <= state_.clock.Wall() - settings.demote->count())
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

Instant Mover::NextWork(const Lock& /*held*/) const {
  return last_look_ + std::min(kLookEvery, SweepEvery(state_.settings));
}

void Mover::RunDueWork() {
  const Instant now = state_.clock.Now();
  const bool present = state_.cold->volume().Reach().has_value();
  CatchUp();
  const bool is_short = !state_.settings.cold.empty() && IsShort(1);

  Lock lock(state_.mutex);
  last_look_ = now;
  const Settings settings = state_.settings;
  if (std::exchange(state_.policy_changed, false) || !present) last_sweep_.reset();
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
  last_sweep_ = state_.clock.Now();
}

void Mover::StoreUsage() {
  Lock lock(state_.mutex);
  usage_stored_at_ = state_.clock.Now();
  if (!std::exchange(state_.usage_changed, false) || state_.settings.read_only) return;
  const FileTime oldest = state_.clock.Wall() -
                          std::max<Duration>(state_.settings.demote.value_or(0s), 30 * 24h).count();
  std::erase_if(state_.usage, [&](const auto& use) { return use.second < oldest; });
  const Usage usage = state_.usage;
  lock.unlock();
  if (const Status stored = WriteUsage(state_.cold->main(), usage); !stored)
    LogWarning(stored.error().Message());
}

// The volume itself tells of its absence.
void Mover::Report(const Status& status) {
  std::optional<std::string> failure;
  if (!status && !FailedWith(status, ENOMEDIUM) && !FailedWith(status, ECANCELED))
    failure = "on the cold tier: " + status.error().Message() + ". It will be tried again.";
  const Lock lock(state_.mutex);
  if (const std::optional<Error> fault = state_.cold->TakeFault())
    state_.ReportError("on the cold tier: " + fault->Message() + ". Its latest edits may be lost.");
  if (failure && failure != failure_) LogError(*failure);
  failure_ = std::move(failure);
}

}  // namespace tierfs

#include "tests/tiering/crash/trainer.h"

#include <fmt/core.h>

#include "tests/tiering/formats/samples.h"

namespace tierfs {
namespace {

constexpr int kSaveFlags = O_WRONLY | O_CREAT | O_TRUNC;
constexpr const char* kLargest = "weights.bin";
constexpr const char* kSmallest = "config";  // Its bytes never change.
constexpr size_t kTail = 64;                 // What the second write of a file adds.

Closing Closed(const CloseQuestion& /*question*/) { return Closing::kClosed; }
Closing Died(const CloseQuestion& /*question*/) { return Closing::kDied; }

std::string CheckpointOf(int save) { return fmt::format("checkpoint-{}", save); }

}  // namespace

Trainer::Trainer(const World& world, Habit habit, std::string folder, Trainer* taker)
    : world_(world),
      habit_(habit),
      folder_(std::move(folder)),
      taker_(taker),
      names_{kLargest, "optimizer.bin", "scaler.bin"},
      process_(1 + Below(1 << 30)) {
  std::ranges::shuffle(names_, world_.random);
  if (habit == Habit::kEdits) names_ = {"model.zip", "optimizer.zip"};
  if (habit != Habit::kEdits && Below(2) == 0) names_.emplace_back(kSmallest);
  PlanSave();
  due_ = world_.clock.Now() + steps_.front().after;
}

Duration Trainer::Between(int least_ms, int most_ms) {
  return std::chrono::milliseconds(least_ms + Below(most_ms - least_ms + 1));
}

// Between two files of a save.
Duration Trainer::Gap() {
  return habit_ == Habit::kMarks && Below(4) == 0 ? Between(0, 5000) : Between(0, 100);
}

// Of no known format, and not like a log. The largest is worth asking about when it is closed.
std::string Trainer::Bytes(const std::string& name) {
  if (name == kSmallest) return std::string(2 * kTail, '\1');
  std::string bytes = fmt::format("\1<{}>", attempts_);
  if (habit_ == Habit::kEdits)
    return samples::Zip({{"step", bytes.append(5000 - bytes.size(), '.')}});
  bytes.resize(name == kLargest ? 66 * kKiB : 5000 + Below(20'000), static_cast<char>(Below(6)));
  return bytes;
}

void Trainer::Change(const std::function<void(JobFiles&)>& change) {
  history_.Change(world_.clock.Now(), change);
}

void Trainer::Plan(Duration after, std::string what, std::function<Status()> act, bool may_wait) {
  steps_.push_back({after + std::exchange(rest_, {}), std::move(what), std::move(act), may_wait});
}

void Trainer::Act() {
  const Step step = std::move(steps_.front());
  steps_.pop_front();
  const auto elapsed = std::chrono::duration<double>(world_.clock.Now().time_since_epoch());
  world_.diary += fmt::format("{:.3f} {}: {}\n", elapsed.count(), folder_, step.what);
  if (const Status done = step.act(); !done) {
    // A file that stays open for long is moved to the disk.
    const bool needs_room = world_.writes_may_fail || habit_ == Habit::kHangs;
    const bool may_fail = FailedWith(done, ECANCELED) || (needs_room && IsDiskFull(done));
    if (!may_fail) throw std::runtime_error(world_.diary + done.error().Message());
    world_.diary += fmt::format("{} dies: {}\n", folder_, done.error().Message());
    Die();
  }
  if (steps_.empty()) PlanSave();
  due_ = world_.clock.Now() + steps_.front().after;
}

// It is started again, and makes the same save anew.
void Trainer::Die() {
  failed_at_ = history_.last();
  if (handle_ != nullptr) std::ignore = Close(Died);
  if (slot_) Must(world_.mount.saver().Finish(*std::exchange(slot_, std::nullopt)));
  mark_.reset();
  ++process_;
  steps_.clear();
  rest_ = Between(0, 30'000);
}

Status Trainer::Close(Closing (*answer)(const CloseQuestion&)) {
  Status closed = world_.mount.files().Close(*handle_, {process_, process_, answer});
  world_.mount.Release(std::exchange(handle_, nullptr));
  return closed;
}

// Each step enters its change first, since a cut may come in the middle of its call.
void Trainer::PlanSave() {
  ++attempts_;
  TestMount& mount = world_.mount;
  const bool rests = habit_ != Habit::kNeverPauses && habit_ != Habit::kMarks;
  if (rests && saves_ > 0 && !is_saving_ && Below(3) == 0) {
    Plan(
        Between(0, 3000), "log",
        [this, &mount]() -> Status {
          const Status logged = mount.Append(Path("train.log"), "saved\n");
          return IsDiskFull(logged) ? Status() : logged;
        },
        true);
  }
  Plan(rests ? Between(3100, 9000) : Gap(), "begin", [this, &mount]() -> Status {
    is_saving_ = true;
    is_doomed_ = world_.writers_die && habit_ != Habit::kNeverPauses && habit_ != Habit::kHangs &&
                 Below(5) == 0;
    if (IsMissing(mount.GetStat(folder_))) TRY(mount.MakeFolder(folder_));
    if (habit_ == Habit::kMarks) mark_ = Must(mount.engine().BeginMark(folder_));
    return {};
  });
  if (habit_ == Habit::kDeletesFirst) {
    for (const std::string& name : names_) PlanRemoval(name);
    rest_ = Between(0, 5000);
  }
  if (habit_ == Habit::kRotates) {
    checkpoint_ = CheckpointOf(saves_);
    Plan({}, "mkdir " + checkpoint_, [this, &mount]() -> Status {
      if (history_.now().contains(checkpoint_)) return {};
      Change([&](JobFiles& files) { files[checkpoint_] = "/"; });
      return mount.MakeFolder(Path(checkpoint_));
    });
  }
  for (const std::string& name : names_) PlanFile(name);
  if (habit_ == Habit::kRotates) {
    for (const std::string& name : names_) PlanRemoval(JoinPath(CheckpointOf(saves_ - 2), name));
    PlanRemoval(CheckpointOf(saves_ - 2));
  }
  if (habit_ == Habit::kHandsOver) PlanHandover(names_.front());
  // The save ends with its last call, and not a moment later.
  steps_.back().act = [this, last = std::move(steps_.back().act)]() -> Status {
    TRY(last());
    if (mark_) mark_->Finish();
    mark_.reset();
    history_.EndSave(world_.clock.Now(), checkpoint_);
    is_saving_ = false;
    ++saves_;
    return {};
  };
}

void Trainer::PlanFile(const std::string& name) {
  const std::string bytes = Bytes(name);
  if (habit_ == Habit::kDirect) return PlanDirect(name, bytes);
  if (habit_ == Habit::kEdits) return PlanWrite(name, bytes, saves_ == 0 ? kSaveFlags : O_RDWR);
  const std::string written =
      habit_ == Habit::kRenames ? name + ".tmp" : JoinPath(checkpoint_, name);
  if (habit_ == Habit::kMarks && Below(3) == 0) PlanDeath();
  PlanWrite(written, bytes, kSaveFlags);
  if (name != kSmallest && habit_ != Habit::kHangs && Below(6) == 0) PlanPatch(written, bytes);
  if (habit_ == Habit::kRenames) PlanRename(written, name);
}

void Trainer::PlanDeath() {
  Plan(
      {}, "may die",
      [this]() -> Status {
        if (is_doomed_) return Fail(ECANCELED);
        return {};
      },
      true);
}

void Trainer::PlanWrite(const std::string& name, const std::string& bytes, int flags) {
  TestMount& mount = world_.mount;
  const size_t head = bytes.size() - kTail;
  Plan(
      Gap(), "open " + name,
      [=, this, &mount]() -> Status {
        if (flags == kSaveFlags) history_.GiveUp(name);
        TRY_VALUE(handle, mount.OpenFile(Path(name), flags));
        return mount.Write(handle_ = handle, 0, bytes.substr(0, head));
      },
      flags != kSaveFlags);
  if (name.find(kLargest) != std::string::npos) PlanDeath();
  const bool hangs = habit_ == Habit::kHangs && saves_ > 0 && Below(4) == 0;
  const bool is_quick = name.find(kSmallest) != std::string::npos || habit_ == Habit::kNeverPauses;
  Plan(hangs ? Between(30'000, 90'000) : Between(0, is_quick ? 20 : 1500), "close " + name,
       [=, this, &mount]() -> Status {
         TRY(mount.Write(handle_, head, bytes.substr(head)));
         Change([&](JobFiles& files) { files[name] = Fingerprint(bytes); });
         return Close(Closed);
       });
}

// It opens the file that it has just saved again, to fill in a header.
void Trainer::PlanPatch(const std::string& name, std::string bytes) {
  bytes.replace(kTail, 5, "patch");
  Plan(
      Gap(), "patch " + name,
      [=, this]() -> Status {
        Change([&](JobFiles& files) { files[name] = Fingerprint(bytes); });
        TRY_VALUE(handle, world_.mount.OpenFile(Path(name), O_RDWR));
        TRY(world_.mount.Write(handle_ = handle, kTail, "patch"));
        return Close(Closed);
      },
      true);
}

void Trainer::PlanDirect(const std::string& name, const std::string& bytes) {
  TestMount& mount = world_.mount;
  Plan(Gap(), "reserve " + name, [=, this, &mount]() -> Status {
    TRY_VALUE(slot, mount.Reserve(Path(name), bytes, folder_));
    slot_ = slot;
    return {};
  });
  if (name == kLargest) PlanDeath();
  Plan(Between(0, name == kSmallest ? 20 : 1500), "commit " + name, [=, this, &mount] {
    Change([&](JobFiles& files) { files[name] = Fingerprint(bytes); });
    return mount.Commit(*std::exchange(slot_, std::nullopt), Path(name), bytes);
  });
}

void Trainer::PlanRename(const std::string& from, const std::string& to) {
  Plan(Gap(), "rename " + from, [=, this] {
    Change([&](JobFiles& files) { files[to] = files.extract(from).mapped(); });
    return world_.mount.Rename(Path(from), Path(to));
  });
}

void Trainer::PlanRemoval(const std::string& name) {
  Plan(
      Between(0, 50), "remove " + name,
      [=, this]() -> Status {
        const Result<Stat> stat = world_.mount.GetStat(Path(name));
        if (IsMissing(stat)) return {};
        history_.GiveUp(name);
        Change([&](JobFiles& files) { files.erase(name); });
        return S_ISDIR(Must(stat).st_mode) ? world_.mount.RemoveFolder(Path(name))
                                           : world_.mount.Unlink(Path(name));
      },
      true);
}

// The two are one job until they pause together, so the giver then rests for a save of the taker.
void Trainer::PlanHandover(const std::string& name) {
  Plan(
      Gap(), "hand over " + name,
      [=, this]() -> Status {
        Trainer& taker = *taker_;
        const bool may_fail =
            world_.writes_may_fail || taker.failed_at_ >= taker.history_.LastEnd();
        if (taker.saves_ == 0 || (taker.is_saving_ && may_fail)) return {};
        taker.is_doomed_ = false;
        const std::string bytes = history_.now().at(name);
        taker.Change([&](JobFiles& files) { files[kHandedOver] = bytes; });
        if (!taker.is_saving_) taker.history_.EndSave(world_.clock.Now());
        Change([&](JobFiles& files) { files.erase(name); });
        handovers_.push_back({history_.last(), taker.history_.last(), bytes});
        rest_ = Between(15'000, 20'000);
        return world_.mount.Rename(Path(name), taker.Path(kHandedOver));
      },
      true);
}

}  // namespace tierfs

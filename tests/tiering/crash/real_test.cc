// The oracle for the promises Real and Fresh. Several trainers share a mount that flushes by its
// schedule. The power is cut, or the daemon killed, before each call that changes the disk, and
// each job's folder must then be as it was at the end of one of its saves.
#include <fmt/core.h>

#include "tests/tiering/crash/borrowed_ram_tier.h"
#include "tests/tiering/crash/seeds.h"
#include "tests/tiering/crash/trainer.h"
#include "tests/tiering/support/sim_disk.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFlush = 20s;
constexpr Duration kRunTime = 150s;
constexpr Duration kTick = 100ms;       // Of the schedule.
constexpr Duration kLongestSave = 10s;  // With the pause that ends it.
constexpr Duration kLongestRetry = 1min;
constexpr int kMostPointsInFull = 1200;

// What the runs have come across, so that a change which makes them miss it is noticed.
struct Tally {
  uint64_t power_cuts = 0;
  uint64_t kills = 0;
  uint64_t flushes_in_mid_save = 0;
  uint64_t calls_during_flushes = 0;
  uint64_t spilled_bytes = 0;
  uint64_t failed_saves = 0;
  uint64_t handovers = 0;
  uint64_t given_up = 0;
  uint64_t fresh_beside_trouble = 0;
};

class RealRun {
 public:
  RealRun(uint64_t seed, Tally& tally)
      : random_(seed),
        cuts_(seed),
        tally_(tally),
        ram_is_short_(seed % 3 == 0),
        disk_fills_(seed % 4 == 0),
        disk_({.filesystem = 1,
               .hard_links = seed % 5 != 0,
               .sync_all = seed % 2 == 0,
               .lasting_inodes = seed % 7 > 1}),
        settings_{.flush = kFlush,
                  .ram = ram_is_short_ ? Settings::kSmallestRam + seed % 2 * kMiB : 32 * kMiB,
                  .keep = seed % 11 == 0 ? 0U : 1U},
        mount_(Must(TestMount::Open(disk_, clock_, ram_.path(), settings_))) {
    Hire(seed);
  }

  void Run() {
    disk_.SetHook([&](std::string_view call, const std::string& path) {
      BeforeCall(call, path);
      return 0;
    });
    const Instant start = clock_.Now();
    const Instant trouble_at = start + 30s + random_() % 30 * 1s;
    for (Instant tick = start; tick < start + kRunTime && !testing::Test::HasFailure();) {
      if (NextTrainer().due() < tick) {
        Act(NextTrainer());
        continue;
      }
      AdvanceTo(tick);
      if (tick >= trouble_at) SetTrouble(tick < trouble_at + 45s);
      RunSchedule();
      tick = clock_.Now() + kTick;
    }
    disk_.SetHook({});
    tally_.spilled_bytes += mount_->engine().GetStatus().spilled_bytes;
    for (const Watched& job : jobs_) {
      tally_.failed_saves += job.trainer->failed_at() ? 1 : 0;
      tally_.handovers += job.trainer->handovers().size();
    }
  }

 private:
  struct Watched {
    std::unique_ptr<Trainer> trainer;
    size_t flushed = 0;  // The moment that the last finished flush left on disk.
    bool is_refused = false;
  };

  void Hire(uint64_t seed) {
    std::vector<std::pair<Habit, const char*>> habits = {
        {Habit::kRenames, "renames"},      {Habit::kRotates, "rotates"},
        {Habit::kDeletesFirst, "deletes"}, {Habit::kNeverPauses, "restless"},
        {Habit::kMarks, "marks"},          {Habit::kHandsOver, "gives"},
        {Habit::kHangs, "hangs"}};
    // Without room in RAM there is no direct save, and an edit is written through.
    if (!ram_is_short_)
      habits.insert(habits.end(), {{Habit::kDirect, "direct"}, {Habit::kEdits, "edits"}});
    std::ranges::shuffle(habits, random_);
    habits.resize(4);
    habits.insert(habits.begin(), {Habit::kInPlace, "in-place"});
    const Trainer::World world{*mount_, clock_,       random_,
                               diary_,  seed % 5 < 3, disk_fills_ && ram_is_short_};
    for (const auto& [habit, folder] : habits) {
      if (random_() % 2 == 0) Must(disk_.MakeNode(folder, S_IFDIR | 0755, 0, ""));
      Trainer* taker = habit == Habit::kHandsOver ? jobs_.front().trainer.get() : nullptr;
      if (taker != nullptr) giver_ = jobs_.size();
      jobs_.push_back({std::make_unique<Trainer>(world, habit, folder, taker)});
    }
    Must(disk_.Sync(""));
    jobs_.back().is_refused = seed % 4 == 1 && jobs_.back().trainer->taker() == nullptr;
  }

  // For a while the disk is full, or refuses to change one job's folder.
  void SetTrouble(bool on) {
    if (on) troubled_until_ = clock_.Now() + kLongestRetry + kFlush;
    if (on == std::exchange(is_troubled_, on)) return;
    diary_ += on ? "trouble begins\n" : "trouble ends\n";
    if (jobs_.back().is_refused) disk_.Protect(on ? jobs_.back().trainer->folder() : "");
    if (disk_fills_) disk_.SetCapacity(on ? (300 + random_() % 500) * kKiB : kGiB);
  }

  Trainer& NextTrainer() {
    return *std::ranges::min_element(jobs_, {}, [](const Watched& job) {
              return job.trainer->due();
            })->trainer;
  }

  void AdvanceTo(Instant at) { clock_.Advance(std::max(at - clock_.Now(), Duration())); }

  void Act(Trainer& trainer) {
    AdvanceTo(trainer.due());
    is_acting_ = true;
    trainer.Act();
    is_acting_ = false;
    if (!is_flushing_ && cuts_() % 50 == 0) Cut("after a call of " + trainer.folder());
  }

  void RunSchedule() {
    const Instant began = clock_.Now();
    const uint64_t changes = disk_.changes();
    is_flushing_ = true;
    is_committing_ = false;
    mount_->engine().RunDueWork();
    is_flushing_ = false;
    if (disk_.changes() != changes) {
      diary_ += "flushed\n";
      tally_.flushes_in_mid_save += std::ranges::any_of(jobs_, [](const Watched& job) {
        return job.trainer->is_saving() && !LeewayOf(job).any_moment;
      });
      const std::vector<size_t> found = ExpectReal(*disk_.Clone(), "after a flush");
      for (size_t i = 0; i < found.size(); ++i) jobs_[i].flushed = found[i];
      CutPower("after a flush");
    }
    for (const Watched& job : jobs_) ExpectFresh(job, began);
  }

  void BeforeCall(std::string_view call, const std::string& path) {
    if (testing::Test::HasFailure()) return;
    // From the first look at a spill, or at the intent record, nodes may be frozen.
    is_committing_ = is_committing_ || path.ends_with("intent") ||
                     (call == "stat" && path.starts_with(".tierfs/spill"));
    // A cut before a call that changes nothing is the same as one after it.
    constexpr std::array kReading = {"stat", "statfs", "list",     "open",
                                     "read", "seek",   "readlink", "getxattr"};
    if (std::ranges::count(kReading, call) > 0) return;
    Cut(fmt::format("before {} {}", call, path));

    // Trainers go on during a flush, as far as they can on its thread.
    if (!is_flushing_ || is_acting_ || (disk_fills_ && (ram_is_short_ || is_troubled_))) return;
    const bool is_staging = !is_committing_ && path.starts_with(".tierfs/stage/");
    if (!is_staging && !(is_committing_ && call == "rename")) return;
    const Instant until = clock_.Now() + random_() % 200 * 1ms;
    while (NextTrainer().due() <= until && (is_staging || !NextTrainer().MayWait())) {
      Act(NextTrainer());
      ++tally_.calls_during_flushes;
    }
  }

  void Cut(const std::string& when) {
    // A run in which every save brings on a flush must not take all the time.
    if (++points_ > kMostPointsInFull && cuts_() % 32 != 0) return;
    CutPower(when);
    if (cuts_() % 16 == 0) Kill(when);
  }

  void CutPower(const std::string& when) {
    ++tally_.power_cuts;
    const std::unique_ptr<SimDisk> disk = disk_.AfterPowerCut(cuts_);
    const BorrowedRamTier empty(mount_->engine().ram_path(), false);
    Restart(*disk);
    ExpectReal(*disk, "after a power cut " + when);
  }

  std::unique_ptr<TestMount> Restart(SimDisk& disk) {
    disk.SetCapacity(kGiB);
    disk.Protect("");
    auto next = Must(TestMount::Open(disk, clock_, ram_.path(), settings_));
    EXPECT_EQ(next->engine().GetStatus().errors, std::vector<std::string>()) << diary_;
    return next;
  }

  // The next daemon flushes at once, and loses no save that had ended. One that was between two
  // files, or had replaced nothing, ends there, as it would on the bare disk.
  void Kill(const std::string& when) {
    ++tally_.kills;
    std::unique_ptr<SimDisk> disk = disk_.Clone();
    const BorrowedRamTier copy(mount_->engine().ram_path(), true);
    Restart(*disk)->engine().RunDueWork();
    disk = disk->AfterPowerCut(cuts_);
    for (const Watched& job : jobs_) {
      const Trainer& trainer = *job.trainer;
      const JobHistory& history = trainer.history();
      const JobFiles found = ReadJob(*disk, trainer.folder());
      // A save that is held back takes with it what a rename has joined to it.
      const bool is_joined = jobs_.front().trainer->is_saving() && giver_ &&
                             (&job == jobs_.data() || trainer.taker() != nullptr);
      const size_t oldest =
          is_joined || (trainer.is_saving() && ram_is_short_) ? job.flushed : history.LastEnd();
      const bool only_adds = trainer.habit() != Habit::kRotates &&
                             std::ranges::includes(found, history.at(history.LastEnd()).files);
      const bool is_unnoticed = trainer.is_saving() && (!trainer.shows_its_save() || only_adds);
      const JobHistory::Leeway leeway{is_unnoticed || LeewayOf(job).any_moment,
                                      trainer.is_saving() && disk_fills_};
      const auto is_real = [&](const JobFiles& files) {
        return history.Find(files, oldest, leeway) ||
               (trainer.is_saving() && MayMixAfterKill(trainer) &&
                history.HasEachFile(files, oldest, leeway));
      };
      if (std::ranges::none_of(ReadingsOf(job, found), is_real))
        Report(job, found, "after a kill " + when);
    }
  }

  // The part of a save that is finished may stand beside what an earlier, failed one has left.
  bool MayMixAfterKill(const Trainer& trainer) const {
    return ram_is_short_ || trainer.failed_at() >= trainer.history().LastEnd();
  }

  static JobHistory::Leeway LeewayOf(const Watched& job, bool full_disk = false) {
    const Habit habit = job.trainer->habit();
    return {habit == Habit::kNeverPauses || habit == Habit::kHangs, full_disk};
  }

  std::optional<size_t> FindMoment(const Watched& job, const JobFiles& found) {
    const JobHistory& history = job.trainer->history();
    for (const JobFiles& files : ReadingsOf(job, found)) {
      if (const auto moment = history.Find(files, job.flushed, LeewayOf(job))) return moment;
      if (!disk_fills_ || troubled_until_ <= clock_.Now()) continue;
      ++tally_.given_up;
      if (const auto moment = history.Find(files, job.flushed, LeewayOf(job, true))) return moment;
    }
    // Within the save that makes up for a failed one, the names that are yet to come are held back.
    if (LeewayOf(job).any_moment && job.trainer->failed_at() >= job.flushed &&
        history.HasEachFile(found, job.flushed, LeewayOf(job, disk_fills_)))
      return job.flushed;
    return std::nullopt;
  }

  // A save whose bytes were let go is held back if the next one fails. A file that has moved
  // between two jobs then goes with its giver's save, whatever the rest of the taker's files are.
  bool MayLackAHandover(const Watched& job) const {
    const auto has_failed = [](const Watched& one) {
      return one.trainer->failed_at() >= one.flushed;
    };
    return &job == jobs_.data() && giver_ && ram_is_short_ &&
           (has_failed(job) || has_failed(jobs_[*giver_]));
  }

  // The files as found, and in that case also without that file, and with each that was handed
  // over.
  std::vector<JobFiles> ReadingsOf(const Watched& job, JobFiles found) const {
    std::vector<JobFiles> readings = {found};
    if (!MayLackAHandover(job)) return readings;
    found.erase(kHandedOver);
    readings.push_back(found);
    for (const Trainer::Handover& handover : jobs_[*giver_].trainer->handovers())
      readings.emplace_back(found)[kHandedOver] = handover.bytes;
    return readings;
  }

  // Returns the moment that the disk has of each job.
  std::vector<size_t> ExpectReal(SimDisk& disk, const std::string& when) {
    std::vector<size_t> moments;
    std::string taken;
    for (const Watched& job : jobs_) {
      const JobFiles found = ReadJob(disk, job.trainer->folder());
      if (moments.empty() && found.contains(kHandedOver)) taken = found.at(kHandedOver);
      const std::optional<size_t> moment = FindMoment(job, found);
      if (!moment) Report(job, found, when);
      moments.push_back(moment.value_or(job.flushed));
      std::string given;
      for (const Trainer::Handover& handover : job.trainer->handovers()) {
        if (handover.giver <= moments.back()) given = handover.bytes;
      }
      if (job.trainer->taker() != nullptr && given != taken)
        Report(job, found, "without the job that it moved a file to, " + when);
    }
    return moments;
  }

  // `now` is when the schedule last looked.
  void ExpectFresh(const Watched& job, Instant now) {
    const Trainer& trainer = *job.trainer;
    const JobHistory& history = trainer.history();
    if (trainer.habit() == Habit::kHangs) return;
    if ((disk_fills_ || job.is_refused) && now < troubled_until_) return;
    // A savepoint whose bytes were let go waits for the next.
    const Instant by = now - kFlush - (ram_is_short_ ? kLongestSave : 0s);
    for (const Trainer* joined : {&trainer, trainer.taker()}) {
      if (ram_is_short_ && joined != nullptr &&
          joined->failed_at() >= joined->history().LastEnd(by))
        return;
    }
    const size_t due =
        LeewayOf(job).any_moment ? history.LastMoment(by - settings_.Grace()) : history.LastEnd(by);
    if (job.flushed < due && std::ranges::count(ReadingsOf(job, history.at(job.flushed).files),
                                                history.at(due).files) == 0)
      Report(job, history.at(job.flushed).files, fmt::format("though moment {} is overdue", due));
    tally_.fresh_beside_trouble += due > 0 && is_troubled_ && jobs_.back().is_refused ? 1 : 0;
  }

  void Report(const Watched& job, const JobFiles& found, const std::string& when) {
    if (testing::Test::HasFailure()) return;
    ADD_FAILURE() << diary_ << "The disk has, of " << job.trainer->folder() << ", " << when << ":\n"
                  << Describe(found) << "\nSince its last flush it had:\n"
                  << job.trainer->history().Describe(job.flushed);
  }

  std::mt19937_64 random_;
  std::mt19937_64 cuts_;
  Tally& tally_;
  const bool ram_is_short_;
  const bool disk_fills_;
  SimDisk disk_;
  const Settings settings_;
  const TempFolder ram_{"/dev/shm"};
  FakeClock clock_;
  std::unique_ptr<TestMount> mount_;
  std::string diary_;
  std::vector<Watched> jobs_;
  Instant troubled_until_;
  int points_ = 0;
  std::optional<size_t> giver_;  // Of the jobs. The first is its taker.
  bool is_troubled_ = false;
  bool is_acting_ = false;
  bool is_flushing_ = false;
  bool is_committing_ = false;
};

TEST(Real, AfterAnyCutEachJobIsAsAtTheEndOfASave) {
  Tally tally;
  ForEachSeed(36, [&](uint64_t seed) { RealRun(seed, tally).Run(); });
  std::cout << tally.power_cuts + tally.kills << " crash points: " << tally.power_cuts
            << " power cuts and " << tally.kills << " kills\n";
  if (!RunsEverySeed() || HasFailure()) return;
  EXPECT_GE(tally.power_cuts + tally.kills, 25'000);
  EXPECT_GT(tally.flushes_in_mid_save, 0);
  EXPECT_GT(tally.calls_during_flushes, 0);
  EXPECT_GT(tally.spilled_bytes, 0);
  EXPECT_GT(tally.failed_saves, 0);
  EXPECT_GT(tally.handovers, 0);
  EXPECT_GT(tally.given_up, 0);
  EXPECT_GT(tally.fresh_beside_trouble, 0);
}

}  // namespace
}  // namespace tierfs

// Cuts the power, kills the daemon and fails the disk at every call that a seeded workload makes,
// and at every call of the recoveries that follow.
#include "tests/tiering/crash/borrowed_ram_tier.h"
#include "tests/tiering/crash/seeds.h"
#include "tests/tiering/crash/workload.h"
#include "tests/tiering/support/sim_disk.h"

namespace tierfs {
namespace {

constexpr int kRounds = 4;
constexpr int kStepsPerRound = 25;

// Rounds of operations, each ended by a flush from `before` to `after`.
class CrashRun {
 public:
  explicit CrashRun(uint64_t seed)
      : random_(seed),
        disk_({.filesystem = 1,
               .hard_links = seed % 5 != 0,
               .sync_all = seed % 2 == 0,
               .lasting_inodes = seed % 7 > 1}),
        // With the smallest RAM tier, a few files of different sizes are enough to spill.
        settings_{.ram = seed % 3 == 0 ? Settings::kSmallestRam : 16 * kMiB},
        operations_(seed, plain_.path(),
                    {.hard_links = seed % 5 != 0, .edits = false, .largest_file = 5000}),
        mount_(Must(TestMount::Open(disk_, clock_, ram_.path(), settings_))) {}

  void NextRound() {
    before_ = after_;
    for (int step = 0; step < kStepsPerRound; ++step) operations_.Step(*mount_);
    after_ = SnapshotOf(*plain_.AsDisk());
    operations_.Note("flush");
  }

  // Calls `check` before each call to the disk that the rounds' flushes make.
  void AtEveryCall(const std::function<void()>& check) {
    for (int round = 0; round < kRounds && !testing::Test::HasFailure(); ++round) {
      NextRound();
      disk_.SetHook([&](std::string_view call, const std::string& path) {
        SCOPED_TRACE("before " + std::string(call) + " " + path);
        if (!testing::Test::HasFailure()) check();
        return 0;
      });
      Must(mount_->FlushNow());
      disk_.SetHook({});
      ExpectDurable();
    }
  }

  void CutPower() {
    std::unique_ptr<SimDisk> cut = disk_.AfterPowerCut(random_);
    ++points_;
    ExpectWhole(SnapshotOf(*cut));
    const Snapshot recovered = Recover(*cut, random_() % 16 == 0);
    EXPECT_TRUE(recovered == before_ || recovered == after_)
        << "a mixture: " << testing::PrintToString(recovered) << "\nafter:\n"
        << operations_.history();
  }

  void Kill() {
    const BorrowedRamTier copy(mount_->engine().ram_path(), true);
    const std::unique_ptr<SimDisk> disk = disk_.Clone();
    ++points_;
    // The next daemon may be killed too, while it recovers.
    if (random_() % 2 == 0) {
      disk->SetHook([calls = random_() % 60](std::string_view, const std::string&) mutable {
        return calls == 0 || --calls == 0 ? EIO : 0;
      });
      std::ignore = TestMount::Open(*disk, clock_, ram_.path(), settings_);
      disk->SetHook({});
    }
    const auto next = Must(TestMount::Open(*disk, clock_, ram_.path(), settings_));
    EXPECT_EQ(next->engine().GetStatus().errors, std::vector<std::string>())
        << operations_.history();
    EXPECT_EQ(next->TakeSnapshot(), after_) << operations_.history();
    Must(next->engine().End(true));
    EXPECT_EQ(SnapshotOf(*disk->AfterPowerCut(random_)), after_) << operations_.history();
  }

  // Fails call number `failing` of the last round's flush, and `run` calls in all. False if the
  // flush makes fewer calls.
  bool FailAt(int failing, int run, int code) {
    NextRound();
    Must(mount_->FlushNow());
    NextRound();
    int calls = 0;
    disk_.SetHook([&](std::string_view, const std::string&) {
      const int call = calls++;
      return call >= failing && call - failing < run ? code : 0;
    });
    const bool flushed = mount_->FlushNow().has_value();
    disk_.SetHook({});
    if (!flushed) {
      EXPECT_FALSE(mount_->engine().GetStatus().errors.empty());
      CutPower();
      clock_.Advance(std::chrono::minutes(3));
      mount_->engine().RunDueWork();
    }
    EXPECT_EQ(mount_->engine().GetStatus().errors, std::vector<std::string>());
    EXPECT_EQ(mount_->TakeSnapshot(), after_) << operations_.history();
    ExpectDurable();
    return calls > failing;
  }

  uint64_t points() const { return points_; }

 private:
  // Mounts a disk whose RAM tier is gone. With `interrupt`, the power also fails during that.
  Snapshot Recover(SimDisk& disk, bool interrupt) {
    std::vector<std::unique_ptr<SimDisk>> cuts;
    if (interrupt) {
      disk.SetHook([&](std::string_view, const std::string&) {
        cuts.push_back(disk.AfterPowerCut(random_));
        return 0;
      });
    }
    {
      const BorrowedRamTier empty(mount_->engine().ram_path(), false);
      const auto next = Must(TestMount::Open(disk, clock_, ram_.path(), settings_));
      disk.SetHook({});
      EXPECT_EQ(next->engine().GetStatus().errors, std::vector<std::string>())
          << operations_.history();
    }
    Snapshot recovered = SnapshotOf(disk);
    for (const std::unique_ptr<SimDisk>& cut : cuts) {
      ++points_;
      EXPECT_EQ(Recover(*cut, false), recovered) << operations_.history();
    }
    return recovered;
  }

  // Even before any recovery, each file is one that was saved, and a name that a file has before
  // and after is not missing.
  void ExpectWhole(const Snapshot& found) {
    std::set<std::string> saved;
    for (const Snapshot* snapshot : {&before_, &after_}) {
      for (const auto& [path, text] : *snapshot) saved.insert(BytesPart(text));
    }
    for (const auto& [path, text] : found) {
      EXPECT_TRUE(saved.contains(BytesPart(text))) << path << " is torn after:\n"
                                                   << operations_.history();
    }
    for (const auto& [path, text] : before_) {
      const auto later = after_.find(path);
      const bool stays =
          later != after_.end() && text.starts_with("100") && later->second.starts_with("100");
      if (!stays || path.size() > 1 || !disk_.traits().hard_links) continue;
      EXPECT_TRUE(found.contains(path)) << path << " is missing after:\n" << operations_.history();
    }
  }

  void ExpectDurable() {
    for (int cut = 0; cut < 3; ++cut) {
      EXPECT_EQ(SnapshotOf(*disk_.AfterPowerCut(random_)), after_) << operations_.history();
    }
  }

  std::mt19937_64 random_;
  SimDisk disk_;
  const Settings settings_;
  const TempFolder plain_;
  const TempFolder ram_{"/dev/shm"};
  FakeClock clock_;
  RandomOperations operations_;
  std::unique_ptr<TestMount> mount_;
  Snapshot before_;
  Snapshot after_;
  uint64_t points_ = 0;
};

TEST(Crash, APowerCutLeavesWholeFilesAndRecoversToOneCut) {
  uint64_t points = 0;
  ForEachSeed(30, [&](uint64_t seed) {
    CrashRun run(seed);
    run.AtEveryCall([&] { run.CutPower(); });
    points += run.points();
  });
  std::cout << points << " power cuts\n";
  EXPECT_GE(points, RunsEverySeed() ? 10'000 : 1);
}

TEST(Crash, AKilledDaemonLosesNothingFinished) {
  uint64_t points = 0;
  ForEachSeed(10, [&](uint64_t seed) {
    CrashRun run(seed);
    run.AtEveryCall([&] { run.Kill(); });
    points += run.points();
  });
  std::cout << points << " kills\n";
  EXPECT_GT(points, 0);
}

TEST(Crash, AFailedCallLosesNothingAndIsRetried) {
  int points = 0;
  ForEachSeed(12, [&](uint64_t seed) {
    // One failure that passes, or a disk that stays broken.
    const int run = seed % 2 == 0 ? 1 : INT32_MAX;
    for (int call = 0; !HasFailure(); ++call, ++points) {
      SCOPED_TRACE("failing call " + std::to_string(call));
      if (!CrashRun(seed).FailAt(call, run, seed % 4 < 2 ? EIO : ENOSPC)) break;
    }
  });
  std::cout << points << " failed calls\n";
  EXPECT_GT(points, 0);
}

}  // namespace
}  // namespace tierfs

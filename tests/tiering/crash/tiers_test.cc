// Seeded workloads with a cold tier, a mirror and rules: compared with a plain directory, and
// interrupted at the calls that they make to any of the three disks.
#include "tests/tiering/crash/borrowed_ram_tier.h"
#include "tests/tiering/crash/seeds.h"
#include "tests/tiering/crash/workload.h"
#include "tests/tiering/support/fake_clock.h"
#include "tests/tiering/support/sim_machine.h"
#include "tiering/disk/layout.h"

namespace tierfs {
namespace {

using Paths = std::vector<std::string>;

class TierRun {
 public:
  TierRun(uint64_t seed, const RandomOperations::Mix& mix, std::vector<Rule> rules)
      : random_(seed),
        has_links_(mix.hard_links),
        settings_{.ram = seed % 3 == 0 ? Settings::kSmallestRam : 16 * kMiB,
                  .keep = seed % 4 == 0 ? 0U : 1U,
                  .rules = std::move(rules),
                  .cold = SimMachine::kCold,
                  .mirror = SimMachine::kMirror},
        operations_(seed, plain_.path(), mix) {
    // A workspace that is empty may not have a mirror that is not.
    Must(WriteSmallFile(*machine_.main, "z", "z"));
    Must(WriteSmallFile(*plain_.AsDisk(), "z", "z"));
    mount_ = Mount(machine_);
    Must(mount_->FlushNow());
    after_ = Plain();
  }

  // Calls `check` before the calls to any disk of three flushes, and of the moves after them.
  void AtCalls(uint64_t one_in, const std::function<void()>& check) {
    const SimDisk::Hook hook = [&](std::string_view call, const std::string& path) {
      // A crash before a call that changes nothing is the same as one after it.
      constexpr std::array kReading = {"stat", "list",     "open",    "read",
                                       "seek", "readlink", "getxattr"};
      if (std::ranges::count(kReading, call) > 0 || random_() % one_in != 0) return 0;
      SCOPED_TRACE("before " + std::string(call) + " " + path + " after:\n" +
                   operations_.history());
      ++points_;
      if (!testing::Test::HasFailure()) check();
      return 0;
    };
    for (int round = 0; round < 3 && !testing::Test::HasFailure(); ++round) {
      NextRound();
      machine_.SetHook(hook);
      Must(mount_->FlushNow());
      before_ = after_;
      MoveSome();
      machine_.SetHook({});
      ExpectSettled(machine_.AfterPowerCut(random_), after_, true);
    }
  }

  void CutPower() {
    SimMachine cut = machine_.AfterPowerCut(random_);
    const BorrowedRamTier empty(mount_->engine().ram_path(), false);
    ExpectWhole(cut.Bare());
    ExpectWhole(SnapshotOf(*cut.mirror));
    const std::unique_ptr<SimDisk> mirror = cut.mirror->Clone();
    ExpectOneCut(Must(TestMount::Open(*mirror, clock_, ram_.path(), {.ram = settings_.ram}))
                     ->TakeSnapshot());

    const auto next = Mount(cut);
    const Snapshot recovered = next->TakeSnapshot();
    ExpectOneCut(recovered);
    Must(next->engine().End(true));
    EXPECT_EQ(next->engine().GetStatus().errors, Paths());
    // Unlike a journalling filesystem, this disk may keep a rename and lose the link made before
    // it.
    ExpectSettled(cut, recovered, false);
  }

  void Kill() {
    SimMachine left = machine_.Clone();
    const BorrowedRamTier copy(mount_->engine().ram_path(), true);
    if (random_() % 4 == 0) {
      left.cold_present = left.mirror_present = false;
      Must(Mount(left)->engine().End(true));
      EXPECT_EQ(left.mount_point->changes(), 0);
      left.cold_present = left.mirror_present = true;
    }
    const auto next = Mount(left);
    Must(next->engine().End(true));
    EXPECT_EQ(next->engine().GetStatus().errors, Paths());
    ExpectSettled(left.AfterPowerCut(random_), after_, true);
  }

  // Fails one call of a flush and of the moves after it. False if they make fewer calls.
  bool FailAt(int failing) {
    NextRound();
    Must(mount_->FlushNow());
    NextRound();
    int calls = 0;
    machine_.SetHook(
        [&](std::string_view, const std::string&) { return calls++ == failing ? EIO : 0; });
    if (mount_->FlushNow()) std::ignore = mount_->engine().tiers().MoveByHand("", failing % 2 == 0);
    machine_.SetHook({});
    SCOPED_TRACE(operations_.history());
    ExpectWhole(machine_.AfterPowerCut(random_).Bare());
    Must(mount_->FlushNow());
    EXPECT_EQ(mount_->TakeSnapshot(), after_);
    EXPECT_EQ(BytesOnly(machine_.AfterPowerCut(random_).Bare()), BytesOnly(after_));
    ExpectSettled(machine_, after_, false);
    return calls > failing;
  }

  // The mirror is so slow that programs and flushes go on between any two of its calls.
  void MirrorSlowly() {
    std::vector<Snapshot> cuts = {after_};
    const auto flush = [&] {
      NextRound(8);
      Must(mount_->engine().flusher().FlushNow(false));
      cuts.push_back(after_);
    };
    for (int round = 0; round < 6; ++round) {
      flush();
      machine_.mirror->SetHook([&, left = 4](std::string_view, const std::string&) mutable {
        if (random_() % 30 == 0 && cuts.size() < 30 && left-- > 0) flush();
        return 0;
      });
      EXPECT_EQ(Must(mount_->FlushNow()).mirror_failure, std::nullopt);
      machine_.mirror->SetHook({});
      // Modes and xattrs are set in place, and so may be those of a later cut.
      EXPECT_TRUE(std::ranges::count(cuts, BytesOnly(SnapshotOf(*machine_.mirror)), BytesOnly) > 0)
          << testing::PrintToString(SnapshotOf(*machine_.mirror)) << operations_.history();
    }
    Must(mount_->FlushNow());
    ExpectSettled(machine_, after_, true);
  }

  void CompareWithPlain(int steps) {
    for (int step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
      const uint64_t kind = operations_.Below(100);
      if (kind < 85) {
        operations_.Step(*mount_);
        continue;
      }
      if (kind < 88) {
        MoveSome();
      } else if (kind < 96) {
        operations_.Note("flush");
        EXPECT_EQ(Must(mount_->FlushNow()).mirror_failure, std::nullopt);
        ExpectSettled(machine_, Plain(), true);
      } else {
        operations_.Note(kind < 98 ? "unmount" : "kill");
        if (kind < 98) Must(mount_->engine().End(true));
        mount_.reset();
        mount_ = Mount(machine_);
      }
      EXPECT_EQ(mount_->TakeSnapshot(), Plain()) << operations_.history();
      EXPECT_EQ(mount_->engine().GetStatus().errors, Paths()) << operations_.history();
    }
  }

  uint64_t points() const { return points_; }

 private:
  static Snapshot BytesOnly(Snapshot snapshot) {
    for (auto& [path, text] : snapshot) text = BytesPart(text);
    return snapshot;
  }

  Snapshot Plain() const { return SnapshotOf(*plain_.AsDisk()); }

  std::unique_ptr<TestMount> Mount(SimMachine& machine) {
    return Must(TestMount::Open(*machine.main, clock_, ram_.path(), settings_, machine.Opener()));
  }

  void NextRound(int steps = 20) {
    before_ = after_;
    for (int step = 0; step < steps; ++step) operations_.Step(*mount_);
    after_ = Plain();
    operations_.Note("flush");
  }

  void MoveSome() {
    for (const bool to_cold : {true, false, true}) {
      const std::string path(random_() % 2, static_cast<char>('a' + random_() % 4));
      operations_.Note((to_cold ? "demote " : "promote ") + path);
      const Result<MoveReport> moved = mount_->engine().tiers().MoveByHand(path, to_cold);
      if (!IsMissing(moved) && !FailedWith(moved, 0)) Must(moved);
    }
  }

  void ExpectWhole(const Snapshot& found) {
    std::set<std::string> saved;
    for (const Snapshot* snapshot : {&before_, &after_}) {
      for (const auto& [path, text] : *snapshot) saved.insert(BytesPart(text));
    }
    for (const auto& [path, text] : found)
      EXPECT_TRUE(saved.contains(BytesPart(text))) << path << " is torn";
  }

  void ExpectOneCut(const Snapshot& found) {
    EXPECT_TRUE(found == before_ || found == after_)
        << "a mixture: " << testing::PrintToString(found) << "\nof "
        << testing::PrintToString(before_) << "\nand " << testing::PrintToString(after_);
  }

  void ExpectSettled(const SimMachine& machine, const Snapshot& expected, bool and_tidy) {
    EXPECT_EQ(machine.Bare(), expected) << operations_.history();
    EXPECT_EQ(SnapshotOf(*machine.mirror), expected) << operations_.history();
    if (!and_tidy) return;
    EXPECT_EQ(machine.Orphans(), Paths()) << operations_.history();
    EXPECT_EQ(has_links_ ? Paths() : machine.Misplaced(), Paths()) << operations_.history();
  }

  std::mt19937_64 random_;
  const bool has_links_;
  SimMachine machine_;
  const Settings settings_;
  const TempFolder plain_{"/tmp"};
  const TempFolder ram_{"/dev/shm"};
  FakeClock clock_;
  RandomOperations operations_;
  std::unique_ptr<TestMount> mount_;
  Snapshot before_;
  Snapshot after_;
  uint64_t points_ = 0;
};

std::unique_ptr<TierRun> RunOfSaves(uint64_t seed) {
  return std::make_unique<TierRun>(
      seed,
      RandomOperations::Mix{.hard_links = seed % 5 == 0, .edits = false, .largest_file = 5000},
      std::vector{MakeRule(seed % 2 == 0 ? "[ab]" : "*", {.tier = Tier::kCold}),
                  MakeRule("d", {.tier = Tier::kAuto})});
}

TEST(Tiers, APowerCutLeavesWholeFilesAndOneCutOnEachDisk) {
  uint64_t points = 0;
  ForEachSeed(10, [&](uint64_t seed) {
    const auto run = RunOfSaves(seed);
    run->AtCalls(3, [&] { run->CutPower(); });
    points += run->points();
  });
  std::cout << points << " power cuts\n";
  EXPECT_GT(points, 0);
}

TEST(Tiers, AKilledDaemonLosesNothingAndLeavesNoOrphans) {
  uint64_t points = 0;
  ForEachSeed(6, [&](uint64_t seed) {
    const auto run = RunOfSaves(seed);
    run->AtCalls(4, [&] { run->Kill(); });
    points += run->points();
  });
  std::cout << points << " kills\n";
  EXPECT_GT(points, 0);
}

TEST(Tiers, AFailedCallOnAnyDiskLosesNothing) {
  int points = 0;
  ForEachSeed(3, [&](uint64_t seed) {
    for (int call = static_cast<int>(seed % 7); !HasFailure(); call += 7, ++points) {
      SCOPED_TRACE("failing call " + std::to_string(call));
      if (!RunOfSaves(seed)->FailAt(call)) break;
    }
  });
  std::cout << points << " failed calls\n";
  EXPECT_GT(points, 0);
}

TEST(Tiers, ASlowMirrorGoesFromCutToCut) {
  ForEachSeed(30, [](uint64_t seed) { RunOfSaves(seed)->MirrorSlowly(); });
}

TEST(Tiers, AgreeWithAPlainDirectory) {
  ForEachSeed(40, [](uint64_t seed) {
    const RandomOperations::Mix mix{.hard_links = seed % 2 == 0,
                                    .largest_file = seed % 15 == 0 ? 3 * kMiB : 300};
    TierRun(seed, mix,
            {MakeRule("a", {.tier = Tier::kCold}),
             MakeRule(seed % 3 == 0 ? "/b" : "[bc]", {.tier = Tier::kDisk})})
        .CompareWithPlain(250);
  });
}

}  // namespace
}  // namespace tierfs

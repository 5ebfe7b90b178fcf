// The limit on what flushes write in a day, and the counts that outlast a mount.
#include "tests/tiering/engine/fixture.h"

namespace tierfs {
namespace {

constexpr uint64_t kModelSize = 1000;

class Budget : public EngineTest {
 protected:
  Budget() { settings_.budget = 12 * kModelSize + 100; }

  void SaveModel(uint64_t size = kModelSize) {
    std::string bytes = std::to_string(++step_);
    bytes.resize(size, '.');
    Save("model", bytes);
  }
  // Saves every 100 s, and notes when bytes reach the disk.
  void Train(
      Duration total, const std::function<uint64_t()>& size = [] { return kModelSize; }) {
    for (; total > 0s; total -= 100s) {
      SaveModel(size());
      const uint64_t before = status().flushed_bytes;
      Pass(100s, 20s);
      if (const uint64_t bytes = status().flushed_bytes - before)
        flushes_.emplace_back(clock_.Now(), bytes);
    }
  }
  uint64_t MostInAnyDay() const {
    uint64_t most = 0;
    for (const auto& [from, unused] : flushes_) {
      uint64_t total = 0;
      for (const auto& [at, bytes] : flushes_)
        total += at >= from && at < from + 24h - 100s ? bytes : 0;
      most = std::max(most, total);
    }
    return most;
  }
  void Set(const std::function<void(Settings&)>& change) {
    Must(engine().ChangePolicy([&](Settings& settings) {
      change(settings);
      return Status();
    }));
  }

  int step_ = 0;
  std::vector<std::pair<Instant, uint64_t>> flushes_;
};

TEST_F(Budget, FlushesAreSpreadEvenlyAndUseAllOfIt) {
  Train(60h);
  EXPECT_EQ(MostInAnyDay(), 12 * kModelSize);
  for (size_t i = 1; i < flushes_.size(); ++i) {
    EXPECT_LE(abs(flushes_[i].first - flushes_[i - 1].first - 2h), 100s) << i;
  }
  EXPECT_EQ(status().budget_age, 2h);
  EXPECT_EQ(status().warnings, Strings());
}

TEST_F(Budget, NoDayExceedsItWhateverTheSizesAndHoweverOftenTheDaemonRestarts) {
  std::mt19937 random(1);
  for (int hours = 0; hours < 96; hours += 3) {
    Train(3h, [&] { return 100 + random() % (hours % 24 < 12 ? 500 : 6000); });
    // With no saves left in RAM, the next daemon has nothing to flush at once.
    LoseRamTier();
    Remount();
  }
  EXPECT_LE(MostInAnyDay(), *settings_.budget);
  EXPECT_GE(MostInAnyDay(), *settings_.budget / 2);
}

TEST_F(Budget, FlushNowRamPressureAndTheEndOverrideItAndArePaidFor) {
  settings_.ram = Settings::kSmallestRam;
  Remount();
  for (int round = 0; round < 3; ++round) {
    SaveModel();
    EXPECT_EQ(FlushNow().bytes, kModelSize);
  }
  SaveModel();
  EXPECT_TRUE(status().waiting_for_budget);
  EXPECT_LE(abs(*status().next_flush - 6h), 1s);
  EXPECT_EQ(status().budget_spent_bytes, 3 * kModelSize);

  Save("large", std::string(4 * kMiB, 'x'));
  Pass(10s);
  EXPECT_EQ(OnDisk("model"), InMount("model"));
  SaveModel();
  Must(engine().End(true));
  EXPECT_TRUE(OnDisk("model").starts_with("5."));
}

TEST_F(Budget, ASaveLargerThanAllOfItIsAnErrorUntilTheBudgetIsRaised) {
  SaveModel(20 * kModelSize);
  Pass(30h, 10min);
  EXPECT_EQ(OnDisk("model"), kAbsent);
  EXPECT_TRUE(Mentions(status().errors, "more than the whole budget"));
  Set([](Settings& settings) { settings.budget.reset(); });
  Pass(5s);
  EXPECT_EQ(OnDisk("model"), InMount("model"));
  EXPECT_EQ(status().errors, Strings());
}

TEST_F(Budget, NeitherAnOpenSaveNorWhatIsHeldBackCountsAgainstIt) {
  SaveAndFlush("checkpoint", Checkpoint(1));
  Save("checkpoint", Checkpoint(2, 100 * kModelSize).substr(0, 50 * kModelSize));
  Pass(5s);
  Handle* open = Begin("next.zip", Checkpoint(3, 50 * kModelSize).substr(0, 20 * kModelSize));
  SaveModel();
  Pass(1h, 1min);
  EXPECT_EQ(OnDisk("model"), InMount("model"));
  Close(open);
}

TEST_F(Budget, APassingExcessDoesNotPutOffAFlushThatHasToBeForced) {
  Set([](Settings& settings) { settings.flush = 2s; });
  for (int step = 0; step < 50; ++step) {
    Save("temporary", std::string(8 * kModelSize, static_cast<char>(step)));
    Pass(50ms);
    Must(mount_->Rename("temporary", "model"));
    Pass(50ms);
  }
  EXPECT_EQ(status().flushed_bytes, 8 * kModelSize);
}

TEST_F(Budget, RemovalsDoNotWaitForIt) {
  SaveModel(12 * kModelSize);
  FlushNow();
  Must(mount_->Unlink("model"));
  Pass(11min, 1min);
  EXPECT_EQ(OnDisk("model"), kAbsent);
}

TEST_F(Budget, AFlushThatANewPolicyMakesOverdueTakesTheLastSavepoint) {
  SaveModel();
  Pass(9min, 1min);
  Handle* state = Begin("state", "open");
  Set([](Settings& settings) { settings.flush = 1min; });
  Pass(10s);
  EXPECT_EQ(OnDisk("model"), InMount("model"));
  EXPECT_EQ(OnDisk("state"), kAbsent);
  Close(state);
  Pass(3h, 1min);
  EXPECT_EQ(OnDisk("state"), "open");
}

TEST(BudgetDelay, AClockThatWasSetBackCostsNoMoreThanADay) {
  Spendings spent = {{Duration(10'000h).count(), 100}};
  Spend(spent, 0, 0);
  EXPECT_EQ(BudgetDelay(spent, 100, 100, 0), 24h);
}

TEST_F(Budget, TheDefaultsWriteASeventeenthOfALongFaceswapRun) {
  Set([](Settings& settings) { settings.budget.reset(); });
  Train(1100 * 100s);
  Must(engine().End(true));
  EXPECT_EQ(status().written_bytes, 1100 * kModelSize);
  EXPECT_LE(17 * status().flushed_bytes, status().written_bytes);
}

using Lifetime = Budget;

TEST_F(Lifetime, CountsAddUpAcrossMounts) {
  const FileTime since = status().lifetime.since;
  for (int mount = 0; mount < 2; ++mount) {
    SaveModel();
    SaveModel();
    clock_.Advance(1h);
    Must(engine().End(true));
    clock_.Advance(5h);
    Remount();
  }
  const Ledger ledger = status().lifetime;
  EXPECT_EQ(ledger.written_bytes, 4 * kModelSize);
  EXPECT_EQ(ledger.flushed_bytes, 2 * kModelSize);
  EXPECT_EQ(ledger.mounted, 2h);
  EXPECT_EQ(ledger.since, since);
}

TEST_F(Lifetime, ADamagedLedgerCostsOnlyTheCountsAndANewerOneIsRefused) {
  WriteBare(layout::kLedger, "damaged");
  Remount();
  EXPECT_TRUE(Mentions(status().warnings, "ledger was damaged"));
  WriteBare(layout::kLedger, FileHeader({"tierfs ledger\n", 2, ""}));
  const Status refused = TryRemount();
  ASSERT_FALSE(refused);
  EXPECT_TRUE(Mentions({refused.error().Message()}, "upgrade tierfs"));
}

TEST_F(Lifetime, TheBusiestFileIsFoundThroughItsTemporaryNames) {
  for (int step = 0; step < 3; ++step) {
    Save("temporary", std::string(100, 'x'));
    Must(mount_->Rename("temporary", "model"));
  }
  Save("state", std::string(200, 'x'));
  const std::vector<BusyFile> busiest = status().busiest;
  ASSERT_EQ(busiest.size(), 2);
  EXPECT_EQ(std::pair(busiest[0].path, busiest[0].written_bytes),
            std::pair(std::string("model"), 300UL));
}

}  // namespace
}  // namespace tierfs

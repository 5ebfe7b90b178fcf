// The default `idle`, and files that must not wait.
#include "tests/tiering/engine/past_fixture.h"

namespace tierfs {
namespace {

class Timing : public PastTest {
 protected:
  Timing() { settings_ = {.ram = 64 * kMiB, .idle_follows = true}; }

  uint64_t FlushesOfSavesEvery(Duration period) {
    for (int step = 1; step <= 12; ++step) {
      SaveStep(step);
      Pass(period, 10s);
    }
    return status().flushes;
  }
};

TEST_F(Timing, TheDefaultIdleFollowsAJobThatSavesLessOften) {
  EXPECT_LE(FlushesOfSavesEvery(15min), 7);
  Pass(10min, 10s);
  EXPECT_EQ(StepIn(OnDisk(kModel)), 12);
}

TEST_F(Timing, AnIdleThatIsGivenKeepsItsMeaning) {
  settings_.idle_follows = false;
  Remount();
  EXPECT_EQ(FlushesOfSavesEvery(15min), 12);
}

TEST_F(Timing, AJobThatSavesLessOftenThanFlushDoesNotWaitInVain) {
  FlushesOfSavesEvery(1h);
  SaveStep(13);
  Pass(11min, 10s);
  EXPECT_EQ(StepIn(OnDisk(kModel)), 13);
}

TEST_F(Timing, AFileThatMustNotWaitGoesAloneWhenItsSaveEnds) {
  settings_.rules = {MakeRule("best*", {.flush = kNoDelay})};
  Remount();
  Pass(5s);
  Save(kModel, Floats(1, false));
  Save("job/best.pt", Checkpoint(1));
  Pass(100ms, 100ms);
  Handle* second = Begin("job/best_optimizer.pt", Checkpoint(1));
  Pass(4s, 100ms);
  EXPECT_EQ(OnDisk("job/best.pt"), kAbsent);
  Close(second);
  Pass(3500ms, 100ms);
  EXPECT_EQ(OnDiskAt("job/"), (Strings{Checkpoint(1), Checkpoint(1)}));
  EXPECT_GT(status().next_flush, 9min);
}

TEST_F(Timing, AFileThatMustNotWaitDoesNotWaitForAJobThatGoesOnSaving) {
  settings_.rules = {MakeRule("best.pt", {.flush = kNoDelay})};
  Remount();
  Handle* endless = Begin(kModel, "x");
  Save("job/best.pt", Checkpoint(1));
  Pass(4s, 100ms);
  EXPECT_TRUE(IsDurable("job/best.pt", Checkpoint(1)));
  Close(endless);
}

}  // namespace
}  // namespace tierfs

#include "fs/handover.h"

#include <gtest/gtest.h>

namespace tierfs {
namespace {

using namespace std::chrono_literals;

class Handovers : public testing::Test {
 protected:
  // The share of one save's writes that were handed over, where a write takes this long.
  double Save(Duration handed_over, Duration kept) {
    constexpr int kWrites = 700;
    int count = 0;
    now_ += 100s;
    for (int write = 0; write < kWrites; ++write) {
      const bool hands_over = handover_.Decide(now_, size_t{512} << 10);
      now_ += hands_over ? handed_over : kept;
      count += hands_over ? 1 : 0;
    }
    return static_cast<double>(count) / kWrites;
  }

 private:
  Handover handover_;
  Instant now_;
};

TEST_F(Handovers, AreRareWhereTheyAreSlower) {
  for (int save = 0; save < 5; ++save) EXPECT_LT(Save(240us, 150us), 0.1);
}

TEST_F(Handovers, FollowTheFasterWayWithinASave) {
  Save(240us, 320us);
  EXPECT_GT(Save(240us, 320us), 0.9);
  Save(500us, 320us);
  EXPECT_LT(Save(500us, 320us), 0.1);
}

}  // namespace
}  // namespace tierfs

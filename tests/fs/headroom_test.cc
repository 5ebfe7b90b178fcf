#include "fs/headroom.h"

#include <gtest/gtest.h>

#include "tiering/base/text.h"

namespace tierfs {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

// In a cgroup of 4 GiB, of which the RAM tier holds one.
Headroom::Verdict Look(Headroom& headroom, Duration at, uint64_t others_in_mib) {
  return headroom.Note(Instant() + at, {4 * kGiB, 3 * kGiB - others_in_mib * kMiB}, kGiB);
}

TEST(Headroom, ASteadyJobLeavesAllButAMargin) {
  Headroom headroom;
  Look(headroom, seconds(100), 1024);
  const Headroom::Verdict verdict = Look(headroom, seconds(101), 1024);
  EXPECT_EQ(verdict.ceiling, 3 * kGiB - 256 * kMiB);
  EXPECT_FALSE(verdict.is_tight);
}

TEST(Headroom, AGrowingJobGetsRoomBeforeItNeedsIt) {
  Headroom headroom;
  Look(headroom, milliseconds(100'000), 824);
  const Headroom::Verdict verdict = Look(headroom, milliseconds(100'100), 1024);
  EXPECT_LT(verdict.ceiling, kGiB);
  EXPECT_TRUE(verdict.is_tight);
  EXPECT_GT(Look(headroom, seconds(102), 1024).ceiling, 2 * kGiB);
}

TEST(Headroom, MakingASlotIsNotTheJobsGrowth) {
  Headroom headroom;
  const auto ceiling_at = [&](int64_t ms, uint64_t available, uint64_t resident, bool is_steady) {
    const MemoryLeft memory{16 * kGiB, available * kGiB};
    return headroom.Note(Instant() + milliseconds(ms), memory, resident * kGiB, is_steady).ceiling;
  };
  EXPECT_EQ(ceiling_at(100'000, 12, 0, true), 11 * kGiB);
  EXPECT_EQ(ceiling_at(100'100, 12, 4, false), 11 * kGiB);
  EXPECT_EQ(ceiling_at(100'200, 10, 4, false), 11 * kGiB);
  EXPECT_EQ(ceiling_at(100'300, 8, 4, true), 11 * kGiB);
  // What the job takes meanwhile still counts.
  ceiling_at(100'800, 6, 5, false);
  EXPECT_LT(ceiling_at(101'300, 5, 5, true), 3 * kGiB);
}

TEST(Headroom, APeakIsRememberedForAWhile) {
  Headroom headroom;
  EXPECT_EQ(Look(headroom, seconds(100), 3000).ceiling, 840 * kMiB);
  EXPECT_EQ(Look(headroom, seconds(120), 0).ceiling, 840 * kMiB);
  EXPECT_GT(Look(headroom, seconds(131), 0).ceiling, 3 * kGiB);
}

}  // namespace
}  // namespace tierfs

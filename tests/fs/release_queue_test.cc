#include "fs/release_queue.h"

#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <future>

namespace tierfs {
namespace {

class Releases : public testing::Test {
 protected:
  Releases() { queue_.SetDevice(has_unread_.get()); }

  // Asks on another thread, which keeps a lane if it `serves`.
  bool IsAwaited(bool serves) {
    return std::async(std::launch::async,
                      [&] {
                        if (serves) queue_.Occupy();
                        return queue_.MayHaveAny(/*will_wait=*/true);
                      })
        .get();
  }

  const Fd has_unread_{eventfd(1, EFD_CLOEXEC)};
  ReleaseQueue queue_;
};

TEST_F(Releases, ARequestWaitsForAnUnreadOneOnlyWhileALaneIsFreeToReadIt) {
  for (size_t lane = 1; lane < Lanes::kCount; ++lane) EXPECT_TRUE(IsAwaited(true)) << lane;
  EXPECT_FALSE(IsAwaited(true));
  EXPECT_TRUE(IsAwaited(false));
  queue_.Vacate();
  queue_.Vacate();
  EXPECT_TRUE(IsAwaited(true));
}

TEST_F(Releases, OneThatIsUnreadStillCountsForARequestThatWillNotWait) {
  for (size_t lane = 0; lane < Lanes::kCount; ++lane) queue_.Occupy();
  EXPECT_TRUE(queue_.MayHaveAny(/*will_wait=*/false));
  for (size_t lane = 0; lane < Lanes::kCount; ++lane) queue_.Vacate();
}

TEST_F(Releases, OneThatIsBeingServedIsAwaitedThoughNoLaneIsFree) {
  queue_.Hold();
  for (size_t lane = 0; lane < Lanes::kCount; ++lane) EXPECT_TRUE(IsAwaited(true)) << lane;
}

}  // namespace
}  // namespace tierfs

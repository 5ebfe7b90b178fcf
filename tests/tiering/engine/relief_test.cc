// Memory runs short in the middle of a flush.
#include <future>

#include "tests/tiering/engine/tier_fixture.h"
#include "tiering/disk/layout.h"

namespace tierfs {
namespace {

class Relief : public TierTest, public testing::WithParamInterface<Tier> {
 protected:
  static constexpr std::array kPaths = {"job/model", "job/optimizer"};
  static constexpr size_t kSize = 4 * kMiB;

  void SetUp() override {
    settings_.cold = SimMachine::kCold;
    settings_.rules = {MakeRule("job/*", {.tier = GetParam()})};
    settings_.history = 0;
    Remount();
    Must(mount_->MakeFolder("job"));
  }

  // Before that call of the flush, which waits meanwhile. False if it makes fewer.
  bool SqueezeAt(int wanted) {
    std::atomic<int> calls = 0;
    std::future<Status> spilling;
    machine_.SetHook([&](std::string_view call, const std::string& path) {
      // Links to the cold disk are made one at a time, a spill's too.
      const bool makes_link = GetParam() == Tier::kCold && call != "sync" &&
                              (IsWithin(path, layout::kStage) || IsWithin(path, layout::kLinks));
      if (makes_link || ++calls != wanted) return 0;
      spilling = std::async(std::launch::async, [&] {
        engine().SetRamCeiling(0);
        return engine().SpillExcess();
      });
      EXPECT_EQ(spilling.wait_for(20s), std::future_status::ready) << call << ' ' << path;
      // A file that it is reading or writing follows after this call.
      EXPECT_LE(engine().ResidentBytes(), call.ends_with("sync") || call == "rename" ? 0 : kSize)
          << call << ' ' << path;
      return 0;
    });
    const FlushReport report = Must(mount_->FlushNow());
    machine_.SetHook({});
    EXPECT_EQ(PathsOf(report.left), Strings{});
    engine().SetRamCeiling(UINT64_MAX);
    return spilling.valid() && spilling.get().has_value();
  }
};

TEST_P(Relief, RamIsFreedAtAnyCallOfAFlushWhichThenSucceeds) {
  std::mt19937_64 random(1);
  int call = 1;
  for (bool has_struck = true; has_struck && !HasFailure(); ++call) {
    const std::string bytes(kSize, static_cast<char>(call));
    for (const char* path : kPaths) Save(path, bytes);
    has_struck = SqueezeAt(call);
    EXPECT_EQ(status().dirty_bytes, 0)
        << "a second flush would displace a kept version, at " << call;
    LoseRamTier();
    machine_ = machine_.AfterPowerCut(random);
    Remount();
    for (const char* path : kPaths) EXPECT_TRUE(InMount(path) == bytes) << path << " at " << call;
    EXPECT_EQ(status().errors, Strings{});
  }
  EXPECT_GT(call, 20);
}

INSTANTIATE_TEST_SUITE_P(Tiers, Relief, testing::Values(Tier::kAuto, Tier::kCold));

}  // namespace
}  // namespace tierfs

// Keeping earlier versions, and restoring them.
#include "tests/tiering/engine/fixture.h"

namespace tierfs {
namespace {

class Versions : public EngineTest {
 protected:
  Result<Restored> Restore(const std::string& path, size_t index = 0) {
    return engine().history().Restore(path, index, [&](auto&&...) { ++changed_; });
  }

  int changed_ = 0;
};

TEST_F(Versions, AsManyAsKeepSaysAreListedNewestFirstAtNoCostInWrites) {
  settings_.keep = 2;
  Remount();
  for (size_t size = 1; size <= 4; ++size) SaveAndFlush("model", std::string(size, 'x'));
  const std::vector<EarlierSet> sets = Must(engine().history().List("model"));
  ASSERT_EQ(sets.size(), 2U);
  EXPECT_EQ(sets[0].files.at(0).size, 3U);
  EXPECT_EQ(sets[1].files.at(0).size, 2U);
  EXPECT_EQ(status().flushed_bytes, 1U + 2 + 3 + 4);
}

TEST_F(Versions, KeptOnesGoWithTheirFile) {
  settings_.keep = 2;
  Remount();
  for (const char* bytes : {"one", "two", "three"}) SaveAndFlush("model", bytes);
  Must(mount_->Unlink("model"));
  FlushNow();
  EXPECT_EQ(OnDiskAt(layout::kKept), (Strings{"three", "two"}));
  Pass(25h, 1h);
  EXPECT_EQ(OnDiskAt(layout::kKept), Strings{});
}

TEST_F(Versions, AFoldersLastSaveIsRestoredAsASetAndThatCanBeUndone) {
  Must(mount_->MakeFolder("run"));
  for (const int step : {1, 2}) {
    Save("run/weights", Checkpoint(step));
    SaveAndFlush("run/optimizer", Checkpoint(step));
  }
  for (const int step : {1, 2}) {
    EXPECT_EQ(Must(Restore("run")).set.files.size(), 2U);
    EXPECT_EQ(InMount("run/weights"), Checkpoint(step));
    EXPECT_TRUE(IsDurable("run/weights", Checkpoint(step)));
    EXPECT_TRUE(IsDurable("run/optimizer", Checkpoint(step)));
  }
  EXPECT_EQ(changed_, 4);
}

TEST_F(Versions, RestoringOverAFragmentBringsBackTheLastCompleteSave) {
  SaveAndFlush("model", Checkpoint(1));
  Save("model", Checkpoint(2));
  Save("model", Fragment(3));
  const Restored restored = Must(Restore("model"));
  EXPECT_EQ(InMount("model"), Checkpoint(2));
  EXPECT_EQ(OnDisk(restored.fragments_in + "/model"), Fragment(3));
  EXPECT_EQ(PathsOf(status().held_back), Strings{});
}

TEST_F(Versions, RestoreRefusesWhatItCannotDoAndChangesNothing) {
  SaveAndFlush("model", "one");
  EXPECT_FALSE(Restore("model"));
  SaveAndFlush("model", "two");
  EXPECT_FALSE(Restore("model", 1));
  EXPECT_TRUE(FailedWith(Restore("missing"), ENOENT));
  Begin("model", "th");
  EXPECT_FALSE(Restore("model"));
  EXPECT_EQ(OnDisk("model"), "two");
  EXPECT_EQ(changed_, 0);
}

}  // namespace
}  // namespace tierfs

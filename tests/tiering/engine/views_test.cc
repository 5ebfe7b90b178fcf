#include "tests/tiering/engine/past_fixture.h"

namespace tierfs {
namespace {

class Viewing : public PastTest, public testing::WithParamInterface<bool> {
 protected:
  Viewing() { disk_ = std::make_shared<SimDisk>(DiskTraits{.hard_links = GetParam()}); }

  static FileBytes SetOf(int step) {
    return {{"model.safetensors", Floats(step, false)},
            {"optimizer.safetensors", Floats(step, false)}};
  }
};
INSTANTIATE_TEST_SUITE_P(WithAndWithoutLinks, Viewing, testing::Bool());

TEST_P(Viewing, ShowsTheLastSavepointAndNotTheSaveUnderWay) {
  SaveStep(1);
  Save(kModel, Floats(2, false));
  Handle* open = Begin(kOptimizer, "half");
  const uint64_t changes = disk_->changes();
  const OpenedView view = View();
  EXPECT_EQ(disk_->changes(), changes);
  EXPECT_EQ(Read(view), SetOf(1));
  Close(open);
}

TEST_P(Viewing, WaitsForASaveThatHasJustBeenMade) {
  for (const char* path : {kModel, kOptimizer}) Save(path, Floats(1, false));
  EXPECT_EQ(Read(View()), SetOf(1));
  EXPECT_EQ(Read(View(kModel)), (FileBytes{{"", Floats(1, false)}}));
  EXPECT_FALSE(engine().OpenView(Layer::kSealed, "job/absent"));
  EXPECT_FALSE(engine().OpenView(Layer::kSealed, "job/../.tierfs"));
  EXPECT_FALSE(engine().OpenView(Layer::kSealed, ".tierfs"));
}

TEST_P(Viewing, StaysStillWhateverHappensOnDisk) {
  settings_.keep = 0;
  Remount();
  SaveStep(1);
  SaveMember(1);
  SaveMember(2);
  Save("job/array", "0123456789");
  Must(mount_->Append("job/train.log", "one\n"));
  Must(mount_->Make("job/link", S_IFLNK | 0777, "array"));
  FlushNow();
  Must(mount_->Rename(MemberAt(2), "job/best"));  // The savepoint has it, and the disk not yet.
  const OpenedView view = View();
  const FileBytes before = Read(view);
  EXPECT_EQ(before.size(), 9);
  EXPECT_TRUE(before.contains("best/model.safetensors"));

  for (int step = 2; step <= 4; ++step) {
    SaveStep(step);
    if (step == 2) RemoveMember(1);
    FlushNow();
  }
  Must(mount_->Append("job/train.log", "two\n"));
  if (GetParam()) {
    EXPECT_EQ(OnDiskAt(layout::kViews).size(), 6);  // Nothing for the log or the array.
  }
  for (const char* path : {"job/array", "job/best/model.safetensors"})
    Close(Begin(path, "edit", O_WRONLY));
  EXPECT_EQ(OnDisk("job/array"), "edit456789");
  EXPECT_EQ(Read(view), before);
  engine().views().Close(view.number);
  EXPECT_EQ(OnDiskAt(layout::kViews), Strings());
}

TEST_P(Viewing, HoldsASpillAndMovesOutOfRamWhenMemoryIsShort) {
  settings_.ram = 8 * kMiB;
  Remount();
  SaveStep(1, false, 5 * kMiB);
  Save(kModel, Floats(2, false, 5 * kMiB));
  Save(kOptimizer, Floats(2, false, 5 * kMiB));
  const OpenedView view = View();
  engine().SetRamCeiling(0);
  Must(engine().SpillExcess());
  EXPECT_LE(engine().ResidentBytes(), kMiB);
  for (int step = 3; step <= 5; ++step) SaveStep(step, false, 5 * kMiB);
  for (const auto& [name, bytes] : Read(view)) EXPECT_TRUE(bytes == Floats(2, false, 5 * kMiB));
}

TEST_P(Viewing, AFileThatCannotBeHeldFailsToReadAndStopsNoWrite) {
  SaveAndFlush("job/array", "0123456789");
  const OpenedView view = View();
  disk_->SetHook([](std::string_view, const std::string& path) {
    return path.starts_with(layout::kViews) ? ENOSPC : 0;
  });
  Close(Begin("job/array", "edit", O_WRONLY));
  EXPECT_EQ(OnDisk("job/array"), "edit456789");
  EXPECT_THROW(Read(view), std::runtime_error);
}

TEST_P(Viewing, TheDisksViewHasNothingThatIsOnlyInRam) {
  SaveStep(1);
  FlushNow();
  SaveStep(2);
  EXPECT_EQ(Read(Must(engine().OpenView(Layer::kOnDisk, "job"))), SetOf(1));
}

}  // namespace
}  // namespace tierfs

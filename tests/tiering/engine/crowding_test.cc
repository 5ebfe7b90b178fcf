// Many new names are flushed before the journal is full, unless that would cut a save that matters.
#include "tests/tiering/engine/fixture.h"

namespace tierfs {
namespace {

class Crowding : public EngineTest {
 protected:
  Crowding() { settings_.ram = 32 * kMiB; }

  // More than a crowd, and fewer than fill the journal.
  void AddMany(const std::string& folder) {
    for (int i = 0; i < 1200; ++i)
      Must(mount_->Make(folder + "/" + std::to_string(i), S_IFIFO | 0644));
    engine().RunDueWork();
  }
  bool AnyIsOnDisk(const std::string& folder) { return disk_->GetStat(folder + "/0").has_value(); }
};

TEST_F(Crowding, AJobThatOnlyAddsIsFlushedByTheSchedule) {
  Must(mount_->MakeFolder("images"));
  AddMany("images");
  EXPECT_TRUE(AnyIsOnDisk("images"));
}

TEST_F(Crowding, ACheckpointsFolderIsNotCut) {
  Must(mount_->MakeFolder("checkpoint-1"));
  AddMany("checkpoint-1");
  EXPECT_FALSE(AnyIsOnDisk("checkpoint-1"));
  Pass(3min);
  EXPECT_TRUE(AnyIsOnDisk("checkpoint-1"));
}

TEST_F(Crowding, ASaveThatHasMovedTheLastOneAsideIsNotCut) {
  Must(mount_->MakeFolder("model"));
  SaveAndFlush("model/index", "old");
  Must(mount_->Rename("model", "model.old"));
  Must(mount_->MakeFolder("model"));
  AddMany("model");
  EXPECT_EQ(OnDisk("model/index"), "old");
}

TEST_F(Crowding, ASaveThatReplacesOrRemovesAFileIsNotCut) {
  for (const std::string folder : {"replaces", "removes"}) {
    Must(mount_->MakeFolder(folder));
    SaveAndFlush(folder + "/index", "old");
    if (folder == "replaces") Save(folder + "/index", "new");
    if (folder == "removes") Must(mount_->Unlink(folder + "/index"));
    AddMany(folder);
    EXPECT_FALSE(AnyIsOnDisk(folder));
    EXPECT_EQ(OnDisk(folder + "/index"), "old");
    Pass(1s);
    FlushNow();
  }
}

TEST_F(Crowding, AMarkedSaveIsNotCutAndCausesNoFlushOfOthers) {
  Must(mount_->MakeFolder("marked"));
  FlushNow();
  Save("model", "absorbed");
  Pass(5s);
  const std::unique_ptr<Mark> mark = Must(engine().BeginMark("marked"));
  AddMany("marked");
  EXPECT_FALSE(AnyIsOnDisk("marked"));
  EXPECT_FALSE(disk_->GetStat("model"));
}

}  // namespace
}  // namespace tierfs

// Disks that will not rename a folder, or that do nothing when asked to sync everything.
#include "tests/tiering/crash/borrowed_ram_tier.h"
#include "tests/tiering/engine/fixture.h"

namespace tierfs {
namespace {

class LowerFolders : public EngineTest {
 protected:
  void SetUp() override {
    disk_ = std::make_unique<SimDisk>(DiskTraits{.lasting_inodes = false});
    EngineTest::SetUp();
    for (const char* folder : {"a", "a/deep", "b"}) Must(mount_->MakeFolder(folder));
    for (const char* file : {"a/1", "a/deep/2", "b/3"}) Must(mount_->Save(file, file));
    FlushNow();
    for (const char* folder : {"a", "a/deep", "b"}) disk_->FixInPlace(folder);
  }

  // The flush works, and a power cut before any of its calls leaves the old tree or the new.
  void ExpectAtomicFlush() {
    const Snapshot before = SnapshotOf(*disk_);
    const Snapshot after = mount_->TakeSnapshot();
    std::mt19937_64 random(1);
    disk_->SetHook([&](std::string_view call, const std::string& path) {
      const std::unique_ptr<SimDisk> cut = disk_->AfterPowerCut(random);
      const BorrowedRamTier none(engine().ram_path(), false);
      const Snapshot found =
          Must(TestMount::Open(*cut, clock_, ram_.path(), settings_))->TakeSnapshot();
      EXPECT_TRUE(found == before || found == after)
          << call << " " << path << ": " << testing::PrintToString(found);
      return 0;
    });
    EXPECT_EQ(FlushNow().conflicts, Strings());
    disk_->SetHook({});
    EXPECT_EQ(SnapshotOf(*disk_), after);
  }
};

TEST_F(LowerFolders, AreMovedFileByFileIfTheDiskGaveNoWarning) {
  Must(mount_->Rename("a", "c"));
  ExpectAtomicFlush();
}

TEST_F(LowerFolders, ChangePlaces) {
  Must(mount_->Rename("a", "b", RENAME_EXCHANGE));
  ExpectAtomicFlush();
}

TEST_F(LowerFolders, AreRemovedInPlaceForTheirSuccessors) {
  for (const char* file : {"a/1", "a/deep/2"}) Must(mount_->Unlink(file));
  for (const char* folder : {"a/deep", "a"}) Must(mount_->RemoveFolder(folder));
  Must(mount_->Rename("b", "a"));
  ExpectAtomicFlush();
}

TEST(SyncingEverything, GoesFileByFileWhereTheDiskIgnoresIt) {
  SimDisk disk({.sync_all = false});
  Must(disk.MakeNode("run", S_IFDIR | 0755, 0, {}));
  Must(Must(disk.Open("run/log", OpenMode::kCreate))->Write(0, "line"));
  for (const char* path : {"run", "run/log"}) {
    Metadata metadata = MetadataOf(Must(disk.GetStat(path)));
    metadata.mtime = SystemClock().Wall();
    Must(disk.SetMetadata(path, metadata));
  }
  SyncBatch batch(disk);
  batch.AddEverything();
  Must(batch.Commit());
  std::mt19937_64 random(1);
  for (int cut = 0; cut < 20; ++cut)
    EXPECT_EQ(BytesOf(*disk.AfterPowerCut(random), "run/log"), "line");
}

}  // namespace
}  // namespace tierfs

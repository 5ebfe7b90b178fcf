// A save fails in the last of its parts. The folders that it had finished go with it, whole.
#include "tests/tiering/engine/job_fixture.h"

namespace tierfs {
namespace {

// On the disk are two files and the set in "best", of step 0. The next save begins with one file.
class FailedFolders : public JobTest {
 protected:
  void SetUp() override {
    JobTest::SetUp();
    SaveSet("", 0);
    StartJobs({"best"});
    before_ = SnapshotOf(*disk_);
    Pass(5s);
    Save("model.pt", Checkpoint(1));
  }
  void RemakeBest() {
    RemoveSet("best");
    Must(mount_->MakeFolder("best"));
  }
  void DieInTheOtherFile() {
    DieWriting("optimizer.pt");
    Pass(5s);
  }
  void ExpectTheDiskUnchanged() {
    FlushNow();
    EXPECT_EQ(SnapshotOf(*disk_), before_);
  }

 private:
  Snapshot before_;
};

TEST_F(FailedFolders, EmptyOnesWaitWhileTheSaveIsOpenAndAfterItHasFailed) {
  RemakeBest();
  Must(mount_->MakeFolder("checkpoint-1"));
  Handle* open = Begin("optimizer.pt", Fragment(1));
  Pass(2s);
  FlushNow();
  EXPECT_EQ(OnDiskAt("best/"), Set(0));
  Must(CloseOne<Closing::kDied>(open));
  mount_->Release(open);
  FlushNow();
  EXPECT_EQ(OnDiskAt("best/"), Set(0));
  EXPECT_FALSE(disk_->GetStat("checkpoint-1"));
}

TEST_F(FailedFolders, ALogDoesNotTakeOneThatStandsForASaveToTheDiskWithoutItsFiles) {
  RemakeBest();
  SaveSet("best", 1);
  Must(mount_->Append("best/train.log", "line\n"));
  DieInTheOtherFile();
  ExpectTheDiskUnchanged();
}

TEST_F(FailedFolders, OneThatHasOnlyALogIsNoPartOfTheSave) {
  Must(mount_->MakeFolder("eval-step-1"));
  Must(mount_->Append("eval-step-1/eval.log", "line\n"));
  DieInTheOtherFile();
  FlushNow();
  EXPECT_EQ(OnDisk("eval-step-1/eval.log"), "line\n");
}

TEST_F(FailedFolders, APlainOneGoesForTheSakeOfItsLog) {
  Must(mount_->MakeFolder("logs"));
  Save("logs/settings.json", "{}");
  Must(mount_->Append("logs/train.log", "line\n"));
  DieInTheOtherFile();
  FlushNow();
  EXPECT_EQ(OnDiskAt("logs/"), Strings{"line\n"});
}

TEST_F(FailedFolders, ALaterSaveInOneTakesItsFinishedFilesAlong) {
  RemakeBest();
  Save("best/config.json", "{}");
  DieInTheOtherFile();
  ExpectTheDiskUnchanged();
  SaveSet("best", 2);
  EXPECT_EQ(PathsOf(FlushNow().held_back), (Strings{"model.pt", "optimizer.pt"}));
  EXPECT_EQ(OnDiskAt("best/"), (Strings{Checkpoint(2), Checkpoint(2), "{}"}));
}

TEST_F(FailedFolders, ItTakesAlongNeitherACheckpointInItNorAFileWithANameOutside) {
  RemakeBest();
  Must(mount_->Link("model.pt", "best/model.pt"));
  SaveInNewFolder("best/checkpoint-1", 1);
  DieInTheOtherFile();
  Save("best/optimizer.pt", Checkpoint(2));
  FlushNow();
  EXPECT_EQ(OnDisk("model.pt"), Checkpoint(0));
  EXPECT_FALSE(disk_->GetStat("best/checkpoint-1"));
}

TEST_F(FailedFolders, RenamingOneDoesNotPublishItEmpty) {
  SaveInNewFolder("new", 1);
  DieInTheOtherFile();
  Must(mount_->Rename("new", "checkpoint-1"));
  ExpectTheDiskUnchanged();
  Must(mount_->Rename("best", "old"));
  Must(mount_->Rename("checkpoint-1", "best"));
  ExpectTheDiskUnchanged();
  RemoveSet("old");
  ExpectTheDiskUnchanged();
}

TEST_F(FailedFolders, AFileThatWasMovedToAnOldOneStaysHeldUnderTheNextDaemon) {
  Save("next.pt", Checkpoint(1));
  Must(mount_->Rename("next.pt", "best/model.pt"));
  DieInTheOtherFile();
  Remount();
  ExpectTheDiskUnchanged();
}

// Ways to save a set of files.
enum class Way {
  kInPlace,
  kNumbered,
  kRemovingFirst,
  kNested,
  kNamed,
  kMadeAgain,
  kRenamed,
  kSwapped
};
enum class Failure { kDeath, kDaemon, kFragment, kLostSpill };

class FailedFoldersEachWay : public JobTest,
                             public testing::WithParamInterface<std::tuple<Way, Way, Failure>> {
 protected:
  FailedFoldersEachWay() { settings_.ram = Settings::kSmallestRam; }

  // Saves a file, the set "a" and the set "b", whose second file meets the failure.
  void SaveAll(Way a, Way b, int step, std::optional<Failure> failure = {}) {
    Save("first.pt", Checkpoint(step));
    SavePart(a, "a", step, {});
    SavePart(b, "b", step, failure);
    Pass(5s);
  }
  Snapshot FlushedTree() {
    FlushNow();
    return SnapshotOf(*disk_);
  }

 private:
  void FailIn(const std::string& path, int step, Failure failure) {
    if (failure == Failure::kDeath) {
      DieWriting(path, std::string(100 * kKiB, 'x'));
    } else if (failure == Failure::kDaemon) {
      Begin(path, Fragment(step));
      Remount();
    } else if (failure == Failure::kFragment) {
      Save(path, Fragment(step));
    } else {
      Save(path, Checkpoint(step, 4 * kMiB));
      const std::string spill = Must(disk_->List(layout::kSpill)).at(0).name;
      Must(Must(disk_->Open(JoinPath(layout::kSpill, spill), OpenMode::kReadWrite))->Resize(1));
      EXPECT_FALSE(mount_->Read(path));
    }
  }

  void SavePart(Way way, const std::string& name, int step, std::optional<Failure> failure) {
    const std::string numbered = name + "-step-" + std::to_string(step);
    const std::string earlier = name + "-step-" + std::to_string(step - 1);
    const std::map<Way, std::string> unnumbered = {{Way::kNested, numbered + "/inner"},
                                                   {Way::kNamed, name + std::to_string(step)},
                                                   {Way::kMadeAgain, name},
                                                   {Way::kRenamed, name + ".new"},
                                                   {Way::kSwapped, name + ".new"}};
    const std::string folder = unnumbered.contains(way) ? unnumbered.at(way) : numbered;
    const std::string prefix = way == Way::kInPlace ? name + '.' : folder + '/';
    const auto remove_if = [&](Way its_way, const std::string& set) {
      if (way == its_way && step > 0) RemoveSet(set);
    };

    remove_if(Way::kRemovingFirst, earlier);
    remove_if(Way::kMadeAgain, name);
    if (way == Way::kNested) Must(mount_->MakeFolder(numbered));
    if (way != Way::kInPlace) Must(mount_->MakeFolder(folder));
    Save(prefix + "model.pt", Checkpoint(step));
    if (failure) FailIn(prefix + "optimizer.pt", step, *failure);
    if (failure == Failure::kDeath || failure == Failure::kDaemon) return;
    if (!failure) Save(prefix + "optimizer.pt", Checkpoint(step));
    remove_if(Way::kNumbered, earlier);
    remove_if(Way::kSwapped, name);
    if (way == Way::kRenamed) Must(mount_->Rename(folder, numbered));
    if (way == Way::kSwapped) Must(mount_->Rename(folder, name));
  }
};

TEST_P(FailedFoldersEachWay, TheDiskStaysAsTheSaveBeforeLeftIt) {
  const auto [a, b, failure] = GetParam();
  SaveAll(a, b, 0);
  const Snapshot before = FlushedTree();
  SaveAll(a, b, 1, failure);
  EXPECT_EQ(FlushedTree(), before);
  Remount();
  EXPECT_EQ(FlushedTree(), before);
  if (failure == Failure::kLostSpill) return;  // That save was sealed, and has not failed.
  Must(engine().history().Restore("", 0, [](auto&&...) {}));
  EXPECT_EQ(mount_->TakeSnapshot(), before);
}

auto AllWays() {
  return testing::Values(Way::kInPlace, Way::kNumbered, Way::kRemovingFirst, Way::kNested,
                         Way::kNamed, Way::kMadeAgain, Way::kRenamed, Way::kSwapped);
}

INSTANTIATE_TEST_SUITE_P(Anywhere, FailedFoldersEachWay,
                         testing::Combine(AllWays(), AllWays(),
                                          testing::Values(Failure::kDeath, Failure::kDaemon,
                                                          Failure::kLostSpill)));
// A fragment fails its save only where it would displace a file.
INSTANTIATE_TEST_SUITE_P(OverAFile, FailedFoldersEachWay,
                         testing::Combine(AllWays(),
                                          testing::Values(Way::kInPlace, Way::kMadeAgain),
                                          testing::Values(Failure::kFragment)));

}  // namespace
}  // namespace tierfs

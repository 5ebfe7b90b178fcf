// What fits on the bare disk fits here, and a full disk costs no job its last checkpoint.
#include "tests/tiering/engine/job_fixture.h"

namespace tierfs {
namespace {

class FullDisk : public JobTest {
 protected:
  void SetUp() override {
    Remount();
    disk_->SetCapacity(10 * kMiB);
  }
  static std::string Large(int step, size_t mebibytes = 6) {
    return Checkpoint(step, mebibytes * kMiB);
  }
};

TEST_F(FullDisk, DeletingFreesIt) {
  SaveAndFlush("dataset.tar", Large(0));
  Save("model.pt", Large(1));
  EXPECT_TRUE(IsDiskFull(mount_->FlushNow()));
  Must(mount_->Unlink("dataset.tar"));
  Pass(5s);
  EXPECT_FALSE(disk_->GetStat("dataset.tar"));
  Pass(10s);
  EXPECT_TRUE(OnDisk("model.pt") == Large(1));
  EXPECT_EQ(status().errors, Strings{});
}

TEST_F(FullDisk, AFileThatIsTruncatedOrRemovedFirstMakesWayForItsSuccessor) {
  SaveAndFlush("step-1.pt", Large(1));
  SaveAndFlush("step-1.pt", Large(2));
  EXPECT_TRUE(OnDiskAt("step-") == Strings{Large(2)});
  Must(mount_->Unlink("step-1.pt"));
  SaveAndFlush("step-2.pt", Large(3));
  EXPECT_TRUE(OnDiskAt("step-") == Strings{Large(3)});
}

TEST_F(FullDisk, AStandInMakesWayOnlyWhereTheProgramWouldHaveTruncated) {
  const auto stand_in = [&](int step, bool in_place) {
    const std::string bytes = Large(step);
    const uint32_t announcement = Must(mount_->saver().Announce("", "model.pt", in_place));
    const Reservation slot = Must(mount_->saver().Reserve(bytes.size(), 0, "", announcement));
    Must(WriteAt(slot.file.get(), 0, bytes));
    Must(mount_->Commit(slot.number, "model.pt", bytes));
  };
  SaveAndFlush("model.pt", Large(1));
  stand_in(2, true);
  FlushNow();
  EXPECT_TRUE(OnDisk("model.pt") == Large(2));
  stand_in(3, false);
  EXPECT_TRUE(IsDiskFull(mount_->FlushNow()));
  EXPECT_TRUE(OnDisk("model.pt") == Large(2));
}

TEST_F(FullDisk, TheLastCheckpointStaysThoughItsFolderIsNotRemoved) {
  Must(mount_->MakeFolder("step-1"));
  SaveAndFlush("step-1/model.pt", Large(1));
  Must(mount_->MakeFolder("step-2"));
  Save("step-2/model.pt", Large(2));
  Must(mount_->Unlink("step-1/model.pt"));
  EXPECT_TRUE(IsDiskFull(mount_->FlushNow()));
  EXPECT_TRUE(OnDisk("step-1/model.pt") == Large(1));
}

TEST_F(FullDisk, TheLastCheckpointStaysIfItWasRemovedOrReplacedAfterwards) {
  for (const bool renames : {false, true}) {
    SaveAndFlush("step-1.pt", Large(1));
    Save("step-2.pt", Large(2));
    Must(renames ? mount_->Rename("step-2.pt", "step-1.pt") : mount_->Unlink("step-1.pt"));
    EXPECT_TRUE(IsDiskFull(mount_->FlushNow()));
    Pass(10min, 10s);
    EXPECT_TRUE(OnDisk("step-1.pt") == Large(1));
    FlushNow(true);
    EXPECT_TRUE(OnDiskAt("step-") == Strings{Large(2)});
    if (!renames) Must(mount_->Unlink("step-2.pt"));
  }
}

TEST_F(FullDisk, NothingIsGivenUpForASaveThatStillWouldNotFit) {
  SaveAndFlush("model.pt", Large(1));
  Save("model.pt", Large(2, 11));
  EXPECT_TRUE(IsDiskFull(mount_->FlushNow()));
  EXPECT_TRUE(OnDisk("model.pt") == Large(1));
}

TEST_F(FullDisk, NorWhereTheDiskRefusesBytesThatItSaysItHasRoomFor) {
  SaveAndFlush("model.pt", Large(1, 1));
  Save("model.pt", Large(2, 1));
  FailCalls("write", EDQUOT);
  EXPECT_TRUE(IsDiskFull(mount_->FlushNow()));
  EXPECT_TRUE(OnDisk("model.pt") == Large(1, 1));
}

TEST_F(FullDisk, OlderMembersOfASeriesGoFirst) {
  for (int step = 1; step <= 12; ++step) {
    Save("step-" + std::to_string(step) + ".pt", Large(step, 3));
    if (step > 2) Must(mount_->Unlink("step-" + std::to_string(step - 2) + ".pt"));
    if (step % 4 == 0) FlushNow();
  }
  EXPECT_EQ(SnapshotOf(*disk_), mount_->TakeSnapshot());
}

TEST_F(FullDisk, AJobThatDoesNotFitHoldsUpNoOther) {
  StartJobs({"a", "b"});
  Save("a/model.pt", Large(1, 11));
  for (int step = 1; step < 10; ++step) {
    SaveSet("b", step);
    Pass(10s);
    ASSERT_EQ(OnDiskAt("b/"), Set(step));
  }
  EXPECT_EQ(OnDiskAt("a/"), Set(0));
  EXPECT_TRUE(Mentions({StatusOfJob("a").waits}, "No space left"));
}

TEST_F(FullDisk, ASaveThatSpillsTakesTheRoomOfTheFileThatItHasTruncated) {
  settings_.ram = Settings::kSmallestRam;
  Remount();
  SaveAndFlush("model.pt", Large(1));
  SaveAndFlush("model.pt", Large(2));
  EXPECT_TRUE(IsDurable("model.pt", Large(2)));
}

TEST_F(FullDisk, ALogTakesTheRoomOfWhatWasJustDeleted) {
  Must(mount_->Append("train.log", "start\n"));
  SaveAndFlush("dataset.tar", Large(0));
  Must(mount_->Unlink("dataset.tar"));
  Must(mount_->Append("train.log", std::string(6 * kMiB, '.')));
  EXPECT_EQ(OnDisk("train.log").size(), 6 + 6 * kMiB);
}

}  // namespace
}  // namespace tierfs

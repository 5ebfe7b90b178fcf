// A save fails before the kernel has released one of its files, as when a forked worker has it.
#include <future>

#include "tests/tiering/engine/job_fixture.h"

namespace tierfs {
namespace {

using Unreleased = JobTest;

TEST_F(Unreleased, AFileThatAForkedWorkerStillHasFailsWithItsMark) {
  SaveSet("", 1);
  FlushNow();
  std::unique_ptr<Mark> mark = Must(engine().BeginMark(""));
  Handle* inherited = Begin("model.pt", Checkpoint(2));
  CloseWithoutRelease(inherited);
  mark.reset();
  CloseWithoutRelease(inherited);  // The worker exits.
  FlushNow();
  mount_->Release(inherited);
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model.pt"});
  EXPECT_EQ(OnDisk("model.pt"), Checkpoint(1));
  SaveSet("", 3);
  FlushNow();
  EXPECT_EQ(OnDisk("model.pt"), Checkpoint(3));
}

TEST_F(Unreleased, SoDoesOneThatWasSyncedButNoLogAndNoOpenFile) {
  SaveAndFlush("model.pt", Checkpoint(1));
  std::unique_ptr<Mark> mark = Must(engine().BeginMark(""));
  Handle* synced = Begin("model.pt", Checkpoint(2));
  Handle* open = Begin("state", "2");
  Handle* log = Begin("output", "step 2\n");
  Fsync(synced);
  for (Handle* closed : {synced, log}) CloseWithoutRelease(closed);
  mark.reset();
  for (Handle* closed : {synced, log}) mount_->Release(closed);
  Close(open);
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model.pt"});
  EXPECT_EQ(OnDisk("model.pt"), Checkpoint(1));
  EXPECT_EQ(OnDisk("output"), "step 2\n");
  EXPECT_EQ(OnDisk("state"), "2");
}

TEST_F(Unreleased, SuchAFileIsNotTakenForALogAfterTheGrace) {
  std::unique_ptr<Mark> mark = Must(engine().BeginMark(""));
  CloseWithoutRelease(Begin("weights", "half"));
  mark.reset();
  Pass(1min);
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"weights"});
  EXPECT_EQ(OnDisk("weights"), kAbsent);
}

TEST_F(Unreleased, AFileThatOnlySeemedClosedAtAFailureStillShowsItsWritersDeath) {
  std::unique_ptr<Mark> mark = Must(engine().BeginMark(""));
  const std::string array(kMiB, '\1');
  Handle* arrays = Begin("arrays", array);
  Must(CloseOne<Closing::kPerhaps>(arrays));  // As numpy does, after each array.
  mark.reset();
  FlushNow();
  Must(mount_->Write(arrays, array.size(), array));
  Must(CloseOne<Closing::kDied>(arrays));
  mount_->Release(arrays);
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"arrays"});
  EXPECT_TRUE(OnDisk("arrays") == kAbsent);
}

TEST_F(Unreleased, AFileThatIsWrittenOnDoesNotFreeWhatAFailedMarkHasRemoved) {
  SaveAndFlush("model.pt", Checkpoint(1));
  std::unique_ptr<Mark> mark = Must(engine().BeginMark(""));
  Handle* lasting = Begin("samples", "1");
  CloseWithoutRelease(lasting);  // As a shell does, between two commands.
  Must(mount_->Unlink("model.pt"));
  mark.reset();
  Must(mount_->Write(lasting, 1, "2"));
  Pass(1min);
  FlushNow();
  EXPECT_EQ(OnDisk("model.pt"), Checkpoint(1));
}

TEST_F(Unreleased, SuchAFileStaysFailedIfTheDaemonDiesBeforeItsRelease) {
  SaveAndFlush("model.pt", Checkpoint(1));
  std::unique_ptr<Mark> mark = Must(engine().BeginMark(""));
  CloseWithoutRelease(Begin("model.pt", Checkpoint(2)));
  mark.reset();
  Remount();
  FlushNow();
  EXPECT_EQ(OnDisk("model.pt"), Checkpoint(1));
}

TEST_F(Unreleased, SuchAFileDoesNotFailTheNextSave) {
  std::unique_ptr<Mark> mark = Must(engine().BeginMark(""));
  Handle* inherited = Begin("first.pt", Checkpoint(1));
  CloseWithoutRelease(inherited);
  mark.reset();
  Save("model.pt", Checkpoint(2));
  mount_->Release(inherited);
  Save("optimizer.pt", Checkpoint(2));
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"first.pt"});
  EXPECT_EQ(OnDisk("model.pt"), Checkpoint(2));
}

TEST_F(Unreleased, AFileThatIsWrittenOnAfterAFailedMarkHoldsNothingBack) {
  std::unique_ptr<Mark> mark = Must(engine().BeginMark(""));
  Handle* lasting = Begin("samples", "1");
  mark.reset();
  Must(mount_->Write(lasting, 1, "2"));
  Pass(30s);
  SaveSet("", 2);
  Pass(30s);
  EXPECT_EQ(OnDisk("model.pt"), Checkpoint(2));
  Close(lasting);
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{});
  EXPECT_EQ(OnDisk("samples"), "12");
}

TEST_F(Unreleased, AClosedFileFailsWithItsDeadWriterHoweverLateItsRelease) {
  SaveSet("", 1);
  FlushNow();
  Handle* inherited = Begin("model.pt", Checkpoint(2));
  CloseWithoutRelease(inherited);
  DieWriting("optimizer.pt");
  mount_->Release(inherited);
  EXPECT_EQ(PathsOf(FlushNow().held_back), (Strings{"model.pt", "optimizer.pt"}));
  EXPECT_EQ(OnDisk("model.pt"), Checkpoint(1));
}

TEST_F(Unreleased, SuchAFileStaysFailedWhenTheDeadWritersFragmentIsRemoved) {
  SaveSet("", 1);
  FlushNow();
  Handle* inherited = Begin("model.pt", Checkpoint(2));
  CloseWithoutRelease(inherited);
  DieWriting("optimizer.tmp", std::string(kMiB, '\1'));
  Must(mount_->Unlink("optimizer.tmp"));
  mount_->Release(inherited);
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model.pt"});
  EXPECT_TRUE(OnDisk("model.pt") == Checkpoint(1));
}

TEST_F(Unreleased, SuchAFileStaysFailedWhenASmallerOneBesideItIsSavedAgain) {
  SaveSet("", 1);
  FlushNow();
  Save("config.bin", "\2");
  Handle* inherited = Begin("model.pt", Checkpoint(2));
  CloseWithoutRelease(inherited);
  DieWriting("optimizer.tmp", std::string(kMiB, '\1'));
  Must(mount_->Unlink("optimizer.tmp"));
  mount_->Release(inherited);
  Save("config.bin", "\3");
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model.pt"});
  EXPECT_TRUE(OnDisk("model.pt") == Checkpoint(1));
}

TEST_F(Unreleased, AFileThatHasLeftAFailedSaveDoesNotStandForIt) {
  SaveSet("", 1);
  FlushNow();
  Save("samples.bin", "\1");
  Handle* inherited = Begin("model.pt", Checkpoint(2));
  CloseWithoutRelease(inherited);
  Handle* lasting = Begin("samples.bin", std::string(kMiB, '\2'));
  DieWriting("optimizer.tmp", std::string(kMiB, '\1'));
  CloseWithoutRelease(lasting);
  Must(mount_->Unlink("optimizer.tmp"));
  mount_->Release(lasting);
  mount_->Release(inherited);
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model.pt"});
  EXPECT_TRUE(OnDisk("model.pt") == Checkpoint(1));
}

TEST_F(Unreleased, AFragmentThatIsRemovedBeforeItsReleaseFailsItsSaveAndNoLaterOne) {
  SaveSet("", 1);
  FlushNow();
  Save("model.pt", Checkpoint(2));
  Handle* inherited = DieWithoutRelease("optimizer.tmp", std::string(kMiB, '\1'));
  Must(mount_->Unlink("optimizer.tmp"));
  Save("later.pt", Checkpoint(3));
  mount_->Release(inherited);
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model.pt"});
  EXPECT_TRUE(OnDisk("model.pt") == Checkpoint(1));
  EXPECT_TRUE(OnDisk("later.pt") == Checkpoint(3));
}

TEST_F(Unreleased, RemovingAFragmentThatHasOutlastedASavepointFailsNoLaterSave) {
  Handle* inherited = DieWithoutRelease("optimizer.tmp", std::string(kMiB, '\1'));
  Pass(1h);
  Save("model.pt", Checkpoint(2));
  Must(mount_->Unlink("optimizer.tmp"));
  mount_->Release(inherited);
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{});
  EXPECT_TRUE(OnDisk("model.pt") == Checkpoint(2));
}

TEST_F(Unreleased, RemovingAFailedRewriteBeforeItsReleaseLeavesTheWholeFileOnDisk) {
  SaveAndFlush("model.pt", Checkpoint(1));
  Handle* inherited = DieWithoutRelease("model.pt", "half");
  Must(mount_->Unlink("model.pt"));
  mount_->Release(inherited);
  FlushNow();
  EXPECT_TRUE(OnDisk("model.pt") == Checkpoint(1));
}

TEST_F(Unreleased, AnEarlierHandleThatAwaitsItsReleaseDoesNotHideADeath) {
  SaveAndFlush("model", "whole");
  Handle* earlier = Must(mount_->OpenFile("model", kSaveFlags));
  CloseWithoutRelease(earlier);
  DieWriting("model");
  mount_->Release(earlier);
  FlushNow();
  EXPECT_EQ(OnDisk("model"), "whole");
}

TEST_F(Unreleased, AFileWhoseReleaseIsBeingServedFailsWithItsMark) {
  settings_.ram = 4 * kMiB;  // It spills, so its check reads the disk.
  Remount();
  SaveAndFlush("model.pt", Checkpoint(1));
  std::unique_ptr<Mark> mark = Must(engine().BeginMark(""));
  Handle* save = Begin("model.pt", Checkpoint(2, 5 * kMiB));
  CloseWithoutRelease(save);
  std::future<void> failing;
  disk_->SetHook([&](std::string_view call, const std::string& /*path*/) {
    if (call != "read" || failing.valid()) return 0;
    failing = std::async(std::launch::async, [&] { mark.reset(); });
    failing.wait_for(300ms);  // It should wait for the check.
    return 0;
  });
  mount_->Release(save);
  ASSERT_TRUE(failing.valid());
  failing.get();
  disk_->SetHook({});
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model.pt"});
  EXPECT_EQ(OnDisk("model.pt"), Checkpoint(1));
}

}  // namespace
}  // namespace tierfs

// Files that stay open across a flush, or whose release comes late.
#include "tests/tiering/engine/fixture.h"

namespace tierfs {
namespace {

using Logs = EngineTest;

TEST_F(Logs, AnOverdueSaveIsPutOnDiskAsItStandsAndEditedThere) {
  Handle* log = Begin("progress", "one\n");
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"progress"});
  EXPECT_EQ(OnDisk("progress"), kAbsent);
  Pass(2min);
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{});
  EXPECT_TRUE(IsDurable("progress", "one\n"));
  Must(mount_->Write(log, 4, "two\n"));
  EXPECT_EQ(OnDisk("progress"), "one\ntwo\n");
  EXPECT_EQ(status().flushed_bytes, 8U);
}

TEST_F(Logs, ThePredecessorIsKeptUntilTheLogClosesWhateverKeepSays) {
  settings_.keep = 0;
  Remount();
  SaveAndFlush("train.log", "first run\n");
  Handle* log = Begin("train.log", "second run\n");
  Pass(2min);
  SaveAndFlush("model", "one");
  SaveAndFlush("model", "two");
  EXPECT_EQ(OnDisk("train.log"), "second run\n");
  EXPECT_EQ(OnDiskAt(layout::kKept), Strings{"first run\n"});
  Close(log);
  FlushNow();
  EXPECT_EQ(OnDiskAt(layout::kKept), Strings{});
}

TEST_F(Logs, AnOverdueSaveOverACompleteCheckpointWaitsForItsClose) {
  SaveAndFlush("model.h5", samples::Hdf5());
  Begin("model.h5", samples::Hdf5().substr(0, 40));
  Pass(1h, 10s);
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"model.h5"});
  EXPECT_EQ(OnDisk("model.h5"), samples::Hdf5());
}

TEST_F(Logs, AppendsDuringAFlushAreHandedOverAndNothingIsWrittenTwice) {
  std::string expected(100 * kKiB, 'a');
  Must(mount_->Append("train.log", expected));
  bool appended = false;
  disk_->SetHook([&](std::string_view call, const std::string&) {
    if (call == "write" && !std::exchange(appended, true))
      Must(mount_->Append("train.log", "during\n"));
    return 0;
  });
  FlushNow();
  disk_->SetHook({});
  EXPECT_EQ(status().dirty_bytes, 0U);
  Must(mount_->Append("train.log", "after\n"));
  expected += "during\nafter\n";
  EXPECT_TRUE(OnDisk("train.log") == expected);
  FlushNow();
  EXPECT_TRUE(IsDurable("train.log", expected));
  EXPECT_EQ(status().flushed_bytes, expected.size());
}

TEST_F(Logs, CompressingALogNeverLosesBothCopies) {
  SaveAndFlush("train.log", "lines\n");
  Save("train.log.gz", "packed");
  Must(mount_->Unlink("train.log"));
  EXPECT_TRUE(IsDurable("train.log", "lines\n"));
  FlushNow();
  EXPECT_TRUE(IsDurable("train.log.gz", "packed"));
  EXPECT_TRUE(IsDurable("train.log", kAbsent));
}

using LateRelease = EngineTest;

TEST_F(LateRelease, AClosedCheckpointIsFlushedOnTheWordOfItsFormatCheck) {
  CloseWithoutRelease(Begin("model", Checkpoint(1)));
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{});
  EXPECT_TRUE(IsDurable("model", Checkpoint(1)));
}

TEST_F(LateRelease, ClosingADuplicateInMidSavePublishesNothing) {
  SaveAndFlush("model", "one");
  Handle* save = Begin("model", "tw");
  CloseWithoutRelease(save);
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"model"});
  EXPECT_EQ(OnDisk("model"), "one");
  Must(mount_->Write(save, 2, "o"));
  Close(save);
  FlushNow();
  EXPECT_EQ(OnDisk("model"), "two");
}

TEST_F(LateRelease, ArrivingDuringTheNextSaveFinishesOnlyTheEarlierOne) {
  Handle* first = Begin("model", "one");
  CloseWithoutRelease(first);
  Begin("model", "tw");
  mount_->Release(first);
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"model"});
  EXPECT_EQ(OnDisk("model"), "one");
}

TEST_F(LateRelease, OneThatNeverComesLosesNothingAtUnmount) {
  SaveAndFlush("model", "one");
  CloseWithoutRelease(Begin("model", "two"));
  EXPECT_EQ(PathsOf(Must(engine().End(true)).held_back), Strings{});
  EXPECT_TRUE(IsDurable("model", "two"));
}

}  // namespace
}  // namespace tierfs

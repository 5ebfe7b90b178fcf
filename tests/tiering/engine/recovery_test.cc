// What the next mount makes of what a killed daemon or a power cut left.
#include <fstream>

#include "tests/tiering/engine/fixture.h"
#include "tiering/base/frames.h"

namespace tierfs {
namespace {

using Killed = EngineTest;

TEST_F(Killed, EveryFinishedChangeComesBackAndIsFlushedSoon) {
  Must(mount_->MakeFolder("old"));
  Save("old/model", Checkpoint(1));
  SaveAndFlush("doomed", "x");
  Save("old/model", Checkpoint(2, 2 * kMiB));
  Must(mount_->Rename("old", "new"));
  Must(mount_->Unlink("doomed"));
  Must(mount_->Link("new/model", "best"));
  Must(mount_->Make("latest", S_IFLNK | 0777, "new"));
  Must(mount_->SetAttributes("best", {.mode = 0600, .mtime = 5'000'000'000}));
  Must(mount_->SetXattr("best", "user.loss", "0.1"));
  Must(mount_->Append("train.log", "one\n"));
  Must(mount_->Append("train.log", "two\n"));
  const Snapshot before = mount_->TakeSnapshot();
  for (int kill = 0; kill < 2; ++kill) {
    Remount();
    EXPECT_EQ(mount_->TakeSnapshot(), before);
    EXPECT_EQ(status().errors, Strings{});
  }
  Pass(kQuiet);
  EXPECT_EQ(SnapshotOf(*disk_), before);
  EXPECT_EQ(Must(disk_->GetStat("best")).st_mtim.tv_sec, 5);
}

TEST_F(Killed, ASaveThatWasClosedButNotReleasedComesBack) {
  Save("model", "one");
  CloseWithoutRelease(Begin("model", "two"));
  Remount();
  EXPECT_EQ(InMount("model"), "two");
}

TEST_F(Killed, ASaveThatWasFsyncedComesBack) {
  Fsync(Begin("model", Checkpoint(1)));
  Remount();
  EXPECT_EQ(InMount("model"), Checkpoint(1));
}

TEST_F(Killed, ACandidateIsWithdrawnByALaterWrite) {
  Save("model", "one");
  Handle* save = Begin("model", "t");
  CloseWithoutRelease(save);
  Must(mount_->Write(save, 1, "w"));
  Remount();
  EXPECT_EQ(InMount("model"), "one");
}

TEST_F(Killed, AnEmptyCandidateFromAShellsRedirectionDisplacesNothing) {
  Save("notes", "one");
  CloseWithoutRelease(Begin("notes", ""));
  Remount();
  EXPECT_EQ(InMount("notes"), "one");
}

TEST_F(Killed, FragmentsAreStillHeldBackAndTheSaveBeforeThemIsFlushed) {
  Save("candidate", Checkpoint(1));
  SaveAndFlush("released", Checkpoint(1));
  Save("candidate", Checkpoint(2));
  Save("released", Checkpoint(2));
  CloseWithoutRelease(Begin("candidate", Fragment(3)));
  Save("released", Fragment(3));
  Remount();
  EXPECT_EQ(PathsOf(FlushNow().held_back), (Strings{"candidate", "released"}));
  EXPECT_EQ(OnDisk("candidate"), Checkpoint(2));
  EXPECT_EQ(OnDisk("released"), Checkpoint(2));
}

TEST_F(Killed, AnOpenSaveGivesWayToTheLastFinishedOne) {
  Save("flushed", Checkpoint(1));
  SaveAndFlush("recreated", Checkpoint(2));
  Save("in-ram", Checkpoint(3));
  Must(mount_->Unlink("recreated"));
  for (const char* name : {"flushed", "recreated", "in-ram"}) Begin(name, Fragment(4));
  Remount();
  EXPECT_EQ(InMount("flushed"), Checkpoint(1));
  EXPECT_EQ(InMount("recreated"), Checkpoint(2));
  EXPECT_EQ(InMount("in-ram"), Checkpoint(3));
}

TEST_F(Killed, ANewFileThatWasStillOpenIsReportedLost) {
  Begin("model", Fragment(1));
  Remount();
  EXPECT_EQ(InMount("model"), kAbsent);
  EXPECT_TRUE(Mentions(status().warnings, "model was still being written"));
}

TEST_F(Killed, AFinishedSpillComesBackAndAnUnfinishedOneIsDeleted) {
  settings_.ram = Settings::kSmallestRam;
  Remount();
  Save("finished", Checkpoint(1, 4 * kMiB));
  Begin("open", Checkpoint(2, 4 * kMiB));
  ASSERT_EQ(OnDiskAt(layout::kSpill).size(), 2U);
  Remount();
  EXPECT_TRUE(InMount("finished") == Checkpoint(1, 4 * kMiB));
  EXPECT_EQ(OnDiskAt(layout::kSpill).size(), 1U);
}

TEST_F(Killed, ASmallerRamLimitLosesNothing) {
  Save("model", Checkpoint(1, 6 * kMiB));
  settings_.ram = Settings::kSmallestRam;
  Remount();
  FlushNow();
  EXPECT_TRUE(OnDisk("model") == Checkpoint(1, 6 * kMiB));
}

TEST_F(Killed, NewerWorkInTheBareDirectoryIsNeitherReplacedNorRemoved) {
  Save("saved", "one");
  SaveAndFlush("removed", "one");
  Save("saved", "ours");
  Save("created", "ours");
  Must(mount_->Unlink("removed"));
  Kill();
  const Strings names = {"saved", "created", "removed"};
  for (const std::string& name : names) WriteBare(name, "newer");
  Remount();
  FlushNow();
  for (const std::string& name : names) {
    EXPECT_EQ(OnDisk(name), "newer");
    EXPECT_EQ(InMount(name), "newer");
    EXPECT_TRUE(Mentions(status().errors, name + " has changed"));
  }
  EXPECT_EQ(OnDiskAt("saved.tierfs-conflict-"), Strings{"ours"});
  EXPECT_EQ(OnDiskAt("created.tierfs-conflict-"), Strings{"ours"});
}

TEST_F(Killed, ARemovedFolderStaysWholeIfThereIsNewWorkInIt) {
  Must(mount_->MakeFolder("run"));
  SaveAndFlush("run/model", "old");
  Must(mount_->Unlink("run/model"));
  Must(mount_->RemoveFolder("run"));
  Kill();
  WriteBare("run/notes", "new");
  Remount();
  FlushNow();
  EXPECT_EQ(OnDiskAt("run/"), (Strings{"new", "old"}));
}

TEST_F(Killed, AReadOnlyMountLeavesTheRecoveryToTheNextAndSaysSo) {
  Save("model", "one");
  const uint64_t changes = disk_->changes();
  settings_.read_only = true;
  Remount();
  EXPECT_TRUE(Mentions(status().errors, "interrupted"));
  EXPECT_TRUE(FailedWith(mount_->Save("other", "x"), EROFS));
  EXPECT_EQ(disk_->changes(), changes);
  settings_.read_only = false;
  Remount();
  EXPECT_EQ(InMount("model"), "one");
}

TEST_F(Killed, ARamTierInUseIsNotTakenOver) {
  Save("model", "one");
  EXPECT_FALSE(TestMount::Open(*disk_, clock_, ram_.path(), settings_));
  Remount();
  EXPECT_EQ(InMount("model"), "one");
}

class Records : public EngineTest {
 protected:
  std::string JournalPath() const { return JoinPath(ram_path_, Journal::kFileName); }
  std::string ReadJournal() const { return Must(ReadWholeFile(AT_FDCWD, JournalPath())); }
  void WriteJournal(const std::string& bytes) const {
    std::ofstream(JournalPath(), std::ios::binary) << bytes;
  }

  // Leaves a flush of two files that has renamed the first into place.
  void InterruptFlush() {
    Save("a", "old a");
    SaveAndFlush("b", "old b");
    Save("a", "new a");
    Save("b", "new b");
    disk_->SetHook([](std::string_view call, const std::string& path) {
      return call == "rename" && path == "b" ? EIO : 0;
    });
    ASSERT_FALSE(mount_->FlushNow());
    disk_->SetHook({});
    ASSERT_EQ(OnDisk("a"), "new a");
    LoseRamTier();
  }

  void ExpectRefusalAsTooNew() {
    const Snapshot before = SnapshotOf(*disk_);
    const Status mounted = TryRemount();
    ASSERT_FALSE(mounted);
    EXPECT_TRUE(Mentions({mounted.error().Message()}, "upgrade tierfs"));
    EXPECT_EQ(SnapshotOf(*disk_), before);
  }
};

std::string WithFlippedBit(std::string bytes, size_t at) {
  bytes.at(at) ^= 1;
  return bytes;
}

// Each stored file starts with a line that is its signature.
std::string WithNewerFormat(std::string bytes) {
  const std::string header = FileHeader({bytes.substr(0, bytes.find('\n') + 1), 1000, ""});
  return bytes.replace(0, header.size(), header);
}

TEST_F(Records, AJournalCutShortLosesOnlyItsLastChange) {
  Save("model", "one");
  Must(mount_->MakeFolder("last"));
  Kill();
  std::filesystem::resize_file(JournalPath(), ReadJournal().size() - 1);
  Remount();
  EXPECT_EQ(InMount("model"), "one");
  EXPECT_FALSE(mount_->GetStat("last"));
  EXPECT_EQ(status().errors, Strings{});
}

TEST_F(Records, ADamagedJournalIsReportedAndWhatIsReadableIsRescued) {
  SaveAndFlush("model", "one");
  Must(mount_->MakeFolder("damaged"));
  Save("model", "two");
  Kill();
  WriteJournal(WithFlippedBit(ReadJournal(), ReadJournal().find("damaged")));
  Remount();
  EXPECT_TRUE(Mentions(status().errors, "journal is damaged"));
  EXPECT_EQ(InMount("model"), "one");
  EXPECT_EQ(OnDiskAt(layout::kRescued), Strings{"two"});
}

TEST_F(Records, AJournalWhoseSlotsAreGoneDisplacesNothing) {
  SaveAndFlush("model", "one");
  Save("model", "two");
  Kill();
  std::filesystem::resize_file(JoinPath(ram_path_, SlotPool::kFileName), 0);
  Remount();
  EXPECT_TRUE(Mentions(status().errors, "damaged"));
  FlushNow();
  EXPECT_EQ(OnDisk("model"), "one");
}

TEST_F(Records, ANewerJournalIsRefusedAndLeftForTheVersionThatReadsIt) {
  Save("model", "one");
  Kill();
  const std::string journal = ReadJournal();
  WriteJournal(WithNewerFormat(journal));
  ExpectRefusalAsTooNew();
  EXPECT_EQ(ReadJournal(), WithNewerFormat(journal));
  WriteJournal(journal);
  Remount();
  EXPECT_EQ(InMount("model"), "one");
}

TEST_F(Records, ADaemonWithLessRamLeavesAllThatItRecoveredToTheNext) {
  const std::string bytes = Checkpoint(1, 2 * Settings::kSmallestRam);
  Save("model.pt", bytes);
  settings_.ram = Settings::kSmallestRam;
  Remount();
  Remount();
  EXPECT_EQ(status().errors, Strings{});
  FlushNow();
  EXPECT_TRUE(OnDisk("model.pt") == bytes);
  Pass(1s);
  EXPECT_LE(status().ram_bytes, settings_.ram);
}

TEST_F(Records, AJournalOfVersionTwoIsRead) {
  Save("finished", "one");
  SaveAndFlush("closed", "old");
  Save("finished", "two");
  CloseWithoutRelease(Begin("closed", "new"));
  Kill();
  const std::string header = FileHeader({records::kJournalFormat.signature, 2, ""});
  WriteJournal(ReadJournal().replace(0, header.size(), header));
  Remount();
  EXPECT_EQ(InMount("finished"), "two");
  EXPECT_EQ(InMount("closed"), "new");
}

TEST_F(Records, AnInterruptedFlushIsFinishedWithoutTheRamTier) {
  InterruptFlush();
  Remount();
  EXPECT_TRUE(IsDurable("a", "new a"));
  EXPECT_TRUE(IsDurable("b", "new b"));
  EXPECT_TRUE(IsDurable(layout::kIntent, kAbsent));
  EXPECT_EQ(status().errors, Strings{});
}

TEST_F(Records, AnInterruptedFlushYieldsToNewerWork) {
  InterruptFlush();
  WriteBare("b", "newer");
  Remount();
  EXPECT_EQ(OnDisk("b"), "newer");
  EXPECT_EQ(OnDiskAt("b.tierfs-conflict-"), Strings{"new b"});
  EXPECT_TRUE(Mentions(status().errors, "b has changed"));
}

TEST_F(Records, ADamagedIntentIsReportedAndItsFilesAreRescued) {
  InterruptFlush();
  const std::string intent = OnDisk(layout::kIntent);
  WriteBare(layout::kIntent, WithFlippedBit(intent, intent.size() / 2));
  Remount();
  EXPECT_TRUE(Mentions(status().errors, "interrupted flush is damaged"));
  EXPECT_EQ(OnDisk("b"), "old b");
  EXPECT_EQ(OnDiskAt(layout::kRescued), Strings{"new b"});
}

TEST_F(Records, ANewerIntentIsRefusedAndItsFilesStay) {
  InterruptFlush();
  WriteBare(layout::kIntent, WithNewerFormat(OnDisk(layout::kIntent)));
  ExpectRefusalAsTooNew();
  EXPECT_EQ(OnDiskAt(layout::kStage), Strings{"new b"});
}

TEST_F(Records, ADamagedMarkerIsReportedOnceAndWrittenAnew) {
  SaveAndFlush("model", "one");
  Kill();
  WriteBare(layout::kFormat, "garbage");
  Remount();
  EXPECT_TRUE(Mentions(status().errors, ".tierfs/format was damaged"));
  EXPECT_EQ(InMount("model"), "one");
  Save("model", "two");
  Remount();
  EXPECT_EQ(status().errors, Strings{});
  EXPECT_EQ(InMount("model"), "two");
}

TEST_F(Records, SavesInARamTierThatADamagedMarkerNamedAreRecoveredOrPointedTo) {
  Save("model", "one");
  Kill();
  const std::string marker = OnDisk(layout::kFormat);
  WriteBare(layout::kFormat, WithFlippedBit(marker, marker.size() - 1));
  Remount();
  if (InMount("model") != "one") {
    EXPECT_TRUE(Mentions(status().errors, ram_.path()));
  }
}

TEST_F(Records, ANewerMarkerIsRefusedBeforeAnythingIsWritten) {
  Kill();
  WriteBare(layout::kFormat, WithNewerFormat(OnDisk(layout::kFormat)));
  const uint64_t changes = disk_->changes();
  ExpectRefusalAsTooNew();
  EXPECT_EQ(disk_->changes(), changes);
}

}  // namespace
}  // namespace tierfs

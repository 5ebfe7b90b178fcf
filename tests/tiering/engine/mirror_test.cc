// What the mirror keeps when files are busy or unreadable, or the main disk fails.
#include "tests/tiering/engine/tier_fixture.h"

namespace tierfs {
namespace {

class Mirrored : public TierTest {
 protected:
  Mirrored() {
    settings_.mirror = SimMachine::kMirror;
    settings_.cold = SimMachine::kCold;
    settings_.rules = {MakeRule("*.cold", {.tier = Tier::kCold})};
  }
  void FlushMainOnly() { Must(engine().flusher().FlushNow(false)); }
  void KillMainDisk() {
    disk_->SetHook([](std::string_view, const std::string&) { return EIO; });
  }
  Strings AsideOnMirror() {
    Strings contents;
    for (const char* top : {".tierfs/kept", ".tierfs/rescued"}) {
      Must(Walk(*machine_.mirror, top, [&](const std::string& path, const DirEntry& entry) {
        if (S_ISREG(entry.type)) contents.push_back(OnMirror(path));
        return true;
      }));
    }
    return contents;
  }
  // Its copy cannot be read until the cold disk is back, and no flush tells of it.
  void RemountWithAnUnreadableFile() {
    Save("a.cold", "cold");
    FlushMainOnly();
    machine_.cold_present = false;
    Remount();
  }

  const std::string database_ = "SQLite format 3, ";
};

TEST_F(Mirrored, ABusyDatabaseThatIsRenamedKeepsItsCopy) {
  SaveAndFlush("a.db", database_);
  Must(mount_->Rename("a.db", "b.db"));
  FlushMainOnly();
  machine_.mirror->SetHook([&](std::string_view call, const std::string& path) {
    if (call == "open" && path.starts_with(".tierfs/stage/file"))
      Must(mount_->Append("b.db", "row"));
    return 0;
  });
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"b.db"});
  EXPECT_EQ(OnMirror("a.db"), database_);
  machine_.mirror->SetHook({});
  FlushNow();
  EXPECT_EQ(SnapshotOf(*machine_.mirror), SnapshotOf(*disk_));
}

TEST_F(Mirrored, AnUnreadableFileHoldsBackItsSet) {
  Save("a.cold", "1");
  SaveAndFlush("b", "1");
  Save("a.cold", "2");
  Save("b", "2");
  FlushMainOnly();
  machine_.cold_present = false;
  EXPECT_TRUE(FlushNow().mirror_failure);
  EXPECT_EQ(OnMirror("b"), "1");
  EXPECT_TRUE(FlushNow(true).mirror_failure);
  EXPECT_EQ(OnMirror("b"), "2");
  machine_.cold_present = true;
  EXPECT_FALSE(FlushNow().mirror_failure);
  EXPECT_EQ(OnMirror("a.cold"), "2");
}

TEST_F(Mirrored, WhatVanishedIsRescuedAlsoAfterItsRemovalWasHeld) {
  SaveAndFlush("data", "most of the workspace");
  Must(disk_->Unlink("data"));
  RemountWithAnUnreadableFile();
  FlushNow();
  EXPECT_EQ(OnMirror("data"), "most of the workspace");
  machine_.cold_present = true;
  FlushNow();
  EXPECT_EQ(AsideOnMirror(), Strings{"most of the workspace"});
}

TEST_F(Mirrored, WhatWasTruncatedOutsideTheMountIsKept) {
  SaveAndFlush("model", "weights");
  Must(engine().End(true));
  WriteBare("model", "");
  Remount();
  FlushNow();
  EXPECT_EQ(AsideOnMirror(), Strings{"weights"});
}

TEST_F(Mirrored, ASideFileGoesWithItsDatabaseEvenWhileRemovalsAreHeld) {
  Save("a.db", database_);
  SaveAndFlush("a.db-wal", "frames");
  Must(mount_->Append("a.db", "frames"));
  Must(mount_->Unlink("a.db-wal"));
  RemountWithAnUnreadableFile();
  FlushNow();
  EXPECT_EQ(OnMirror("a.db"), database_ + "frames");
  EXPECT_EQ(OnMirror("a.db-wal"), kAbsent);
}

TEST_F(Mirrored, AHalfWrittenFileDoesNotReplaceACompleteCopy) {
  SetRules({MakeRule("*.zip", {.tier = Tier::kDisk})});
  SaveAndFlush("a.zip", Checkpoint(1));
  Handle* handle = Begin("a.zip", Fragment(2));
  FlushNow();
  EXPECT_EQ(OnMirror("a.zip"), Checkpoint(1));
  Must(mount_->Write(handle, 0, Checkpoint(2)));
  Close(handle);
  FlushNow();
  EXPECT_EQ(OnMirror("a.zip"), Checkpoint(2));
}

TEST_F(Mirrored, ARotatedCheckpointIsNotCopiedAgain) {
  SaveAndFlush("last", std::string(1000, '1'));
  Must(mount_->Rename("last", "previous"));
  Save("last", std::string(1000, '2'));
  EXPECT_EQ(FlushNow().mirrored_bytes, 1000);
}

TEST_F(Mirrored, SavesPastADeadDiskKeepWhatTheyFirstReplace) {
  SaveAndFlush("model", "first");
  KillMainDisk();
  for (const char* bytes : {"second", "third"}) {
    Save("model", bytes);
    const FlushReport report = FlushNow();
    EXPECT_TRUE(Mentions({report.main_failure.value_or("")}, "has the finished saves"));
    EXPECT_FALSE(Mentions({report.main_failure.value_or("")}, "lacks"));
    EXPECT_EQ(OnMirror("model"), bytes);
  }
  EXPECT_EQ(AsideOnMirror(), Strings{"first"});
}

TEST_F(Mirrored, AFlushThatItMissedBeforeTheDiskDiedIsReported) {
  SaveAndFlush("a", "1");
  Save("a", "2");
  FlushMainOnly();
  KillMainDisk();
  Save("b", "3");
  EXPECT_TRUE(Mentions({FlushNow().main_failure.value_or("")}, "lacks what was flushed"));
  EXPECT_TRUE(Mentions(status().errors, "lacks what was flushed"));
}

TEST_F(Mirrored, AnOpenLogReachesItPastADeadDisk) {
  SaveAndFlush("model", "first");
  KillMainDisk();
  Save("model", "second");
  FlushNow();
  Begin("train.log", "lines");
  clock_.Advance(5min);
  FlushNow();
  EXPECT_EQ(OnMirror("train.log"), "lines");
}

TEST_F(Mirrored, OnceMountedItKeepsOnlyWhatTheFirstRoundReplaces) {
  SaveAndFlush("model", "first");
  Must(Must(TestMount::Open(*machine_.mirror, clock_, ram_.path(), {.ram = settings_.ram}))
           ->engine()
           .End(true));
  RemountWithAnUnreadableFile();
  for (const char* bytes : {"second", "third", "fourth"}) SaveAndFlush("model", bytes);
  EXPECT_EQ(AsideOnMirror(), Strings{"first"});
}

TEST_F(Mirrored, ASaveThatSpilledToTheColdDiskReachesItPastADeadDisk) {
  settings_.ram = Settings::kSmallestRam;
  Remount();
  SaveAndFlush("a.cold", "first");
  const std::string bytes(6 * kMiB, 'x');
  Save("a.cold", bytes);
  KillMainDisk();
  EXPECT_TRUE(FlushNow().main_failure);
  EXPECT_TRUE(OnMirror("a.cold") == bytes);
}

TEST_F(Mirrored, AnEditThatItMissedIsNotTakenOnTrust) {
  SaveAndFlush("a.cold", "first");
  Must(mount_->Append("a.cold", ", second"));
  FlushMainOnly();
  machine_.cold_present = false;
  Remount();
  EXPECT_TRUE(FlushNow().mirror_failure);
}

TEST_F(Mirrored, AnEditedColdFileIsRecognisedWhileOutOfReach) {
  SaveAndFlush("a.cold", "first");
  Must(mount_->Append("a.cold", ", second"));
  FlushNow();
  machine_.cold_present = false;
  Remount();
  Must(mount_->Rename("a.cold", "b.cold"));
  SaveAndFlush("a.cold", "another");
  EXPECT_EQ(OnMirror("b.cold"), "first, second");
}

TEST_F(Mirrored, AStaleRecordOfAnEmptyFileDoesNotEmptyItsCopy) {
  SaveAndFlush("a.cold", "");
  Must(mount_->Append("a.cold", "lines"));
  Remount();
  FlushNow();
  machine_.cold_present = false;
  Remount();
  FlushNow();
  EXPECT_EQ(OnMirror("a.cold"), "lines");
}

}  // namespace
}  // namespace tierfs

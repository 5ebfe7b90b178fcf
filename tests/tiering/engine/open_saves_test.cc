// An open save displaces nothing, and what was written to a log is not lost.
#include "tests/tiering/crash/seeds.h"
#include "tests/tiering/engine/fixture.h"
#include "tiering/tree/logs.h"

namespace tierfs {
namespace {

class OpenSaves : public EngineTest {
 protected:
  OpenSaves() { settings_.keep = 0; }

  void SetUp() override {
    Remount();
    SaveAndFlush("model", "whole");
  }
  void UseFsyncDisk() {
    settings_.fsync = FsyncMode::kDisk;
    Remount();
  }
  Handle* BeginAndCloseADuplicate(std::string_view bytes = "ha") {
    Handle* save = Begin("model", bytes);
    Must(CloseOne<Closing::kShared>(save));
    return save;
  }
};

TEST_F(OpenSaves, OneThatClosedADuplicateIsSetAsideByASignal) {
  Handle* save = BeginAndCloseADuplicate();
  engine().RefuseChanges();
  EXPECT_EQ(PathsOf(Must(engine().End(false)).held_back), Strings{"model"});
  EXPECT_TRUE(FailedWith(mount_->Close(save), EIO));
  EXPECT_EQ(OnDisk("model"), "whole");
  EXPECT_EQ(OnDiskAt(layout::kHeld), Strings{"ha"});
}

TEST_F(OpenSaves, OneThatClosedADuplicateIsSetAsideWhenTheConnectionIsCut) {
  BeginAndCloseADuplicate();
  Must(engine().End(true));
  EXPECT_EQ(OnDisk("model"), "whole");
}

TEST_F(OpenSaves, OneThatClosedADuplicateGivesWayAfterAKill) {
  BeginAndCloseADuplicate();
  Remount();
  EXPECT_EQ(InMount("model"), "whole");
}

TEST_F(OpenSaves, OneThatLooksCompleteSoFarIsNotFlushed) {
  BeginAndCloseADuplicate(samples::Npy("|u1", "(4,)", 4));
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"model"});
  Pass(1h, 10s);
  EXPECT_EQ(OnDisk("model"), "whole");
}

TEST_F(OpenSaves, TheNextSaveDoesNotFinishOneThatClosedADuplicate) {
  BeginAndCloseADuplicate();
  Begin("model", "n");
  FlushNow();
  EXPECT_EQ(OnDisk("model"), "whole");
}

TEST_F(OpenSaves, ACloseThatMayNotBeTheLastCountsAfterAKillOnlyForACompleteFile) {
  SaveAndFlush("other", "whole");
  Must(CloseOne<Closing::kPerhaps>(Begin("model", "ha")));
  Must(CloseOne<Closing::kPerhaps>(Begin("other", Checkpoint(1))));
  Remount();
  EXPECT_EQ(InMount("model"), "whole");
  EXPECT_EQ(OnDiskAt(layout::kHeld), Strings{"ha"});
  EXPECT_EQ(InMount("other"), Checkpoint(1));
}

TEST_F(OpenSaves, TheCloseOfAFileThatWasSizedForMappingIsNotItsEnd) {
  Handle* save = Begin("model", "", O_RDWR | O_TRUNC);
  Must(mount_->files().Mutate(*save, {.kind = Mutation::Kind::kResize, .offset = 100}));
  CloseWithoutRelease(save);
  engine().RefuseChanges();
  Must(engine().End(false));
  EXPECT_EQ(OnDisk("model"), "whole");
}

TEST_F(OpenSaves, AReadersFsyncFinishesNothing) {
  for (const FsyncMode mode : {FsyncMode::kRam, FsyncMode::kDisk}) {
    settings_.fsync = mode;
    Remount();
    Begin("model", Checkpoint(1));
    Fsync(Must(mount_->OpenFile("model", O_RDONLY)));
    EXPECT_EQ(OnDisk("model"), "whole");
    Remount();
    EXPECT_EQ(InMount("model"), "whole");
  }
}

TEST_F(OpenSaves, WhatItsWriterSyncedIsSetAsideAfterAKill) {
  Handle* save = Begin("model", "h");
  Fsync(save);
  Must(mount_->Write(save, 1, "a"));
  Remount();
  EXPECT_EQ(InMount("model"), "whole");
  EXPECT_EQ(OnDiskAt(layout::kHeld), Strings{"ha"});
  EXPECT_TRUE(Mentions(status().warnings, "is in .tierfs/held"));
}

TEST_F(OpenSaves, WithFsyncDiskWhatWasSyncedOutlivesThePowerBesideItsPredecessor) {
  UseFsyncDisk();
  Fsync(Begin("model", "ha"));
  LoseRamTier();
  const std::shared_ptr<SimDisk> before = disk_;
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    std::mt19937_64 random(seed);
    disk_ = before->AfterPowerCut(random);
    Remount();
    EXPECT_EQ(InMount("model"), "whole");
    EXPECT_EQ(OnDiskAt(layout::kHeld), Strings{"ha"});
    LoseRamTier();
  }
}

TEST_F(OpenSaves, WithFsyncDiskTheCloseThenPutsItInPlaceWithoutWritingItAgain) {
  UseFsyncDisk();
  Handle* save = Begin("model", "new");
  Fsync(save);
  CloseWithoutRelease(save);
  EXPECT_TRUE(IsDurable("model", "new"));
  EXPECT_EQ(status().flushed_bytes, 3U);
  mount_->Release(save);
  Pass(1s);
  EXPECT_EQ(OnDiskAt(layout::kSpill), Strings{});
  LoseRamTier();
  const std::shared_ptr<SimDisk> before = disk_;
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    std::mt19937_64 random(seed);
    disk_ = before->AfterPowerCut(random);
    Remount();
    EXPECT_EQ(status().warnings, Strings{});
    LoseRamTier();
  }
}

TEST_F(OpenSaves, ASlowExportTakesItsPlaceOnlyAtItsClose) {
  for (const char* name : {"model", "predictions.csv", "log_probs.txt"}) {
    SCOPED_TRACE(name);
    SaveAndFlush(name, "whole");
    Handle* save = Begin(name, "1,2\n");
    Pass(10min, 10s);
    EXPECT_EQ(PathsOf(FlushNow().left), Strings{name});
    EXPECT_TRUE(IsDurable(name, "whole"));
    Must(mount_->Write(save, 4, "3,4\n"));
    EXPECT_EQ(InMount(name), "1,2\n3,4\n");
    Close(save);
    FlushNow();
    EXPECT_TRUE(IsDurable(name, "1,2\n3,4\n"));
  }
}

TEST_F(OpenSaves, AFileThatStaysOpenBesideItsPredecessorOutlivesThePowerUnderItsLatestName) {
  SaveAndFlush("history", "whole");
  Handle* log = Begin("model", "\1");
  Pass(10min, 10s);
  Must(mount_->Rename("model", "history"));
  Must(mount_->Write(log, 1, "\2"));
  FlushNow();
  LoseRamTier();
  std::mt19937_64 random(1);
  disk_ = disk_->AfterPowerCut(random);
  Remount();
  EXPECT_EQ(InMount("history"), "whole");
  EXPECT_EQ(OnDiskAt(layout::kHeld), Strings{"\1\2"});
  EXPECT_TRUE(Mentions(status().warnings, "history was still being written"));
}

TEST_F(OpenSaves, AllAreSetAsideAtTheEndThoughTheDiskRefusesTheirNames) {
  Begin("a.pt", Fragment(1));
  Begin("b.pt", Fragment(2));
  disk_->SetHook([](std::string_view, const std::string& path) {
    return path.starts_with(layout::kHeld) && path.ends_with(".pt") ? ENAMETOOLONG : 0;
  });
  engine().RefuseChanges();
  EXPECT_EQ(Must(engine().End(false)).held_back.size(), 2U);
  EXPECT_EQ(OnDiskAt(layout::kHeld), (Strings{Fragment(1), Fragment(2)}));
}

TEST_F(OpenSaves, OneWhoseLastDescriptorIsWithAForkedWorkerIsFlushedAfterTheGrace) {
  CloseWithoutRelease(Begin("model", "new"));
  Pass(10min, 10s);
  EXPECT_TRUE(IsDurable("model", "new"));
}

TEST_F(OpenSaves, OneThatMayBeClosedAndIsCompleteOutlivesTheNextSave) {
  Must(CloseOne<Closing::kPerhaps>(Begin("model", Checkpoint(1))));
  Begin("model", Fragment(2));
  FlushNow();
  EXPECT_EQ(OnDisk("model"), Checkpoint(1));
}

TEST_F(OpenSaves, OneThatWasSyncedCountsOnlyIfItsFormatShowsItsEnd) {
  const std::map<std::string, std::string> saves = {
      {"a.zip", Checkpoint(1)}, {"b.pkl", samples::Pickle()}, {"c.distcp", Checkpoint(1)}};
  for (const auto& [name, bytes] : saves) {
    SaveAndFlush(name, "whole");
    Fsync(Begin(name, bytes));
  }
  Remount();
  for (const auto& [name, bytes] : saves)
    EXPECT_EQ(InMount(name), name == "a.zip" ? bytes : "whole");
}

TEST_F(OpenSaves, WhatWasRemovedBeforeASyncedOneStaysAtASignal) {
  Must(mount_->Unlink("model"));
  Fsync(Begin("next", "ha"));
  engine().RefuseChanges();
  Must(engine().End(false));
  EXPECT_EQ(OnDisk("model"), "whole");
  EXPECT_EQ(OnDiskAt(layout::kHeld), Strings{"ha"});
}

TEST_F(OpenSaves, WhatWasRemovedBeforeASyncedOneStaysAfterAKill) {
  Must(mount_->Unlink("model"));
  Fsync(Begin("next", "ha"));
  Remount();
  FlushNow();
  EXPECT_EQ(OnDisk("model"), "whole");
}

TEST_F(OpenSaves, OneThatTheDiskFailsToTakeBesideItsPredecessorStaysInRam) {
  Handle* save = Begin("model", "new");
  FailCalls("sync", EIO);
  Pass(1h, 1min);
  EXPECT_TRUE(Mentions(status().warnings, "not safe from a power cut"));
  disk_->SetHook({});
  Close(save);
  FlushNow();
  EXPECT_TRUE(IsDurable("model", "new"));
}

TEST_F(OpenSaves, WithFsyncDiskTheReleaseFlushesWhatTheCloseCouldNot) {
  UseFsyncDisk();
  Handle* save = Begin("model", "new");
  Fsync(save);
  Must(CloseOne<Closing::kPerhaps>(save));
  EXPECT_EQ(OnDisk("model"), "whole");
  mount_->Release(save);
  EXPECT_TRUE(IsDurable("model", "new"));
}

using KilledLogs = EngineTest;

TEST_F(KilledLogs, SetAsideAnEarlierOneThatTheDiskNeverHad) {
  for (const bool killed : {true, false}) {
    Save("train.log", "first\n");
    Begin("train.log", "second\n");
    if (killed) Remount();
    engine().RefuseChanges();
    Must(engine().End(false));
    EXPECT_EQ(OnDisk("train.log"), "second\n");
    EXPECT_EQ(OnDiskAt(layout::kHeld), Strings{"first\n"});
    Must(RemoveTree(*disk_, layout::kHeld));
    Remount();
  }
}

TEST_F(KilledLogs, ReplaceNoCompleteCheckpoint) {
  SaveAndFlush("model.out", Checkpoint(1));
  Begin("model.out", "text\n");
  Remount();
  EXPECT_EQ(InMount("model.out"), Checkpoint(1));
}

TEST_F(KilledLogs, ComeBackThoughAnotherProgramAppendedInBetween) {
  const std::string lines(kLogHead, '\n');
  Handle* log = Begin("output", lines);
  CloseWithoutRelease(log);
  Must(mount_->Append("output", "a"));
  Must(mount_->Write(log, lines.size() + 1, "b"));
  Remount();
  EXPECT_TRUE(InMount("output") == lines + "ab");
}

TEST_F(KilledLogs, ComeBackWithAllThatWasWritten) {
  const std::string binary = "\1\2";
  Handle* synced = Begin("journal.bin", binary);
  Fsync(synced);
  Must(mount_->Write(synced, 2, binary));
  Begin("000003.wal", binary);
  Begin("train.log", "no end of line");
  Begin("metrics.csv", "loss\n", O_RDWR | O_CREAT);
  Handle* text = Begin("progress", "step 1");
  Must(mount_->Write(text, 6, "\n"));
  Must(mount_->Write(text, 7, binary));
  const Snapshot before = mount_->TakeSnapshot();
  Remount();
  EXPECT_EQ(mount_->TakeSnapshot(), before);
  EXPECT_EQ(status().warnings, Strings{});
  FlushNow();
  EXPECT_EQ(SnapshotOf(*disk_), before);
}

TEST_F(KilledLogs, ReplaceAnEarlierOneOnlyIfTheNameLeavesNoDoubt) {
  for (const char* name : {"train.log", "metrics.csv"}) {
    SaveAndFlush(name, "first\n");
    Begin(name, "second\n");
  }
  Remount();
  EXPECT_EQ(InMount("train.log"), "second\n");
  EXPECT_EQ(InMount("metrics.csv"), "first\n");
  EXPECT_EQ(OnDiskAt(layout::kHeld), Strings{"second\n"});
}

TEST_F(KilledLogs, ComeBackWhateverWasDoneToThemAndWhereverTheyLie) {
  settings_.ram = Settings::kSmallestRam;
  ForEachSeed(20, [&](uint64_t seed) {
    std::mt19937_64 random(seed);
    LoseRamTier();
    Remount();
    Handle* log = Begin("train.log", "start\n");
    for (uint64_t steps = random() % 30; steps > 0; --steps) {
      const auto size = static_cast<uint64_t>(Must(mount_->GetStat("train.log")).st_size);
      const std::string bytes(1 + random() % (1U << (random() % 22)),
                              static_cast<char>('a' + steps % 26));
      const uint64_t choice = random() % 10;
      if (choice == 0) Fsync(log);
      if (choice == 1) Must(CloseOne<Closing::kPerhaps>(log));
      if (choice == 2) Must(mount_->files().Mutate(*log, {Mutation::Kind::kResize, size / 2}));
      if (choice > 2) Must(mount_->Write(log, choice == 3 ? size / 3 : size, bytes));
    }
    const std::string before = InMount("train.log");
    Remount();
    EXPECT_TRUE(InMount("train.log") == before);
    EXPECT_EQ(status().errors, Strings{});
  });
}

TEST(LogNames, AreKnownByTheirEndingOrTheirLastWord) {
  for (const char* name : {"a.LOG", "LOG", "train_log.json", "train.log.1", "stdout", "0.wal",
                           "events.out.tfevents.1.host", "notes.txt", "table.csv"})
    EXPECT_TRUE(IsLogName(name)) << name;
  for (const char* name : {"model.gguf", "catalog", "log_probs.npy", "config.json", "", "12"})
    EXPECT_FALSE(IsLogName(name)) << name;
}

}  // namespace
}  // namespace tierfs

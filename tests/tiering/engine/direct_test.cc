// Saves that a client puts straight into a slot, and when a slot may be used again.
#include <fstream>

#include "tests/tiering/engine/direct_fixture.h"

namespace tierfs {
namespace {

TEST_F(Direct, AFileTakesTurnsInTwoSlotsAcrossFlushesAndChangesOfSize) {
  std::set<uint32_t> slots;
  for (int step = 0; step < 12; ++step) {
    const std::string bytes = Weights(step, 4 * kMiB - step * (100 * kKiB));
    slots.insert(SaveDirect("model", bytes));
    EXPECT_BYTES(InMount("model"), bytes);
    if (step % 5 != 4) continue;
    FlushNow();
    EXPECT_BYTES(OnDisk("model"), bytes);
  }
  EXPECT_EQ(slots.size(), 2);
}

TEST_F(Direct, SlotsThatSavesOutgrowAreGivenBack) {
  for (int step = 0; step < 10; ++step) SaveDirect("model", Weights(step, (3 + step) * kMiB));
  EXPECT_LE(status().direct_slot_bytes, 26 * kMiB);
}

TEST_F(Direct, SmallFilesHoldNoSlot) {
  for (int step = 0; step < 100; ++step) SaveDirect(std::to_string(step), Checkpoint(step));
  EXPECT_EQ(status().direct_slot_bytes, 2 * kMiB);
  EXPECT_EQ(InMount("7"), Checkpoint(7));
}

TEST_F(Direct, NoSlotIsReusedUnderAReaderALoanOrAFlush) {
  SaveDirect("model", Weights(1));
  Handle* reader = Must(mount_->OpenFile("model", O_RDONLY));
  SaveDirect("model", Weights(2));
  const Loan loan = Must(Borrow("model"));
  SaveDirect("model", Weights(3));
  int step = 3;
  disk_->SetHook([&](std::string_view, const std::string& path) {
    while (IsWithin(path, layout::kStage) && step < 8) SaveDirect("model", Weights(++step));
    return 0;
  });
  FlushNow();
  disk_->SetHook({});
  EXPECT_BYTES(Must(mount_->Read(reader)), Weights(1));
  EXPECT_BYTES(Read(loan), Weights(2));
  EXPECT_BYTES(OnDisk("model"), Weights(3));
  EXPECT_BYTES(InMount("model"), Weights(8));
  Close(reader);
}

TEST_F(Direct, AClientThatDiesBeforeItsCommitLeavesNothing) {
  const uint32_t slot = Must(mount_->Reserve("model", Weights(1)));
  const std::string name = Must(mount_->saver().MakeOffer(slot, 0, 0644));
  Must(mount_->GetStat(name));
  mount_->RestartClient();
  EXPECT_EQ(InMount(name), kAbsent);
  EXPECT_EQ(mount_->TakeSnapshot(), Snapshot());
  EXPECT_EQ(status().direct_slot_bytes, 0);
}

TEST_F(Direct, SlotsCountAgainstTheLimitAndAFlushMakesRoom) {
  for (const char* name : {"a", "b", "c"}) SaveDirect(name, Weights(1, 18 * kMiB));
  EXPECT_TRUE(FailedWith(mount_->Reserve("d", Weights(1, 18 * kMiB)), ENOSPC));
  Save("ordinary", Weights(2, 8 * kMiB));
  EXPECT_GT(status().spilled_bytes, 0);
  EXPECT_LE(status().ram_bytes, settings_.ram);
  Pass(4s);
  SaveDirect("d", Weights(3, 30 * kMiB));
  EXPECT_LE(status().ram_bytes, settings_.ram);
}

TEST_F(Direct, SparesAreAskedBackWhenSavingHasEnded) {
  const std::vector slots = {SaveDirect("model", Weights(1)), SaveDirect("model", Weights(2))};
  Pass(1min);
  EXPECT_TRUE(mount_->saver().Unwanted().empty());
  Pass(10min, 1min);
  EXPECT_EQ(mount_->saver().Unwanted(), slots);
  for (const uint32_t slot : slots) Must(mount_->saver().Release(slot));
  EXPECT_EQ(status().direct_slot_bytes, 0);
  EXPECT_BYTES(InMount("model"), Weights(2));
}

TEST_F(Direct, AKilledDaemonLosesNoCommitAndKeepsNoOtherSlot) {
  SaveDirect("model", Weights(1));
  SaveDirect("log", Weights(2));
  Must(mount_->Append("log", "more"));
  const uint64_t needed = status().direct_slot_bytes;
  std::filesystem::copy_file(engine().ram_path() + "/direct-1", engine().ram_path() + "/direct-9");
  Remount();
  Remount();
  EXPECT_EQ(status().direct_slot_bytes, needed);
  EXPECT_FALSE(std::filesystem::exists(ram_path_ + "/direct-9"));
  SaveDirect("other", Weights(3));
  Must(engine().End(true));
  EXPECT_BYTES(OnDisk("model"), Weights(1));
  EXPECT_BYTES(OnDisk("log"), Weights(2) + "more");
  EXPECT_FALSE(std::filesystem::exists(ram_path_));
}

TEST_F(Direct, AnOpenReservationIsASaveThatASetAndARemovalWaitFor) {
  SaveAndFlush("old", Checkpoint(1));
  Must(mount_->Unlink("old"));
  Pass(4s);
  SaveDirect("model", Weights(2));
  const uint32_t slot = Must(mount_->Reserve("optimizer", Weights(2)));
  Pass(8s);
  EXPECT_EQ(OnDisk("model"), kAbsent);
  FlushNow();
  EXPECT_BYTES(OnDisk("model"), Weights(2));
  EXPECT_EQ(OnDisk("old"), Checkpoint(1));
  Must(mount_->Commit(slot, "optimizer", Weights(2)));
  FlushNow();
  EXPECT_EQ(OnDisk("old"), kAbsent);
}

TEST_F(Direct, WhatWasRemovedBeforeALostSaveStays) {
  for (const bool daemon_dies : {false, true}) {
    clock_.Advance(1min);
    const int step = daemon_dies ? 2 : 1;
    SaveAndFlush("old.pt", Checkpoint(step));
    Must(mount_->Unlink("old.pt"));
    Must(mount_->Reserve("new.pt", Weights(3)));
    // The client of a killed daemon has no chance to say goodbye.
    const std::string journal = Must(ReadWholeFile(AT_FDCWD, engine().ram_path() + "/journal"));
    mount_->RestartClient();
    if (daemon_dies) {
      Kill();
      std::ofstream(ram_path_ + "/journal") << journal;
      Remount();
    }
    FlushNow();
    EXPECT_EQ(OnDiskAt("old.pt"), Strings{Checkpoint(step)});
  }
}

TEST_F(Direct, WhatWasRemovedBeforeOneThatFailedOnTheSlowPathIsKept) {
  for (const int step : {1, 2}) {
    clock_.Advance(1min);
    SaveAndFlush("old.pt", Checkpoint(step));
    Must(mount_->Unlink("old.pt"));
    const std::string name = ".tierfs-boot-" + std::to_string(step) + ".tmp";
    Handle* temporary = Begin(name, "half");
    if (step == 2) Must(mount_->Unlink(name));
    Close(temporary);
    FlushNow();
    EXPECT_EQ(OnDiskAt(layout::kKept), Strings{Checkpoint(step)});
  }
}

TEST_F(Direct, AnArchiveIsEditedInRamThatADeadClientsSlotGivesUp) {
  SaveAndFlush("archive", Checkpoint(1, 25 * kMiB));
  SaveDirect("model", Weights(2, 45 * kMiB));
  mount_->RestartClient();
  FlushNow();
  Handle* editor = Begin("archive", "edited", O_RDWR);
  EXPECT_BYTES(OnDisk("archive"), Checkpoint(1, 25 * kMiB));
  Close(editor);
}

TEST_F(Direct, ALaterSaveMakesUpForALostOne) {
  SaveAndFlush("old.pt", Checkpoint(1));
  Must(mount_->Unlink("old.pt"));
  Must(mount_->Reserve("new.pt", Weights(2)));
  mount_->RestartClient();
  clock_.Advance(20s);
  SaveDirect("new.pt", Weights(2));
  FlushNow();
  EXPECT_EQ(OnDiskAt(layout::kRescued), Strings());
}

TEST_F(Direct, ALoanCoversEditsAndHolesButNotWhatIsOnlyOnDisk) {
  SaveDirect("model", Weights(1));
  Handle* editor = Begin("model", "edited", O_RDWR);
  Must(mount_->Write(editor, 6 * kMiB, "far"));
  EXPECT_TRUE(FailedWith(Borrow("model"), ENODATA));
  Close(editor);
  EXPECT_BYTES(Read(Must(Borrow("model"))), InMount("model"));
  EXPECT_TRUE(FailedWith(engine().Lend("model", 1), ENODATA));
  SaveAndFlush("small", "small");
  EXPECT_TRUE(FailedWith(Borrow("small"), ENODATA));
}

}  // namespace
}  // namespace tierfs

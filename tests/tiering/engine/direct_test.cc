// Saves that a client puts straight into a slot: how slots are reused, and what a flush trusts.
#include "tests/tiering/engine/fixture.h"

namespace tierfs {
namespace {

// Too large to be copied out of its slot, and printed briefly when a test fails.
std::string Weights(int step, size_t size = 3 * kMiB) { return Checkpoint(step, size); }
#define EXPECT_BYTES(found, expected) EXPECT_TRUE((found) == (expected))

class Direct : public EngineTest {
 protected:
  Direct() { settings_.flush = 10s; }

  uint32_t SaveDirect(const std::string& path, const std::string& bytes) {
    const uint32_t slot = Must(mount_->Reserve(path, bytes));
    Must(mount_->Commit(slot, path, bytes));
    return slot;
  }
  // One bit differs, where no format check looks.
  void SaveCorrupt(const std::string& path, const std::string& bytes) {
    std::string flipped = bytes;
    flipped[bytes.size() / 2] ^= 1;
    Must(mount_->Commit(Must(mount_->Reserve(path, flipped)), path, bytes));
  }
  Result<Loan> Borrow(const std::string& path) {
    return engine().Lend(path, Must(mount_->GetStat(path)).st_ino);
  }
  static std::string Read(const Loan& loan) {
    std::string bytes(loan.bytes.size(), '\0');
    for (const Loan::Run& run : loan.runs) {
      Must(ReadAt(loan.files.at(run.file).get(), run.position,
                  std::span(bytes).subspan(run.offset, run.length)));
    }
    return bytes;
  }
};

TEST_F(Direct, AFileTakesTurnsInTwoSlotsAcrossFlushesAndChangesOfSize) {
  std::set<uint32_t> slots;
  for (int step = 0; step < 12; ++step) {
    const std::string bytes = Weights(step, 4 * kMiB - step * 100 * kKiB);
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
  SaveDirect("model", Weights(2));
  Pass(9s);
  const uint32_t slot = Must(mount_->Reserve("optimizer", Weights(2)));
  Pass(6s);
  EXPECT_EQ(OnDisk("model"), kAbsent);
  Pass(6s);
  EXPECT_BYTES(OnDisk("model"), Weights(2));
  EXPECT_EQ(OnDisk("old"), Checkpoint(1));
  Must(mount_->Commit(slot, "optimizer", Weights(2)));
  FlushNow();
  EXPECT_EQ(OnDisk("old"), kAbsent);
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

using Corrupt = Direct;

TEST_F(Corrupt, ItIsHeldBackAndTheDiskGetsTheSaveBefore) {
  SaveAndFlush("model", Weights(1));
  SaveDirect("model", Weights(2));
  SaveCorrupt("model", Weights(3));
  Save("state", "3");
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model"});
  EXPECT_BYTES(OnDisk("model"), Weights(2));
  EXPECT_EQ(OnDisk("state"), "3");
  EXPECT_TRUE(Mentions(status().errors, "a save of model does not match the checksum"));
  SaveDirect("model", Weights(4));
  EXPECT_TRUE(FlushNow().held_back.empty());
  EXPECT_BYTES(OnDisk("model"), Weights(4));
}

TEST_F(Corrupt, ACorruptFallbackIsNotFlushedEither) {
  SaveAndFlush("model", Checkpoint(1, 100));
  SaveCorrupt("model", Checkpoint(2, 1000));
  SaveCorrupt("model", Checkpoint(3, 1000));
  Pass(20s);
  EXPECT_EQ(PathsOf(status().held_back), Strings{"model"});
  EXPECT_EQ(OnDisk("model"), Checkpoint(1, 100));
}

TEST_F(Corrupt, ItIsFoundAfterARenameAKillAndAtTheLastFlush) {
  SaveDirect("model", Weights(1));
  SaveCorrupt("temporary", Weights(2));
  Must(mount_->Rename("temporary", "model"));
  Remount();
  Remount();
  EXPECT_EQ(PathsOf(Must(engine().End(true)).held_back), Strings{"model"});
  EXPECT_BYTES(OnDisk("model"), Weights(1));
  EXPECT_EQ(OnDiskAt(layout::kHeld).size(), 1);
}

TEST_F(Corrupt, ItsNewFolderIsLeftOutAndTheOneThatItReplacesStays) {
  Must(mount_->MakeFolder("step-1"));
  SaveAndFlush("step-1/model", Weights(1));
  Must(mount_->MakeFolder("step-2"));
  SaveCorrupt("step-2/model", Weights(2));
  Save("step-2/state", "2");
  Must(mount_->Unlink("step-1/model"));
  Must(mount_->RemoveFolder("step-1"));
  Pass(5min);
  Must(engine().End(true));
  EXPECT_BYTES(OnDisk("step-1/model"), Weights(1));
  EXPECT_TRUE(IsMissing(disk_->GetStat("step-2")));
}

TEST_F(Corrupt, ForcePublishesItOnlyOnceItIsKnown) {
  SaveAndFlush("model", Weights(1));
  SaveCorrupt("model", Weights(2));
  EXPECT_EQ(PathsOf(FlushNow(true).held_back), Strings{"model"});
  EXPECT_BYTES(OnDisk("model"), Weights(1));
  EXPECT_TRUE(FlushNow(true).held_back.empty());
  EXPECT_BYTES(OnDisk("model"), InMount("model"));
}

TEST_F(Corrupt, RestoreBringsBackTheSaveBefore) {
  SaveDirect("model", Weights(1));
  SaveCorrupt("model", Weights(2));
  FlushNow();
  Must(engine().history().Restore("model", 0, [](NodeId) {}));
  EXPECT_BYTES(InMount("model"), Weights(1));
  EXPECT_TRUE(status().held_back.empty());
}

}  // namespace
}  // namespace tierfs

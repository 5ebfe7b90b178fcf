// Direct saves that do not match their checksums.
#include <thread>

#include "tests/tiering/engine/direct_fixture.h"

namespace tierfs {
namespace {

using Corrupt = Direct;

TEST_F(Corrupt, ItIsHeldBackAndTheDiskGetsTheSaveBefore) {
  SaveAndFlush("model", Weights(1));
  SaveDirect("model", Weights(2));
  SaveCorrupt("model", Weights(3));
  Pass(5s);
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

TEST_F(Corrupt, ItDoesNotKeepAWholeRunOffTheDisk) {
  Must(mount_->MakeFolder("run"));
  SaveCorrupt("run/1.pt", Weights(1));
  Pass(1min);
  Must(mount_->MakeFolder("run/step"));
  SaveDirect("run/step/2.pt", Weights(2));
  FlushNow();
  EXPECT_EQ(OnDisk("run/1.pt"), kAbsent);
  EXPECT_BYTES(OnDisk("run/step/2.pt"), Weights(2));
}

TEST_F(Corrupt, WhatWasSavedWithItStaysOffTheDiskToo) {
  Save("state", "1");
  SaveAndFlush("model", Weights(1));
  SaveCorrupt("model", Weights(2));
  Save("state", "2");
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"state"});
  EXPECT_BYTES(OnDisk("model"), Weights(1));
  EXPECT_EQ(OnDisk("state"), "1");
  SaveDirect("model", Weights(2));
  FlushNow();
  EXPECT_EQ(OnDisk("state"), "2");
}

TEST_F(Corrupt, RotationKeepsTheLastGoodOneWhileTheFaultLasts) {
  const auto save = [&](int step, bool corrupt) {
    const std::string model = "model" + std::to_string(step);
    corrupt ? SaveCorrupt(model, Checkpoint(step, 1000)) : Save(model, Checkpoint(step, 1000));
    Save("optimizer" + std::to_string(step), Checkpoint(step, 1000));
    for (const std::string name : {"model", "optimizer"}) {
      if (step > 0) Must(mount_->Unlink(name + std::to_string(step - 1)));
    }
    Pass(30s);
  };
  for (int step = 0; step < 4; ++step) save(step, step > 0);
  SaveAndFlush("note", "a later save that replaces nothing");
  EXPECT_EQ(OnDiskAt("model"), Strings{Checkpoint(0, 1000)});
  save(4, false);
  EXPECT_EQ(OnDiskAt("model"), Strings{Checkpoint(4, 1000)});
}

TEST_F(Corrupt, ItHoldsUpNoLaterRemovalAndWhatThatRemovesIsKept) {
  Save("data", "data");
  SaveAndFlush("1.pt", Weights(1));
  SaveCorrupt("2.pt", Weights(2));
  FlushNow();
  Must(mount_->Unlink("1.pt"));
  Pass(1min);
  Must(mount_->Unlink("data"));
  FlushNow();
  EXPECT_EQ(OnDisk("data"), kAbsent);
  EXPECT_BYTES(OnDiskAt(layout::kKept), (Strings{Weights(1), "data"}));
}

TEST_F(Corrupt, LaterSavesPassOverItAndItsRemovalsUntilItIsRemoved) {
  SaveAndFlush("1.pt", Weights(1));
  SaveCorrupt("2.pt", Weights(2));
  Must(mount_->Unlink("1.pt"));
  Pass(1min);
  SaveDirect("3.pt", Weights(3));
  SaveAndFlush("scheduler.pt", Checkpoint(3));
  EXPECT_BYTES(OnDisk("3.pt"), Weights(3));
  EXPECT_BYTES(OnDisk("1.pt"), Weights(1));
  Must(mount_->Unlink("2.pt"));
  FlushNow();
  EXPECT_EQ(OnDisk("1.pt"), kAbsent);
}

TEST_F(Corrupt, ItCannotBeReadOrEditedButCanBeSavedAgain) {
  SaveDirect("model", Weights(1));
  SaveCorrupt("model", Weights(2));
  for (const int flags : {O_RDONLY, O_RDWR, O_WRONLY | O_APPEND}) {
    EXPECT_TRUE(FailedWith(mount_->OpenFile("model", flags), EIO));
  }
  EXPECT_EQ(PathsOf(status().held_back), Strings{"model"});
  SaveAndFlush("model", Weights(3));
  EXPECT_BYTES(OnDisk("model"), Weights(3));
}

TEST_F(Corrupt, OneThatGoesBadWhileOpenIsNotLetThroughByAnEditFsyncOrKill) {
  SaveAndFlush("model", Weights(1));
  for (const int flags : {O_RDWR, O_WRONLY | O_APPEND}) {
    const uint32_t slot = SaveDirect("model", std::string(3 * kMiB, 'x'));
    Handle* editor = Must(mount_->OpenFile("model", flags));
    const Fd stray =
        Must(OpenAt(AT_FDCWD, JoinPath(engine().ram_path(), DirectSlot::FileName(slot)), O_WRONLY));
    Must(WriteAt(stray.get(), kMiB, "?"));
    FlushNow();
    Must(flags == O_RDWR ? mount_->Write(editor, 0, "y") : mount_->Append(editor, "y"));
    EXPECT_TRUE(FailedWith(mount_->files().Sync(*editor), EIO));
    Close(editor);
    Remount();
    EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model"});
    EXPECT_BYTES(OnDisk("model"), Weights(1));
  }
}

TEST_F(Corrupt, OneThatIsRemovedWhileItIsCheckedIsNobodysFallback) {
  for (int round = 0; round < 5; ++round) {
    SaveAndFlush("model", Weights(1));
    SaveCorrupt("model", Weights(2, 20 * kMiB));
    std::jthread flush([&] { std::ignore = engine().flusher().Flush({}); });
    while (!status().flushing && status().held_back.empty()) std::this_thread::yield();
    Must(mount_->Unlink("model"));
    Handle* next = Begin("model", "");
    flush.join();
    Must(mount_->Write(next, 0, Fragment(3)));
    FlushNow();
    // A cut that falls between the removal and the next save rightly removes the file.
    const std::string found = OnDisk("model");
    EXPECT_TRUE(found == Weights(1) || found == kAbsent) << found.size() << " bytes";
    Close(next);
  }
}

TEST_F(Corrupt, AStreamOfThemDoesNotKeepOtherFilesOffTheDisk) {
  Save("notes", "good");
  clock_.Advance(5s);
  SaveCorrupt("model", Checkpoint(1, 1000));
  int step = 1;
  // After each failed check, the flush cleans its stage, and meets one more.
  disk_->SetHook([&](std::string_view, const std::string& path) {
    if (path == layout::kStage && step < 50) SaveCorrupt("model", Checkpoint(++step, 1000));
    return 0;
  });
  Must(engine().flusher().Flush({}));
  disk_->SetHook({});
  EXPECT_GT(step, 2);
  EXPECT_EQ(OnDisk("notes"), "good");
  EXPECT_EQ(OnDisk("model"), kAbsent);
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
  Must(engine().history().Restore("model", 0, [](auto&&...) {}));
  EXPECT_BYTES(InMount("model"), Weights(1));
  EXPECT_TRUE(status().held_back.empty());
}

}  // namespace
}  // namespace tierfs

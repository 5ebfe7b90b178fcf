// Bytes that the disk already has are not written again.
#include "tests/tiering/engine/direct_fixture.h"

namespace tierfs {
namespace {

using Unchanged = Direct;

TEST_F(Unchanged, ARewriteCostsNoBytesHoweverItIsMadeAndKeepsNoVersion) {
  const std::string bytes = Weights(1);
  SaveAndFlush("model", bytes);
  const std::vector<std::function<void()>> rewrites = {[&] { Save("model", bytes); },
                                                       [&] { SaveDirect("model", bytes); },
                                                       [&] {
                                                         Save("temporary", bytes);
                                                         Must(mount_->Rename("temporary", "model"));
                                                       },
                                                       [&] {
                                                         Must(mount_->Unlink("model"));
                                                         Save("model", bytes);
                                                       }};
  for (const auto& rewrite : rewrites) {
    clock_.Advance(1s);
    rewrite();
    const Stat seen = Must(mount_->GetStat("model"));
    EXPECT_EQ(FlushNow().bytes, 0);
    EXPECT_EQ(ToFileTime(Must(disk_->GetStat("model")).st_mtim), ToFileTime(seen.st_mtim));
    EXPECT_EQ(Must(mount_->GetStat("model")).st_ino, seen.st_ino);
    EXPECT_BYTES(InMount("model"), bytes);
    EXPECT_EQ(status().dirty_files, 0);
  }
  EXPECT_EQ(status().errors, Strings());
  EXPECT_TRUE(OnDiskAt(layout::kKept).empty());
}

TEST_F(Unchanged, OneDifferentByteAnywhereIsWritten) {
  std::string bytes(3 * kMiB + 5, 'x');
  SaveAndFlush("model", bytes);
  for (const size_t at : {size_t{0}, kMiB - 1, kMiB, 2 * kMiB + 77, bytes.size() - 1}) {
    bytes[at] = 'y';
    SaveAndFlush("model", bytes);
    EXPECT_BYTES(OnDisk("model"), bytes);
  }
}

TEST_F(Unchanged, AFragmentThatEqualsTheOneOnDiskDoesNotDisplaceTheSaveInBetween) {
  for (const std::string& fragment : {std::string(), Fragment(1)}) {
    const std::string name = std::to_string(fragment.size()) + ".zip";
    SaveAndFlush(name, fragment);
    Save(name, Checkpoint(2));
    Save(name, fragment);
    FlushNow();
    EXPECT_EQ(OnDisk(name), Checkpoint(2));
  }
}

TEST_F(Unchanged, AComparisonThatOutlastsOnePauseDoesNotCostTheNext) {
  SaveAndFlush("frozen", Weights(1));
  Save("frozen", Weights(1));
  Save("state", "1");
  disk_->SetHook([&](std::string_view call, const std::string& path) {
    if (call == "open" && path == "frozen") Save("frozen", Weights(1));
    return 0;
  });
  Pass(16s);
  disk_->SetHook({});
  EXPECT_EQ(OnDisk("state"), "1");
}

TEST_F(Unchanged, ANewFileGetsItsOwnModeAndNoneOfTheOldOnesXattrs) {
  Save("model", "same");
  Must(mount_->SetXattr("model", "user.old", "1"));
  FlushNow();
  Save("temporary", "same");
  Must(mount_->SetAttributes("temporary", {.mode = 0600}));
  Must(mount_->Rename("temporary", "model"));
  EXPECT_EQ(FlushNow().bytes, 0);
  EXPECT_EQ(Must(disk_->GetStat("model")).st_mode, S_IFREG | 0600);
  EXPECT_EQ(Must(disk_->ReadXattrs("model")), Xattrs());
}

TEST_F(Unchanged, AReplacedFileThatIsStillOpenOrLinkedStaysAFileOfItsOwn) {
  Save("linked", "same");
  Must(mount_->Link("linked", "link"));
  SaveAndFlush("open", "same");
  Handle* old = Must(mount_->OpenFile("open", O_RDWR));
  for (const char* name : {"open", "linked"}) SaveDirect(name, "same");
  FlushNow();
  Must(mount_->Write(old, 0, "edit"));
  Close(old);
  Must(mount_->Append("link", "more"));
  EXPECT_EQ(OnDisk("open"), "same");
  EXPECT_EQ(OnDisk("linked"), "same");
}

TEST_F(Unchanged, BytesThatNobodyHadSyncedAreDurableAfterTheFlush) {
  SaveAndFlush("model", "old!");
  Close(Begin("model", "same", O_RDWR));
  LoseRamTier();
  Remount();
  Save("model", "same");
  EXPECT_EQ(FlushNow().bytes, 0);
  EXPECT_TRUE(IsDurable("model", "same"));
}

TEST_F(Unchanged, ASlotThatStillHoldsTheFlushedSaveIsCorruptAndNotUnchanged) {
  SaveAndFlush("model", Weights(1));
  Must(mount_->Commit(Must(mount_->Reserve("model", Weights(1))), "model", Weights(2)));
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model"});
}

class Reflinks : public Direct {
 protected:
  Reflinks() { disk_ = std::make_unique<SimDisk>(DiskTraits{.reflinks = true}); }
};

TEST_F(Reflinks, ACopyOfAFileInTheSameFlushOrOnDiskCostsNoBytes) {
  const std::string bytes = Weights(1);
  Save("model", bytes);
  Save("model.bk", bytes);
  Save("other", Weights(2));
  EXPECT_EQ(FlushNow().bytes, 2 * bytes.size());
  Handle* original = Must(mount_->OpenFile("other", O_RDONLY));
  Save("other.bk", Must(mount_->Read(original)));
  EXPECT_EQ(FlushNow().bytes, 0);
  Close(original);
  EXPECT_TRUE(IsDurable("model.bk", bytes));
  EXPECT_TRUE(IsDurable("other.bk", Weights(2)));
}

TEST_F(Reflinks, AnOriginalThatIsEditedJustBeforeIsNotTakenForTheCopy) {
  const std::string bytes(2 * kMiB, 'x');
  SaveAndFlush("data", bytes);
  Handle* original = Must(mount_->OpenFile("data", O_RDONLY));
  Save("copy", bytes);
  const auto bare = Must(disk_->Open("data", OpenMode::kReadWrite));
  disk_->SetHook([&](std::string_view call, const std::string&) {
    if (call == "reflink") Must(bare->Write(kMiB, "edited"));
    return 0;
  });
  EXPECT_EQ(FlushNow().bytes, bytes.size());
  EXPECT_BYTES(OnDisk("copy"), bytes);
  Close(original);
}

}  // namespace
}  // namespace tierfs

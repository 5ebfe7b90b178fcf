// Which files go to the cold tier, and what happens when it fails or a file changes on its way.
#include "tests/tiering/engine/tier_fixture.h"

namespace tierfs {
namespace {

class Cold : public TierTest {
 protected:
  Cold() {
    settings_.cold = SimMachine::kCold;
    settings_.rules = {MakeRule("*.ckpt", {.tier = Tier::kCold})};
  }
  MoveReport Demote(const std::string& path) {
    return Must(engine().tiers().MoveByHand(path, true));
  }

  const std::string large_ = std::string(10'000, 'x');
};

TEST_F(Cold, AFileIsDemotedOnlyOnceNobodyHasOpenedItForLong) {
  settings_.demote = 24h;
  Remount();
  Save("read", large_);
  Save("small", "bytes");
  SaveAndFlush("unused", large_);
  PassForAll(20h, 1h);
  InMount("read");
  Must(engine().End(true));
  Remount();
  PassForAll(6h, 1h);
  EXPECT_TRUE(IsCold("unused"));
  EXPECT_FALSE(IsCold("read"));
  PassForAll(20h, 1h);
  EXPECT_TRUE(IsCold("read"));
  EXPECT_FALSE(IsCold("small"));
}

TEST_F(Cold, ASpillOfAColdFileDoesNotTouchTheMainDisk) {
  settings_.ram = Settings::kSmallestRam;
  Remount();
  const std::string bytes(6 * kMiB, 'x');
  Save("a.ckpt", bytes);
  Remount();
  FlushNow();
  EXPECT_TRUE(OnCold("a.ckpt") == bytes);
  EXPECT_LT(disk_->bytes_written(), bytes.size() / 100);
  EXPECT_EQ(machine_.Orphans(), Strings());
}

TEST_F(Cold, ASpillThatTheColdDiskLostDisplacesNothing) {
  settings_.ram = Settings::kSmallestRam;
  Remount();
  SaveAndFlush("a.ckpt", "first");
  Save("a.ckpt", std::string(6 * kMiB, 'x'));
  clock_.Advance(5s);
  Save("notes", "bytes");
  machine_.cold->SetHook(
      [](std::string_view call, const std::string&) { return call == "sync" ? EIO : 0; });
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"a.ckpt"});
  machine_.cold->SetHook({});
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"a.ckpt"});
  for (int restarts = 0; restarts < 3; ++restarts, Remount()) EXPECT_TRUE(FlushNow().stranded);
  EXPECT_EQ(OnCold("a.ckpt"), "first");
  EXPECT_EQ(OnDisk("notes"), "bytes");
}

TEST_F(Cold, ASpillThatFillsItGoesOnOnTheMainDisk) {
  settings_.ram = Settings::kSmallestRam;
  Remount();
  SaveAndFlush("notes", "first");
  SaveAndFlush("notes", "second");
  machine_.cold->SetCapacity(5 * kMiB);
  const std::string bytes(7 * kMiB, 'x');
  SaveAndFlush("a.ckpt", bytes);
  EXPECT_TRUE(OnDisk("a.ckpt") == bytes);
  EXPECT_EQ(OnDiskAt(".tierfs/kept"), Strings{"first"});
}

TEST_F(Cold, AFragmentThatSpilledStaysHeldBackThroughARecoveryWithoutIt) {
  settings_.ram = Settings::kSmallestRam;
  Remount();
  SaveAndFlush("a.ckpt", Checkpoint(1));
  Save("a.ckpt", Checkpoint(2, 6 * kMiB).substr(0, 5 * kMiB));
  clock_.Advance(5s);
  Save("b.ckpt", Checkpoint(3, 6 * kMiB));
  machine_.cold_present = false;
  Remount();
  machine_.cold_present = true;
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"a.ckpt"});
  EXPECT_EQ(OnCold("a.ckpt"), Checkpoint(1));
  EXPECT_TRUE(OnCold("b.ckpt") == Checkpoint(3, 6 * kMiB));
}

TEST_F(Cold, AnEditThatItLosesSparesWhatWasRemoved) {
  Save("part", "second");
  SaveAndFlush("all.ckpt", "first");
  Must(mount_->Append("all.ckpt", ", second"));
  Must(mount_->Unlink("part"));
  machine_.cold->SetHook(
      [](std::string_view call, const std::string&) { return call == "sync" ? EIO : 0; });
  EXPECT_TRUE(FlushNow().stranded);
  EXPECT_TRUE(Mentions(status().errors, "edits of cold files may be lost"));
  EXPECT_EQ(OnDiskAt(layout::kKept), Strings{"second"});
}

TEST_F(Cold, AModeThatIsSetWhileItIsAbsentReachesItLater) {
  SaveAndFlush("a.ckpt", "weights");
  machine_.cold_present = false;
  Must(mount_->SetAttributes("a.ckpt", {.mode = 0400}));
  Must(engine().End(true));
  machine_.cold_present = true;
  Remount();
  FlushNow();
  EXPECT_EQ(Must(machine_.cold->GetStat("a.ckpt")).st_mode, S_IFREG | 0400);
}

TEST_F(Cold, WhatItCannotTakeGoesToTheMainDiskAndMovesLater) {
  machine_.cold->SetCapacity(1000);
  SaveAndFlush("a.ckpt", large_);
  EXPECT_TRUE(IsDurable("a.ckpt", large_));
  machine_.cold->SetCapacity(kGiB);
  PassForAll(2h, 1h);
  EXPECT_EQ(OnCold("a.ckpt"), large_);
  EXPECT_EQ(machine_.Orphans(), Strings());
}

TEST_F(Cold, AReaderDoesNotKeepARuledFileOnTheMainDisk) {
  machine_.cold_present = false;
  SaveAndFlush("a.ckpt", large_);
  machine_.cold_present = true;
  Remount();
  Handle* reader = Must(mount_->OpenFile("a.ckpt", O_RDONLY));
  PassForAll(2min, 1min);
  EXPECT_TRUE(IsCold("a.ckpt"));
  EXPECT_EQ(Must(mount_->Read(reader)), large_);
}

TEST_F(Cold, AFileThatIsEditedDuringItsCopyStays) {
  SaveAndFlush("log", "first");
  machine_.cold->SetHook(
      [&, done = std::make_shared<bool>()](std::string_view call, const std::string&) {
        if (call == "sync" && !std::exchange(*done, true)) Must(mount_->Append("log", ", second"));
        return 0;
      });
  EXPECT_EQ(PathsOf(Demote("log").left), Strings{"log"});
  EXPECT_EQ(OnDisk("log"), "first, second");
  EXPECT_EQ(machine_.Orphans(), Strings());
}

TEST_F(Cold, ALostFileDoesNotTakeItsSuccessorWithIt) {
  SaveAndFlush("a.ckpt", "first");
  Must(mount_->Link("a.ckpt", "b.ckpt"));
  FlushNow();
  Must(machine_.cold->Unlink("a.ckpt"));
  Must(mount_->Unlink("a.ckpt"));
  SaveAndFlush("a.ckpt", "second");
  EXPECT_TRUE(FailedWith(mount_->Read("b.ckpt"), EIO));
  Must(mount_->Unlink("b.ckpt"));
  FlushNow();
  EXPECT_EQ(InMount("a.ckpt"), "second");
}

TEST_F(Cold, AUsersOwnLinkToAColdFileIsOnlyALink) {
  SaveAndFlush("a.ckpt", "weights");
  Must(mount_->Make("mine", S_IFLNK | 0777, "/cold/a.ckpt"));
  FlushNow();
  EXPECT_TRUE(S_ISLNK(Must(mount_->GetStat("mine")).st_mode));
  Must(mount_->Unlink("mine"));
  FlushNow();
  EXPECT_EQ(InMount("a.ckpt"), "weights");
}

TEST_F(Cold, ASizeThatWasGuessedIsCorrectedBeforeAnyRead) {
  SaveAndFlush("a.ckpt", "first");
  Must(mount_->Append("a.ckpt", ", second"));
  machine_.cold_present = false;
  Remount();
  const NodeId node = Must(engine().names().Lookup(kRootId, "a.ckpt")).id;
  EXPECT_TRUE(FailedWith(mount_->Read("a.ckpt"), ENOMEDIUM));
  machine_.cold_present = true;
  Must(mount_->SetAttributes("a.ckpt", {.mtime = 1}));
  FlushNow();
  EXPECT_TRUE(FailedWith(mount_->Read("a.ckpt"), ESTALE));
  EXPECT_EQ(engine().attributes().Get(node).st_size, 13);
  EXPECT_EQ(InMount("a.ckpt"), "first, second");
}

TEST_F(Cold, ASpillOutlastsAFaultOfTheMainDisk) {
  settings_.ram = Settings::kSmallestRam;
  Remount();
  const std::string bytes(6 * kMiB, 'x');
  Save("a.ckpt", bytes);
  FailCalls("sync", EIO);
  EXPECT_FALSE(mount_->FlushNow(false));
  disk_->SetHook({});
  EXPECT_FALSE(FlushNow().stranded);
  EXPECT_TRUE(OnCold("a.ckpt") == bytes);
}

TEST_F(Cold, AModeThatItRefusesLeavesTheFileReadable) {
  SaveAndFlush("a.ckpt", "weights");
  machine_.cold->SetHook(
      [](std::string_view call, const std::string&) { return call == "setattr" ? EROFS : 0; });
  Must(mount_->SetAttributes("a.ckpt", {.mode = 0400}));
  Must(engine().End(true));
  Remount();
  EXPECT_EQ(InMount("a.ckpt"), "weights");
  machine_.cold->SetHook({});
  FlushNow();
  Must(engine().End(true));
  Remount();
  FlushNow();
  EXPECT_EQ(Must(machine_.cold->GetStat("a.ckpt")).st_mode, S_IFREG | 0400);
}

TEST_F(Cold, ASpillIsNotPublishedWithAGuessedSize) {
  settings_.ram = Settings::kSmallestRam;
  Remount();
  SaveAndFlush("a.ckpt", "first");
  const std::string bytes(6 * kMiB, 'x');
  Save("a.ckpt", bytes);
  disk_->SetHook([&](std::string_view, const std::string& path) {
    if (path.starts_with(layout::kStage + '/')) machine_.cold_present = false;
    return 0;
  });
  EXPECT_FALSE(mount_->FlushNow(false));
  disk_->SetHook({});
  machine_.cold_present = true;
  FlushNow();
  EXPECT_TRUE(OnCold("a.ckpt") == bytes);
}

TEST_F(Cold, AnInterruptedUpdateOfARecordLeavesNothingBehind) {
  SaveAndFlush("a.ckpt", "weights");
  Must(mount_->SetAttributes("a.ckpt", {.mode = 0400}));
  disk_->SetHook([](std::string_view call, const std::string& path) {
    return call == "rename" && path.starts_with(layout::kLinks) ? EIO : 0;
  });
  EXPECT_FALSE(mount_->FlushNow(false));
  LoseRamTier();
  disk_->SetHook({});
  Must(disk_->Unlink(layout::kIntent));
  Remount();
  EXPECT_EQ(Must(disk_->List(layout::kLinks)).size(), 1);
}

}  // namespace
}  // namespace tierfs

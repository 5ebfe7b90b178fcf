// Keeping what a flush removes, how long it stays, and bringing it back.
#include "tests/tiering/crash/borrowed_ram_tier.h"
#include "tests/tiering/engine/tier_fixture.h"
#include "tiering/disk/stored.h"

namespace tierfs {
namespace {

class RemovedFiles : public TierTest {
 protected:
  Result<Restored> Restore(const std::string& path, size_t index = 0) {
    return engine().history().Restore(
        path, index, [&](NodeId, NodeId, const std::string& name) { told_.push_back(name); });
  }
  std::vector<EarlierSet> List(const std::string& path) {
    return Must(engine().history().List(path));
  }
  Strings KeptBytes() { return OnDiskAt(layout::kKept); }
  void Remove(const Strings& paths) {
    for (const std::string& path : paths) {
      const bool is_folder = S_ISDIR(Must(mount_->GetStat(path)).st_mode);
      Must(is_folder ? mount_->RemoveFolder(path) : mount_->Unlink(path));
    }
  }
  void RemoveAndFlush(const Strings& paths) {
    Remove(paths);
    FlushNow();
  }
  // Each file holds its own path.
  void Fill(const Strings& paths) {
    for (const std::string& path : paths) {
      path.ends_with('/') ? Must(mount_->MakeFolder(std::string(FolderOf(path))))
                          : Save(path, path);
    }
    FlushNow();
  }
  uint64_t FreeBytes() {
    const Space space = Must(engine().GetSpace());
    return space.f_bavail * space.f_frsize;
  }

  Strings told_;
};

TEST_F(RemovedFiles, AFolderComesBackWholeWithItsAttributesAndNothingIsCopied) {
  Must(mount_->Make("run", S_IFDIR | 0750));
  Must(mount_->MakeFolder("run/empty"));
  Must(mount_->Make("run/latest", S_IFLNK | 0777, "weights"));
  Close(Must(mount_->OpenFile("run/weights", kSaveFlags, 0640)));
  Must(mount_->SetXattr("run/weights", "user.step", "7"));
  Fill({"run/weights", "run/deep/", "run/deep/notes"});
  const Snapshot before = mount_->TakeSnapshot();
  const auto mtime_of = [&](const char* path) {
    return ToFileTime(Must(disk_->GetStat(path)).st_mtim);
  };
  const std::array times = {mtime_of("run"), mtime_of("run/weights")};
  const uint64_t flushed = status().flushed_bytes;
  RemoveAndFlush({"run/empty", "run/latest", "run/weights", "run/deep/notes", "run/deep", "run"});
  EXPECT_EQ(SnapshotOf(*disk_), Snapshot());

  EXPECT_TRUE(Must(Restore("run")).set.removed);
  EXPECT_EQ(told_, Strings{"run"});
  EXPECT_EQ(mount_->TakeSnapshot(), before);
  EXPECT_EQ(SnapshotOf(*disk_), before);
  EXPECT_TRUE(IsDurable("run/weights", "run/weights"));
  EXPECT_EQ((std::array{mtime_of("run"), mtime_of("run/weights")}), times);
  EXPECT_EQ(status().flushed_bytes, flushed);
  EXPECT_EQ(Must(disk_->GetStat("run/weights")).st_nlink, 1U);
  EXPECT_EQ(KeptBytes(), Strings{});
}

TEST_F(RemovedFiles, OneFileComesBackWithItsParentsWhileItsRemovalIsPending) {
  settings_.keep = 0;
  Remount();
  Fill({"a/", "a/b/", "a/b/one", "a/b/two"});
  Remove({"a/b/one", "a/b/two", "a/b", "a"});
  EXPECT_EQ(List("a").at(0).files.size(), 2U);
  Must(Restore("a/b/one"));
  EXPECT_TRUE(IsDurable("a/b/one", "a/b/one"));
  EXPECT_EQ(InMount("a/b/two"), kAbsent);
  EXPECT_FALSE(Restore("gone/../a/b/two"));
}

TEST_F(RemovedFiles, ThoseOfADisplacedFolderAreFiledUnderThePathsThatTheyHad) {
  Fill({"best/", "best/model", "best/extra"});
  Remove({"best/model", "best/extra", "best"});
  Must(mount_->MakeFolder("best"));
  Save("best/model", "new");
  EXPECT_EQ(List("best").size(), 1U);
  FlushNow();
  EXPECT_EQ(List("best/extra").size(), 1U);
  Must(Restore("best"));
  EXPECT_EQ(InMount("best/model"), "best/model");
  EXPECT_EQ(InMount("best/extra"), "best/extra");
  Must(Restore("best"));
  EXPECT_EQ(InMount("best/model"), "new");
}

TEST_F(RemovedFiles, AFoldersFirstVersionIsStillItsLastSave) {
  Fill({"run/", "run/model", "run/notes"});
  SaveAndFlush("run/model", "new");
  RemoveAndFlush({"run/notes"});
  EXPECT_TRUE(List("run").at(1).removed);
  Must(Restore("run"));
  EXPECT_EQ(InMount("run/model"), "run/model");
  EXPECT_EQ(InMount("run/notes"), kAbsent);
}

TEST_F(RemovedFiles, OfASeriesOnlyTheLastStayAndEachJobHasItsOwn) {
  settings_.keep = 2;
  Remount();
  Fill({"job1/", "job2/", "job2/step_5.pt"});
  RemoveAndFlush({"job2/step_5.pt"});
  for (const std::string step : {"9", "10", "11"}) {
    const std::string folder = "job1/checkpoint-" + step;
    Fill({folder + "/", folder + "/w", "job1/step_" + step + ".pt"});
    RemoveAndFlush({folder + "/w", folder, "job1/step_" + step + ".pt"});
    Remount();
  }
  Fill({"job1/checkpoint-12/"});
  RemoveAndFlush({"job1/checkpoint-12"});
  EXPECT_EQ(KeptBytes(), (Strings{"job1/checkpoint-10/w", "job1/checkpoint-11/w", "job1/step_10.pt",
                                  "job1/step_11.pt", "job2/step_5.pt"}));
}

TEST_F(RemovedFiles, WhatOneFlushRemovedStaysWholeAndIsNotWalkedAgain) {
  Fill({"data/", "data/shard-1", "data/shard-2", "data/shard-3", "other"});
  RemoveAndFlush({"data/shard-1", "data/shard-2", "data/shard-3"});
  int calls = 0;
  disk_->SetHook([&](std::string_view, const std::string& path) {
    calls += path.find("-removed/data") != std::string::npos ? 1 : 0;
    return 0;
  });
  RemoveAndFlush({"other"});
  disk_->SetHook({});
  EXPECT_EQ(calls, 0);
  EXPECT_EQ(KeptBytes().size(), 4U);
}

TEST_F(RemovedFiles, KeepCountsRemovedAndReplacedVersionsOfAPathTogether) {
  SaveAndFlush("model", "one");
  RemoveAndFlush({"model"});
  SaveAndFlush("model", "two");
  SaveAndFlush("model", "three");
  EXPECT_EQ(KeptBytes(), Strings{"two"});
  SetRules({MakeRule("model", {.keep = 0})});
  RemoveAndFlush({"model"});
  EXPECT_EQ(KeptBytes(), Strings{});
}

TEST_F(RemovedFiles, TheyExpireAfterADayAndTheDiskSleepsUntilThen) {
  Fill({"model"});
  RemoveAndFlush({"model"});
  Remount();
  Pass(1s);
  int calls = 0;
  disk_->SetHook([&](std::string_view, const std::string& path) {
    calls += path.empty() ? 0 : 1;
    return 0;
  });
  Pass(23h, 1h);
  disk_->SetHook({});
  EXPECT_EQ(calls, 0);
  EXPECT_EQ(KeptBytes(), Strings{"model"});
  Pass(2h, 1h);
  EXPECT_TRUE(Must(disk_->List(layout::kKept)).empty());
}

TEST_F(RemovedFiles, TheirRoomCountsAsFreeAndTheOldestGiveItUp) {
  disk_->SetCapacity(10 * kMiB);
  const uint64_t free = FreeBytes();
  for (const char* name : {"old", "young"}) {
    SaveAndFlush(name, std::string(3 * kMiB, 'x'));
    RemoveAndFlush({name});
  }
  EXPECT_GT(FreeBytes(), free - 64 * kKiB);
  SaveAndFlush("live", std::string(3 * kMiB + 512 * kKiB, 'x'));
  EXPECT_FALSE(engine().history().List("old"));
  EXPECT_EQ(List("young").size(), 1U);
}

TEST_F(RemovedFiles, APendingRemovalIsRestoredOnADiskThatRunsShort) {
  disk_->SetCapacity(10 * kMiB);
  SaveAndFlush("model", std::string(9 * kMiB + 256 * kKiB, 'x'));
  Remove({"model"});
  Must(Restore("model"));
  EXPECT_EQ(OnDisk("model").size(), 9 * kMiB + 256 * kKiB);
}

TEST_F(RemovedFiles, AFileThatCannotBeKeptIsRemovedAllTheSame) {
  Fill({"model"});
  disk_->SetHook([](std::string_view call, const std::string& path) {
    return call == "create" && IsWithin(path, layout::kKept) ? ENOSPC : 0;
  });
  RemoveAndFlush({"model"});
  EXPECT_EQ(OnDisk("model"), kAbsent);
  EXPECT_EQ(KeptBytes(), Strings{});
}

TEST_F(RemovedFiles, AnOldDescriptorCannotChangeTheRestoredFile) {
  Fill({"model"});
  Handle* old = Must(mount_->OpenFile("model", O_RDWR));
  RemoveAndFlush({"model"});
  Must(Restore("model"));
  Must(mount_->Write(old, 0, "XX"));
  Close(old);
  EXPECT_EQ(OnDisk("model"), "model");
}

TEST_F(RemovedFiles, NoPowerCutDuringTheRemovalOrTheRestoreLosesOrSplitsASet) {
  Fill({"run/", "run/one", "run/two"});
  Remove({"run/one", "run/two", "run"});
  std::mt19937_64 random(1);
  std::vector<std::unique_ptr<SimDisk>> cuts;
  disk_->SetHook([&](std::string_view, const std::string&) {
    for (int i = 0; i < 2; ++i) cuts.push_back(disk_->AfterPowerCut(random));
    return 0;
  });
  Must(Restore("run"));
  disk_->SetHook({});
  for (const std::unique_ptr<SimDisk>& cut : cuts) {
    const BorrowedRamTier empty(engine().ram_path(), false);
    const auto next = Must(TestMount::Open(*cut, clock_, ram_.path(), settings_));
    if (!next->GetStat("run")) Must(next->engine().history().Restore("run", 0, [](auto&&...) {}));
    ASSERT_EQ(BytesOf(*cut, "run/one"), "run/one");
    ASSERT_EQ(BytesOf(*cut, "run/two"), "run/two");
  }
}

TEST_F(RemovedFiles, AColdFileIsRestoredColdAndInTheEndLeavesNothingBehind) {
  settings_.cold = SimMachine::kCold;
  settings_.rules = {MakeRule("*.ckpt", {.tier = Tier::kCold})};
  Remount();
  Fill({"a.ckpt"});
  const uint64_t written = machine_.cold->bytes_written();
  RemoveAndFlush({"a.ckpt"});
  EXPECT_EQ(OnCold("a.ckpt"), kAbsent);
  Must(Restore("a.ckpt"));
  FlushNow();
  EXPECT_TRUE(IsCold("a.ckpt"));
  EXPECT_EQ(OnCold("a.ckpt"), "a.ckpt");
  EXPECT_EQ(machine_.cold->bytes_written(), written);
  RemoveAndFlush({"a.ckpt"});
  PassForAll(25h, 1h);
  EXPECT_EQ(machine_.Orphans(), Strings{});
  EXPECT_TRUE(Must(disk_->List(layout::kLinks)).empty());
}

TEST_F(RemovedFiles, AnIntentOfVersionOneIsCarriedOutAndANewerOneIsRefused) {
  Fill({"one", "two"});
  std::string payload;
  Encoder encoder(payload);
  encoder.Put(std::string("stamp"));
  for (const uint32_t count : {0, 0, 2}) encoder.Put(count);
  for (const std::string path : {"one", "two"}) {
    encoder.Put(path);
    encoder.Put(Expected{Identity::Of(Must(disk_->GetStat(path))), true});
    encoder.Put(false);
  }
  encoder.Put(uint32_t{0});
  const auto mount_with = [&](uint32_t version) {
    std::string bytes = FileHeader({"tierfs intent\n", version, ""});
    AppendFrame(bytes, payload);
    LoseRamTier();
    WriteBare(layout::kIntent, bytes);
    return TryRemount();
  };
  Must(mount_with(1));
  EXPECT_EQ(SnapshotOf(*disk_), Snapshot());
  const Status newer = mount_with(3);
  ASSERT_FALSE(newer);
  EXPECT_TRUE(Mentions({newer.error().Message()}, "upgrade tierfs"));
}

}  // namespace
}  // namespace tierfs

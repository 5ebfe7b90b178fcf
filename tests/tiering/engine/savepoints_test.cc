// A flush publishes each job's last savepoint, whatever that job and the others are doing.
#include <future>
#include <thread>

#include "tests/tiering/engine/job_fixture.h"

namespace tierfs {
namespace {

using Savepoints = JobTest;

TEST_F(Savepoints, AFlushInMidSaveTakesTheSaveBefore) {
  SaveInNewFolder("a", 1);
  Pass(9s);
  Save("a/model.pt", Checkpoint(2));
  Handle* open = Begin("a/optimizer.pt", Fragment(2));
  Pass(2s);
  EXPECT_EQ(OnDiskAt("a/"), Set(1));
  EXPECT_EQ(StatusOfJob("a").waits, "a save is open");
  Must(mount_->Write(open, 0, Checkpoint(2)));
  Close(open);
  Pass(10s);
  EXPECT_EQ(OnDiskAt("a/"), Set(2));
  EXPECT_FALSE(StatusOfJob("a").pending);
}

TEST_F(Savepoints, OneSurvivesADeathOfTheDaemonInTheNextSave) {
  SaveInNewFolder("a", 1);
  Pass(5s);
  Must(mount_->SetAttributes("a/model.pt", {.mode = 0600}));
  Must(mount_->Unlink("a/optimizer.pt"));
  Begin("a/next.pt", Fragment(2));
  Remount();
  Pass(1s);
  EXPECT_EQ(OnDiskAt("a/"), Set(1));
}

TEST_F(Savepoints, AnOpenSaveHoldsUpNoOtherJob) {
  StartJobs({"a", "b", "c"});
  Begin("a/model.pt", Fragment(1));
  SaveSet("b", 1);
  Must(mount_->Unlink("c/model.pt"));
  Pass(10s);
  EXPECT_EQ(OnDiskAt("a/"), Set(0));
  EXPECT_EQ(OnDiskAt("b/"), Set(1));
  EXPECT_EQ(OnDisk("c/model.pt"), kAbsent);
}

TEST_F(Savepoints, ARenameJoinsTwoJobsUntilItIsFlushed) {
  StartJobs({"a", "b"});
  Handle* open = Begin("b/optimizer.pt", Fragment(1));
  Save("a/next.pt", Checkpoint(1));
  Must(mount_->Rename("a/next.pt", "b/model.pt"));
  Must(mount_->Unlink("a/model.pt"));
  Pass(11s);
  EXPECT_EQ(OnDiskAt("a/"), Set(0));
  EXPECT_EQ(OnDiskAt("b/"), Set(0));
  Must(mount_->Write(open, 0, Checkpoint(1)));
  Close(open);
  Pass(4s);
  EXPECT_EQ(OnDiskAt("a/").size(), 1U);
  EXPECT_EQ(OnDiskAt("b/"), Set(1));
}

TEST_F(Savepoints, SmallFilesDoNotBreakAPause) {
  Save("model.pt", Checkpoint(1, kMiB));
  for (int tick = 0; tick < 110; ++tick) {
    Save("status.json", "[" + std::to_string(tick) + "]");
    Pass(100ms);
  }
  EXPECT_TRUE(OnDisk("model.pt") == Checkpoint(1, kMiB));
}

TEST_F(Savepoints, AWritableHandleOnAFileJustSavedKeepsItsSaveOpen) {
  StartJobs({"a"});
  Save("a/model.pt", Checkpoint(1));
  Handle* again = Must(mount_->OpenFile("a/model.pt", O_RDWR));
  Pass(9s);
  Close(again);
  Save("a/optimizer.pt", Checkpoint(1));
  Pass(1s);
  EXPECT_EQ(OnDiskAt("a/"), Set(1));
}

TEST_F(Savepoints, ARemovalIsNoSaveUntilTheGraceHasPassed) {
  SaveInNewFolder("checkpoint-1", 1);
  Pass(5s);
  RemoveSet("checkpoint-1");
  Pass(9s);
  EXPECT_EQ(OnDiskAt("checkpoint-1/"), Set(1));
  Pass(7s);
  EXPECT_FALSE(disk_->GetStat("checkpoint-1"));
}

TEST_F(Savepoints, AJobThatNeverPausesIsSealedWhereItStartsOver) {
  for (int step = 1; step < 300; ++step) {
    for (const char* name : {"model.pt", "optimizer.pt"}) {
      Save(name, Checkpoint(step));
      Pass(70ms);
      ASSERT_EQ(OnDisk("model.pt"), OnDisk("optimizer.pt")) << step;
    }
  }
  EXPECT_GE(status().flushes, 4U);
  EXPECT_TRUE(StatusOfJob("").never_pauses);
}

TEST_F(Savepoints, OneStallInsideASaveDoesNotShiftAllLaterSavepoints) {
  for (int step = 1; step < 100; ++step) {
    SaveSet("", step);
    if (step == 5) Pass(3s);
    SaveInNewFolder("checkpoint-" + std::to_string(step), step);
    Pass(400ms, 50ms);
  }
  int newest = 99;
  while (!disk_->GetStat("checkpoint-" + std::to_string(newest))) --newest;
  EXPECT_TRUE(OnDisk("model.pt") == Checkpoint(newest));
}

TEST_F(Savepoints, NothingIsSealedBetweenMarksHoweverLongThePause) {
  StartJobs({"a", "b"});
  std::unique_ptr<Mark> mark = Must(engine().BeginMark("a"));
  Save("a/model.pt", Checkpoint(1));
  SaveSet("b", 1);
  Pass(1h, 1min);
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"a"});
  EXPECT_EQ(OnDiskAt("a/"), Set(0));
  EXPECT_EQ(OnDiskAt("b/"), Set(1));
  Save("a/optimizer.pt", Checkpoint(1));
  mark->Finish();
  mark.reset();
  engine().RunDueWork();
  EXPECT_EQ(OnDiskAt("a/"), Set(1));
}

TEST_F(Savepoints, AMarkedPartIsSealedWithWhatIsSavedJustBeforeAndAfterIt) {
  StartJobs({"a"});
  const auto is_whole = [&] { return OnDiskAt("a/") == Set(0); };
  Save("a/model.pt", Checkpoint(1));
  std::unique_ptr<Mark> mark = Must(engine().BeginMark("a", Marked::kPart));
  Save("a/shard", Checkpoint(1));
  Pass(12s);
  EXPECT_TRUE(is_whole());
  mark->Finish();
  mark.reset();
  Pass(100ms, 10ms);
  EXPECT_TRUE(is_whole());
  Save("a/optimizer.pt", Checkpoint(1));
  Pass(20s);
  EXPECT_TRUE(OnDisk("a/model.pt") == Checkpoint(1) && OnDisk("a/optimizer.pt") == Checkpoint(1));
}

TEST_F(Savepoints, AJobThatBeganWithOtherFilesIsSealedWhereItRepeatsItself) {
  settings_.flush = 1s;
  Remount();
  Save("written-once", Checkpoint(0));
  for (int step = 1; step <= 10; ++step) {
    Pass(700ms, 10ms);
    for (const char* name : {"model.pt", "optimizer.pt"}) {
      Save(name, Checkpoint(step));
      Pass(20ms, 10ms);
      EXPECT_EQ(OnDiskAt("model.pt"), OnDiskAt("optimizer.pt"));
    }
  }
  EXPECT_EQ(OnDiskAt("model.pt").size(), 1);
}

class AnyOrder : public JobTest, public testing::WithParamInterface<int> {};

TEST_P(AnyOrder, AJobThatRenamesItsFilesIsSealedAtItsPauses) {
  settings_.flush = 1s;
  Remount();
  std::mt19937_64 random(GetParam());
  const auto up_to = [&](int most) { return std::chrono::milliseconds(random() % most); };
  Strings names = {"chunk-a", "chunk-b", "chunk-c", "chunk-d"};
  const Duration pause = 400ms + up_to(400);
  for (int step = 1; step <= 12; ++step) {
    std::ranges::shuffle(names, random);
    // Its threads may all have begun before the first is done.
    const bool overlaps = GetParam() % 2 == 1;
    std::map<std::string, Handle*> partial;
    const auto begin = [&](const std::string& name) {
      if (!partial.contains(name)) partial[name] = Begin("partial-" + name, Checkpoint(step));
    };
    if (overlaps) std::ranges::for_each(names, begin);
    for (const std::string& name : names) {
      begin(name);
      Close(partial[name]);
      Must(mount_->Rename("partial-" + name, name));
      Pass(up_to(step == 1 ? 100 : 30), 10ms);
      const Strings found = OnDiskAt("chunk-");
      ASSERT_TRUE(found.empty() || found == Strings(names.size(), found.front())) << step;
    }
    ASSERT_TRUE(step < 5 || OnDiskAt("chunk-").size() == names.size());
    Pass(pause + up_to(50), 10ms);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, AnyOrder, testing::Range(0, 40));

TEST_F(Savepoints, AJobIsNotSealedWithoutAFileWhoseReleaseIsOnItsWay) {
  engine().WatchReleases([](bool will_wait) { return !will_wait; });
  Save("model.pt", Checkpoint(1));
  Handle* latest = Begin("latest.txt", "1");
  CloseWithoutRelease(latest);
  Pass(9s);
  EXPECT_FALSE(StatusOfJob("").savepoint_age);
  mount_->Release(latest);
  Pass(9s);
  EXPECT_EQ(OnDisk("model.pt"), Checkpoint(1));
  EXPECT_EQ(OnDisk("latest.txt"), "1");
}

TEST_F(Savepoints, AnFsyncOfItsFolderOrOfAnotherFileWaitsForSuchAFile) {
  settings_.fsync = FsyncMode::kDisk;
  Remount();
  std::atomic<bool> is_queued = false;
  engine().WatchReleases([&](bool /*will_wait*/) { return is_queued.load(); });
  for (const std::string synced : {"file", "folder"}) {
    Handle* other = synced == "file" ? Begin("other.pt", Checkpoint(1)) : nullptr;
    Handle* closed = Begin(synced, "new", O_RDWR | O_CREAT | O_TRUNC);
    CloseWithoutRelease(closed);
    is_queued = true;
    const auto releasing = std::async(std::launch::async, [&] {
      std::this_thread::sleep_for(100ms);
      mount_->Release(closed);
      is_queued = false;
    });
    Must(other != nullptr ? mount_->files().Sync(*other) : mount_->files().SyncFolder(kRootId));
    EXPECT_EQ(OnDisk(synced), "new");
    releasing.wait();
    if (other != nullptr) Close(other);
  }
}

TEST_F(Savepoints, AMarkedSaveMayHaveMadeAndRemovedAFile) {
  StartJobs({"a"});
  const std::unique_ptr<Mark> mark = Must(engine().BeginMark("a"));
  Save("a/temporary", Checkpoint(1));
  Must(mount_->Unlink("a/temporary"));
  Save("a/model.pt", Checkpoint(1));
  EXPECT_EQ(PathsOf(FlushNow().left), Strings{"a"});
}

TEST_F(Savepoints, AMarkJoinsNoJobThatStartsBesideIt) {
  Must(mount_->MakeFolder("a"));
  const std::unique_ptr<Mark> mark = Must(engine().BeginMark("a"));
  Save("a/model.pt", Checkpoint(1));
  SaveInNewFolder("b", 1);
  Pass(20s);
  EXPECT_TRUE(OnDiskAt("b/") == Set(1));
  EXPECT_FALSE(disk_->GetStat("a/model.pt"));
}

TEST_F(Savepoints, TwoJobsThatMoveFilesIntoEachOthersNewFoldersAreFlushed) {
  StartJobs({"a", "b"});
  Must(mount_->MakeFolder("a/from-b"));
  Must(mount_->MakeFolder("b/from-a"));
  Must(mount_->Rename("a/model.pt", "b/from-a/model.pt"));
  Must(mount_->Rename("b/model.pt", "a/from-b/model.pt"));
  FlushNow();
  EXPECT_EQ(SnapshotOf(*disk_), mount_->TakeSnapshot());
}

TEST_F(Savepoints, ARefusedNameStopsOnlyItsJobWhichIsRetriedAlone) {
  StartJobs({"a", "b", "c"});
  disk_->SetHook([](std::string_view, const std::string& path) {
    return path.ends_with("/odd:name") ? EINVAL : 0;
  });
  Must(mount_->MakeFolder("b/new"));
  Save("b/new/odd:name", "x");
  for (const char* job : {"a", "b", "c"}) SaveSet(job, 1);
  Pass(10s);
  EXPECT_EQ(OnDiskAt("a/"), Set(1));
  EXPECT_EQ(OnDiskAt("b/"), Set(0));
  EXPECT_EQ(OnDiskAt("c/"), Set(1));
  EXPECT_TRUE(Mentions({StatusOfJob("b").waits}, "a new folder in it"));
  EXPECT_TRUE(Mentions({StatusOfJob("b/new").waits}, "odd:name"));

  SaveSet("a", 2);
  Pass(9s);
  EXPECT_EQ(OnDiskAt("a/"), Set(1));
  Pass(1s);
  EXPECT_EQ(OnDiskAt("a/"), Set(2));
  Must(mount_->Unlink("b/new/odd:name"));
  Pass(1min);
  EXPECT_EQ(OnDiskAt("b/"), Set(1));
  EXPECT_EQ(status().errors, Strings{});
}

TEST_F(Savepoints, ShortRamTakesTheOldOnesBytesBeforeTheNewSaveSpills) {
  settings_ = {.ram = 12 * kMiB};
  Remount();
  const auto save = [&](int step) {
    for (const char* name : {"1.pt", "2.pt", "3.pt", "4.pt"})
      Save(name, Checkpoint(step, 1900 * kKiB));
  };
  for (int step = 1; step < 5; ++step) {
    save(step);
    Pass(5s);
  }
  EXPECT_EQ(status().flushed_bytes, 0U);
  FlushNow();
  EXPECT_TRUE(OnDiskAt("1.pt") == OnDiskAt("4.pt"));
}

}  // namespace
}  // namespace tierfs

// Programs and flushes on threads of their own. These are the tests to run under the sanitizers.
#include <future>
#include <thread>

#include "tests/tiering/crash/borrowed_ram_tier.h"
#include "tests/tiering/engine/fixture.h"

namespace tierfs {
namespace {

using Contents = std::map<std::string, std::string>;

// Works in a folder of its own, since the kernel's locks on folders are not imitated here.
class Program {
 public:
  Program(TestMount& mount, const std::string& folder, uint64_t seed)
      : mount_(mount), folder_(folder + "/"), random_(seed) {}

  void Step(int step) {
    const std::string path = AnyPath();
    const size_t size = 1 + random_() % (random_() % 8 == 0 ? 3 * kMiB / 2 : 4 * kKiB);
    const std::string bytes(size, static_cast<char>('a' + step % 26));
    const uint64_t choice = files_.contains(path) ? random_() % 7 : 0;
    if (choice <= 1) {
      Must(mount_.Save(path, bytes));
      files_[path] = bytes;
    } else if (choice == 2) {
      Must(mount_.Append(path, bytes.substr(0, 60)));
      files_[path] += bytes.substr(0, 60);
    } else if (choice == 3) {
      Edit(path, bytes.substr(0, 500));
    } else if (const std::string to = AnyPath(); choice == 4 && to != path) {
      Must(mount_.Rename(path, to));
      files_[to] = std::move(files_.extract(path).mapped());
    } else if (choice == 5) {
      Must(mount_.Unlink(path));
      files_.erase(path);
    }
    if (files_.contains(path)) {
      EXPECT_TRUE(Must(mount_.Read(path)) == files_[path]) << path << " at step " << step;
    }
  }

  const Contents& files() const { return files_; }

 private:
  std::string AnyPath() { return folder_ + std::to_string(random_() % 4); }

  void Edit(const std::string& path, const std::string& bytes) {
    const size_t offset = random_() % files_[path].size();
    Handle* handle = Must(mount_.OpenFile(path, O_RDWR));
    Must(mount_.Write(handle, offset, bytes));
    if (random_() % 2 == 0) Must(mount_.files().Sync(*handle));
    Must(mount_.Close(handle));
    files_[path].replace(offset, bytes.size(), bytes);
  }

  TestMount& mount_;
  std::string folder_;
  std::mt19937_64 random_;
  Contents files_;
};

// Each failure is reported where it happens, so that the other threads can still be stopped.
std::thread Start(std::function<void()> work) {
  return std::thread([work = std::move(work)] {
    try {
      work();
    } catch (const std::runtime_error& failure) {
      ADD_FAILURE() << failure.what();
    }
  });
}

class BesideAFlush : public EngineTest {
 protected:
  // Runs `program` beside a flush, from that call of it on. False if the flush makes fewer.
  bool FlushBeside(int wanted, const std::function<void()>& program) {
    std::atomic<int> calls = 0;
    std::future<void> running;
    disk_->SetHook([&](std::string_view /*call*/, const std::string& /*path*/) {
      if (++calls != wanted) return 0;
      running = std::async(std::launch::async, program);
      if (running.wait_for(20ms) != std::future_status::ready) return 0;  // It waits for the flush.
      const BorrowedRamTier tier(engine().ram_path(), true);
      const auto disk = disk_->Clone();
      const auto after_kill = Must(TestMount::Open(*disk, clock_, ram_.path(), settings_));
      EXPECT_EQ(after_kill->engine().GetStatus().errors, Strings{}) << wanted;
      return 0;
    });
    EXPECT_TRUE(mount_->FlushNow()) << wanted;
    const bool has_run = running.valid();
    if (has_run) running.get();
    disk_->SetHook({});
    return has_run;
  }
};

TEST_F(BesideAFlush, WrittenThroughFoldersMayBeRemovedWhileItSetsTheirTimes) {
  settings_.rules = {MakeRule("disk/", {.tier = Tier::kDisk})};
  Remount();
  const auto remove = [&] {
    for (const char* path : {"disk/a/b", "disk/a", "disk"}) Must(mount_->RemoveFolder(path));
  };
  int call = 0;
  do {
    for (const char* path : {"disk", "disk/a"}) Must(mount_->MakeFolder(path));
    Must(mount_->MakeFolder("disk/a/b"));
    FlushNow();
    Save("disk/a/b/file", "x");
    Must(mount_->Unlink("disk/a/b/file"));
    Save("model", std::to_string(call));
  } while (FlushBeside(++call, remove) && !HasFailure());
  EXPECT_GT(call, 10);
}

TEST_F(BesideAFlush, AnotherNameOfAFileMayBeLookedUpWhileItIsRenamed) {
  int call = 0;
  std::string other;
  do {
    other = "links/" + std::to_string(call);
    std::ignore = mount_->MakeFolder("links");
    Save("job", "bytes");
    Must(mount_->Link("job", other));
    FlushNow();
    Remount();
    Must(mount_->Rename("job", "moved-" + std::to_string(call)));
  } while (FlushBeside(++call, [&] { Must(mount_->GetStat(other)); }) && !HasFailure());
  EXPECT_GT(call, 10);
}

TEST(Threads, ProgramsAndFlushesAtTheRamLimitEndInExactlyWhatWasWritten) {
  constexpr int kPrograms = 4;
  constexpr int kSteps = 400;
  const Settings settings{.flush = 10ms, .ram = 8 * kMiB};
  const TempFolder ram("/dev/shm");
  SimDisk disk;
  SystemClock clock;
  const auto mount = Must(TestMount::Open(disk, clock, ram.path(), settings));
  Engine& engine = mount->engine();
  std::vector<Program> programs;
  for (int i = 0; i < kPrograms; ++i) {
    Must(mount->MakeFolder("run" + std::to_string(i)));
    programs.emplace_back(*mount, "run" + std::to_string(i), i);
  }
  Must(mount->Save("latest", Checkpoint(0)));

  std::thread schedule = Start([&] { engine.RunSchedule(); });
  std::vector<std::thread> threads;
  threads.reserve(kPrograms + 3);
  for (Program& program : programs) {
    threads.push_back(Start([&] {
      for (int step = 0; step < kSteps; ++step) program.Step(step);
    }));
  }
  threads.push_back(Start([&] { Must(mount->FlushNow()); }));
  threads.push_back(Start([&] {
    for (int step = 1; step <= kSteps; ++step) {
      Must(mount->Save("latest.tmp", Checkpoint(step)));
      Must(mount->Rename("latest.tmp", "latest"));
      if (step % 8 == 0) Must(engine.flusher().Flush({.kind = FlushRequest::kAtOnce}));
    }
  }));
  threads.push_back(Start([&] {
    int step = 0;
    for (int round = 0; round < 4 * kSteps; ++round) {
      EXPECT_LE(engine.GetStatus().ram_bytes, settings.ram);
      const Result<std::string> bytes = mount->Read("latest");
      if (FailedWith(bytes, ESTALE)) continue;  // The kernel would look the name up again.
      while (step <= kSteps && Must(bytes) != Checkpoint(step)) ++step;
      ASSERT_LE(step, kSteps) << "a version that is torn, or older than the one before";
    }
  }));
  for (std::thread& thread : threads) thread.join();
  engine.StopSchedule();
  schedule.join();

  EXPECT_EQ(engine.GetStatus().errors, Strings{});
  const Snapshot seen = mount->TakeSnapshot();
  EXPECT_EQ(PathsOf(Must(engine.End(true)).held_back), Strings{});
  EXPECT_EQ(SnapshotOf(disk), seen);
  Contents expected = {{"latest", Checkpoint(kSteps)}};
  for (const Program& program : programs)
    expected.insert(program.files().begin(), program.files().end());
  EXPECT_EQ(seen.size(), expected.size() + kPrograms);
  for (const auto& [path, bytes] : expected) EXPECT_TRUE(BytesOf(disk, path) == bytes) << path;
}

class BlockedFlush : public EngineTest {
 protected:
  // Stops a flush in each of its calls on the disk until `save` has run on another thread.
  // Returns the kinds of those calls.
  std::set<std::string> FlushWhile(const std::function<void()>& save) {
    constexpr Duration kDeadlock = 10s;  // Only so that a failure is reported, and does not hang.
    std::set<std::string> calls;
    std::future<void> saved;
    const std::thread::id flusher = std::this_thread::get_id();
    disk_->SetHook([&](std::string_view call, const std::string& path) {
      if (std::this_thread::get_id() != flusher || saved.valid()) return 0;
      calls.emplace(call);
      saved = std::async(std::launch::async, save);
      if (saved.wait_for(kDeadlock) == std::future_status::ready) {
        EXPECT_NO_THROW(saved.get());
      } else {
        ADD_FAILURE() << "the save waits for the flush's " << call << " of " << path;
      }
      return 0;
    });
    EXPECT_TRUE(engine().flusher().Flush({.kind = FlushRequest::kAtOnce}));
    if (saved.valid()) saved.wait();
    disk_->SetHook({});
    return calls;
  }
};

TEST_F(BlockedFlush, SavesCompleteWhicheverCallItIsIn) {
  Must(mount_->MakeFolder("run"));
  Must(mount_->MakeFolder("old"));
  const Strings names = {"run/rewritten", "run/renamed", "run/recreated"};
  for (const std::string& name : names) SaveAndFlush(name, Checkpoint(0));
  int step = 0;
  const auto save = [&] {
    const std::string bytes = Checkpoint(++step);
    Save("run/rewritten", bytes);
    Save("run/tmp", bytes);
    Must(mount_->Rename("run/tmp", "run/renamed"));
    Must(mount_->Unlink("run/recreated"));
    Save("run/recreated", bytes);
  };
  save();
  Must(mount_->RemoveFolder("old"));

  const std::set<std::string> calls = FlushWhile(save);
  for (const char* call :
       {"create", "write", "setattr", "sync", "stat", "link", "rename", "unlink", "rmdir", "list"})
    EXPECT_TRUE(calls.contains(call)) << call;
  // The flush reads before it takes its cut, to see whether the saves have changed anything.
  EXPECT_NE(OnDisk(names[0]), Checkpoint(0));
  EXPECT_NE(OnDisk(names[0]), Checkpoint(step));
  for (const std::string& name : names) EXPECT_EQ(OnDisk(name), OnDisk(names[0]));
  FlushNow();
  for (const std::string& name : names) EXPECT_EQ(OnDisk(name), Checkpoint(step));
}

TEST_F(BlockedFlush, SavesCompleteInANewFolderThatItIsPlacing) {
  Must(mount_->MakeFolder("run"));
  Save("run/model", Checkpoint(0));
  int step = 0;
  FlushWhile([&] { Save("run/" + std::to_string(++step), "sample"); });
  FlushNow();
  EXPECT_EQ(std::ssize(OnDiskAt("run/")), step + 1);
}

// Looking up a name that is not loaded does wait for the rename: docs/semantics.md says so.
TEST_F(BlockedFlush, RewritesCompleteInAFolderThatItIsRenaming) {
  Must(mount_->MakeFolder("old"));
  SaveAndFlush("old/model", Checkpoint(0));
  Must(mount_->Rename("old", "new"));
  int step = 1;
  Save("new/model", Checkpoint(step));
  FlushWhile([&] { Save("new/model", Checkpoint(++step)); });
  FlushNow();
  EXPECT_EQ(OnDisk("new/model"), Checkpoint(step));
}

}  // namespace
}  // namespace tierfs

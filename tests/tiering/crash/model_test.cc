// Random operations, flushes, remounts and kills, compared with a plain directory.
#include "tests/tiering/crash/borrowed_ram_tier.h"
#include "tests/tiering/crash/seeds.h"
#include "tests/tiering/crash/workload.h"
#include "tests/tiering/support/sim_disk.h"

namespace tierfs {
namespace {

class ModelRun {
 public:
  ModelRun(uint64_t seed, Disk& disk, const RandomOperations::Mix& mix, uint64_t ram)
      : disk_(disk),
        sim_(dynamic_cast<SimDisk*>(&disk)),
        settings_{.ram = ram},
        operations_(seed, plain_.path(), mix) {
    Remount();
  }

  void Run(int steps) {
    try {
      for (int step = 0; step < steps && !testing::Test::HasFailure(); ++step) Step();
      End();
    } catch (const std::runtime_error& failure) {
      ADD_FAILURE() << failure.what() << "\nafter:\n" << operations_.history();
    }
  }

 private:
  void Step() {
    const uint64_t kind = operations_.Below(100);
    if (kind < 86) return operations_.Step(*mount_);
    if (kind < 89) {
      if (sim_ != nullptr) FlushAmidOperations();
    } else if (kind < 93) {
      Flush();
    } else if (kind < 95) {
      FlushBesideOpenSave();
    } else if (kind < 97) {
      End();
      Remount();
    } else if (kind < 99) {
      operations_.Note("kill");
      Remount();
    }
    ExpectEqual(mount_->TakeSnapshot(), "the mount");
    EXPECT_EQ(mount_->engine().GetStatus().errors, std::vector<std::string>())
        << operations_.history();
  }

  std::map<std::string, FileTime> Times(
      const std::function<Result<Stat>(const std::string&)>& stat) {
    std::map<std::string, FileTime> times;
    for (const auto& [path, unused] : SnapshotOf(*plain_disk_))
      times[path] = ToFileTime(Must(stat(path)).st_mtim);
    return times;
  }

  // A flush that must leave things is checked by what the later ones make of it.
  void FlushBesideOpenSave() {
    std::vector<std::string> folders = {""};
    for (const auto& [path, text] : SnapshotOf(*plain_disk_)) {
      if (text.starts_with("40")) folders.push_back(path);
    }
    const std::string path = JoinPath(folders[operations_.Below(folders.size())], "open");
    operations_.Note("flush beside " + path);
    Handle* handle = Must(mount_->OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC));
    Must(mount_->FlushNow());
    Must(mount_->Close(handle));
    Must(mount_->Unlink(path));
  }

  // Programs go on while the flush writes its stage. The daemon may be killed at any call of it.
  void FlushAmidOperations() {
    operations_.Note("flush begins");
    operations_.AllowSyncs(false);
    bool frozen = false;
    bool in_operation = false;
    sim_->SetHook([&](std::string_view call, const std::string& path) {
      if (std::exchange(in_operation, true)) return 0;
      // From the first look at a spill, or at the intent record, nodes may be frozen.
      frozen = frozen || path.ends_with("intent") ||
               (call == "stat" && path.starts_with(".tierfs/spill"));
      const bool staging = !frozen && path.starts_with(".tierfs/stage/");
      for (uint64_t count = staging ? operations_.Below(3) : 0; count > 0; --count)
        operations_.Step(*mount_);
      if (operations_.Below(20) == 0) ExpectRecoveryOfAll();
      in_operation = false;
      return 0;
    });
    const Result<FlushReport> report = mount_->FlushNow();
    sim_->SetHook({});
    Must(report);
    operations_.AllowSyncs(true);
    operations_.Note("flush ends");
  }

  void ExpectRecoveryOfAll() {
    const BorrowedRamTier copy(mount_->engine().ram_path(), true);
    const std::unique_ptr<SimDisk> disk = sim_->Clone();
    const auto next = Must(TestMount::Open(*disk, clock_, ram_.path(), settings_));
    ExpectEqual(next->TakeSnapshot(), "the recovered mount");
    Must(next->engine().End(true));
    ExpectEqual(SnapshotOf(*disk), "the recovered disk");
  }

  void Flush() {
    operations_.Note("flush");
    const auto times = Times([&](const std::string& path) { return mount_->GetStat(path); });
    EXPECT_TRUE(Must(mount_->FlushNow()).left.empty()) << operations_.history();
    ExpectEqual(SnapshotOf(disk_), "the disk");
    if (testing::Test::HasFailure()) return;
    EXPECT_EQ(Times([&](const std::string& path) { return disk_.GetStat(path); }), times)
        << operations_.history();
    EXPECT_EQ(mount_->engine().GetStatus().dirty_files, 0) << operations_.history();
  }

  void End() {
    operations_.Note("unmount");
    Must(mount_->engine().End(true));
    ExpectEqual(SnapshotOf(disk_), "the disk");
  }

  void Remount() {
    mount_.reset();
    mount_ = Must(TestMount::Open(disk_, clock_, ram_.path(), settings_));
  }

  void ExpectEqual(const Snapshot& found, const char* what) {
    EXPECT_EQ(found, SnapshotOf(*plain_disk_)) << what << " differs after:\n"
                                               << operations_.history();
  }

  Disk& disk_;
  SimDisk* const sim_;  // Null on a real disk.
  const Settings settings_;
  const TempFolder plain_;
  const TempFolder ram_{"/dev/shm"};
  const std::unique_ptr<Disk> plain_disk_ = plain_.AsDisk();
  FakeClock clock_;
  RandomOperations operations_;
  std::unique_ptr<TestMount> mount_;
};

TEST(Model, AgreesWithAPlainDirectoryOnARealDisk) {
  ForEachSeed(10, [](uint64_t seed) {
    const TempFolder folder;
    ModelRun(seed, *folder.AsDisk(), {}, 16 * kMiB).Run(250);
  });
}

TEST(Model, AgreesOverManyShortRuns) {
  ForEachSeed(100, [](uint64_t seed) {
    SimDisk disk;
    ModelRun(seed, disk, {}, 16 * kMiB).Run(300);
  });
}

TEST(Model, AgreesOnADiskWithoutHardLinks) {
  ForEachSeed(50, [](uint64_t seed) {
    SimDisk disk({.hard_links = false});
    ModelRun(seed, disk, {.hard_links = false}, 16 * kMiB).Run(300);
  });
}

TEST(Model, AgreesWhenLargeFilesSpill) {
  ForEachSeed(10, [](uint64_t seed) {
    SimDisk disk({.hard_links = seed % 4 != 0, .reflinks = seed % 3 != 0});
    ModelRun(seed, disk, {.hard_links = seed % 4 != 0, .largest_file = 3 * kMiB},
             (seed % 2 == 0 ? 6 : 24) * kMiB)
        .Run(200);
  });
}

}  // namespace
}  // namespace tierfs

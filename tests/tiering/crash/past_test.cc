// A trainer saves, diverges and goes back, under views and with a series. The power is cut, or the
// daemon killed, before each call that changes the disk. The job, each savepoint that is offered,
// and each view must then be as the job was at the end of one of its saves.
#include <fmt/core.h>

#include "tests/tiering/crash/borrowed_ram_tier.h"
#include "tests/tiering/crash/seeds.h"
#include "tests/tiering/formats/samples.h"
#include "tests/tiering/support/sim_disk.h"
#include "tests/tiering/support/views.h"
#include "tiering/disk/disk_util.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

struct PastTally {
  uint64_t power_cuts = 0;
  uint64_t kills = 0;
  uint64_t gone_back_after_kill = 0;
  uint64_t pins_after_cut = 0;
  uint64_t view_reads = 0;
  uint64_t discarded_bytes = 0;
};

class PastRun {
 public:
  PastRun(uint64_t seed, PastTally& tally)
      : random_(seed),
        tally_(tally),
        habit_(static_cast<Habit>(seed % 4)),
        size_(seed % 3 == 0 ? 300 * kKiB : 200),
        disk_({.filesystem = 1, .hard_links = seed % 5 != 0}),
        settings_{.flush = 20s, .ram = 5 * kMiB, .keep = seed % 7 == 0 ? 0U : 1U} {
    if (habit_ == kSeries) std::tie(settings_.flush, settings_.idle) = std::tuple(90s, 1h);
    if (habit_ == kSeries) settings_.latest = {Must(Pattern::Parse("checkpoint-*"))};
    mount_ = Must(TestMount::Open(disk_, clock_, ram_.path(), settings_));
    Must(mount_->MakeFolder("job"));
    Must(mount_->FlushNow());
  }

  void Run() {
    disk_.SetHook([&](std::string_view call, const std::string& path) {
      constexpr std::array kReading = {"stat", "statfs", "list",     "open",
                                       "read", "seek",   "readlink", "getxattr"};
      if (std::ranges::count(kReading, call) == 0 && !is_saving_ && random_() % 3 == 0)
        Cut(fmt::format("before {} {}", call, path));
      return 0;
    });
    for (int turn = 0; turn < 40 && !testing::Test::HasFailure(); ++turn) {
      const uint64_t choice = random_() % 16;
      is_restoring_ = true;
      if (choice == 0) GoBack();
      if (choice == 1) GoToLastGood();
      is_restoring_ = false;
      if (choice == 2) is_diverged_ = true;
      if (choice == 3 && !saves_.empty()) OpenOrCloseView();
      if (choice > 3) Save();
      Pass();
      Cut("after a turn");
      for (const auto& [view, files] : views_) {
        if (random_() % 6 != 0) continue;  // A file that has been read is open, and easy to keep.
        EXPECT_TRUE(ReadView(engine().views(), view) == files) << diary_;
        ++tally_.view_reads;
      }
    }
    disk_.SetHook({});
    tally_.discarded_bytes += engine().GetStatus().discarded_bytes;
  }

 private:
  enum Habit { kInPlace, kRenames, kRotates, kSeries };
  static constexpr std::array kNames = {"model.safetensors", "optimizer.safetensors"};

  Engine& engine() { return mount_->engine(); }
  static void Ignore(NodeId /*node*/, NodeId /*folder*/, const std::string& /*name*/) {}

  void Pass() {
    for (int second = 0; second < 4; ++second) {
      clock_.Advance(1s);
      engine().RunDueWork();
    }
    while (engine().upkeep().Step()) continue;
  }

  static FileBytes FilesOf(TestMount& mount) {
    FileBytes files;
    for (const auto& [path, text] : mount.TakeSnapshot()) {
      if (!BytesPart(text).empty()) files[path.substr(4)] = Must(mount.Read(path));
    }
    return files;
  }

  // What a trainer would resume from. With a series, older members come and go, but each is whole.
  // So it is with a pin, which may be newer than what a power cut has left beside it.
  FileBytes Newest(const FileBytes& files, bool is_pinned = false) const {
    if (!(habit_ == kSeries || (habit_ == kRotates && is_pinned)) || files.empty()) return files;
    FileBytes newest;
    for (const auto& [path, bytes] : files) {
      for (const char* name : kNames)
        EXPECT_TRUE(files.contains(JoinPath(FolderOf(path), name))) << path << diary_;
      EXPECT_TRUE(written_.at(path) == bytes) << path << diary_;
      if (FolderOf(path) == FolderOf(files.rbegin()->first)) newest[path] = bytes;
    }
    return newest;
  }

  void Save() {
    is_saving_ = true;
    ++step_;
    diary_ += fmt::format("save {}{}\n", step_, is_diverged_ ? " with NaNs" : "");
    const bool numbers = habit_ == kRotates || habit_ == kSeries;
    const std::string folder = numbers ? fmt::format("checkpoint-{:03}", step_) : "";
    const FileBytes before = FilesOf(*mount_);
    if (numbers) Must(mount_->MakeFolder("job/" + folder));
    for (const char* name : kNames) {
      const std::string path = JoinPath(folder, name);
      written_[path] = samples::Floats(step_, is_diverged_, size_);
      Must(mount_->Save(habit_ == kRenames ? "job/tmp" : "job/" + path, written_[path]));
      if (habit_ == kRenames) Must(mount_->Rename("job/tmp", "job/" + path));
    }
    if (habit_ == kRotates && before.size() > kNames.size()) {
      const std::string oldest = JoinPath("job", FolderOf(before.begin()->first));
      for (const char* name : kNames) Must(mount_->Unlink(JoinPath(oldest, name)));
      Must(mount_->RemoveFolder(oldest));
    }
    saves_.push_back(Newest(FilesOf(*mount_)));
    if (!is_diverged_) good_.push_back(Newest(saves_.back(), true));
    is_saving_ = false;
  }

  void GoBack() {
    const size_t back = 1 + random_() % 3;
    diary_ += fmt::format("back {}\n", back);
    const FileBytes before = FilesOf(*mount_);
    bool is_a_save = false;  // Not if it changes nothing.
    if (!engine().rewinder().GoBack("job", back, [&](auto&&...) { is_a_save = true; })) {
      // Only a lack of RAM or of saves is a reason. What a pin brought back was never in RAM, and
      // lasts only as long as the disk keeps it.
      EXPECT_TRUE(size_ > kKiB || back >= saves_.size() || (has_used_pin_ && settings_.keep == 0) ||
                  std::ranges::count(from_pins_, saves_.at(saves_.size() - 1 - back)) > 0)
          << diary_;
      return;
    }
    const FileBytes expected = saves_.at(saves_.size() - 1 - back);
    ExpectAmong({expected}, *mount_, "after going back");
    is_a_save = is_a_save || FilesOf(*mount_) != before;  // It need not tell of what it only adds.
    diary_ += is_a_save ? "done\n" : "no change\n";
    if (is_a_save) saves_.push_back(expected);
  }

  void GoToLastGood() {
    if (engine().GetStatus().pinned.empty()) return;
    diary_ += "last good\n";
    has_used_pin_ = true;
    Must(engine().rewinder().GoToLastGood("job", Ignore));
    ExpectAmong(good_, *mount_, "after going to the last good one");
    saves_.push_back(Newest(FilesOf(*mount_)));
    from_pins_.push_back(saves_.back());
    Must(engine().rewinder().Unpin("job"));
    is_diverged_ = false;
  }

  void OpenOrCloseView() {
    diary_ += "view\n";
    if (views_.size() == 2) {
      engine().views().Close(views_.front().first.number);
      views_.erase(views_.begin());
    }
    views_.emplace_back(Must(engine().OpenView(Layer::kSealed, "job")), FilesOf(*mount_));
  }

  void ExpectAmong(const std::vector<FileBytes>& states, TestMount& mount,
                   const std::string& when) {
    const FileBytes found = Newest(FilesOf(mount), &states == &good_);
    // A pin that joins older members makes a state that `saves_` learns only afterwards.
    if (&mount != mount_.get() && is_restoring_ && has_used_pin_ &&
        std::ranges::count(good_, Newest(found, true)) > 0)
      return;
    std::string names;
    for (const auto& [path, bytes] : found) names += " " + path;
    EXPECT_TRUE(std::ranges::count(states, found) > 0 || (&states == &saves_ && found.empty()))
        << diary_ << "The job has" << names << " " << when;
  }

  void Cut(const std::string& when) {
    if (testing::Test::HasFailure()) return;
    const bool is_kill = random_() % 3 == 0;
    ++(is_kill ? tally_.kills : tally_.power_cuts);
    const std::unique_ptr<SimDisk> disk = is_kill ? disk_.Clone() : disk_.AfterPowerCut(random_);
    const BorrowedRamTier tier(engine().ram_path(), is_kill);
    FakeClock clock;
    clock.Advance(clock_.Now() - clock.Now() + 1s);
    const auto next = Must(TestMount::Open(*disk, clock, ram_.path(), settings_));
    const std::string how = (is_kill ? "after a kill " : "after a power cut ") + when;
    EXPECT_EQ(next->engine().GetStatus().errors, std::vector<std::string>()) << diary_ << how;
    ExpectAmong(saves_, *next, how);
    EXPECT_FALSE(disk->GetStat(".tierfs/views")) << how;
    Rewinder& rewinder = next->engine().rewinder();
    const size_t back = 1 + random_() % 3;
    if (is_kill && rewinder.GoBack("job", back, Ignore)) {
      // A restore that was cut may or may not count as a save.
      const std::vector<FileBytes> exact = {
          saves_.at(saves_.size() - std::min(back + 1, saves_.size()))};
      ExpectAmong(is_restoring_ ? saves_ : exact, *next,
                  fmt::format("on going back {} {}", back, how));
      ++tally_.gone_back_after_kill;
    } else if (!next->engine().GetStatus().pinned.empty()) {
      Must(rewinder.GoToLastGood("job", Ignore));
      ExpectAmong(good_, *next, "on going to the last good one " + how);
      ++tally_.pins_after_cut;
    }
  }

  std::mt19937_64 random_;
  PastTally& tally_;
  const Habit habit_;
  const size_t size_;
  SimDisk disk_;
  Settings settings_;
  const TempFolder ram_{"/dev/shm"};
  FakeClock clock_;
  std::unique_ptr<TestMount> mount_;
  std::string diary_;
  FileBytes written_;
  std::vector<FileBytes> saves_;
  std::vector<FileBytes> good_;
  std::vector<FileBytes> from_pins_;
  std::vector<std::pair<OpenedView, FileBytes>> views_;
  int step_ = 0;
  bool is_diverged_ = false;
  bool is_saving_ = false;
  bool is_restoring_ = false;
  bool has_used_pin_ = false;
};

TEST(Rewinding, AfterAnyCutAllThatIsOfferedIsTheEndOfASave) {
  PastTally tally;
  ForEachSeed(36, [&](uint64_t seed) { PastRun(seed, tally).Run(); });
  std::cout << tally.power_cuts << " power cuts and " << tally.kills << " kills\n";
  if (!RunsEverySeed() || HasFailure()) return;
  EXPECT_GT(tally.gone_back_after_kill, 100);
  EXPECT_GT(tally.pins_after_cut, 100);
  EXPECT_GT(tally.view_reads, 100);
  EXPECT_GT(tally.discarded_bytes, 0);
}

}  // namespace
}  // namespace tierfs

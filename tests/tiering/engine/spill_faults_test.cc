// A spill is the only copy of a save, and the disk may lose part of it.
#include "tests/tiering/engine/fixture.h"

namespace tierfs {
namespace {

class SpillFaults : public EngineTest, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    settings_.ram = Settings::kSmallestRam;
    disk_ = std::make_shared<SimDisk>(DiskTraits{.hard_links = GetParam()});
    Remount();
    SaveAndFlush("model", "whole");
  }
  void ShortenTheSpill() {
    const std::string path = JoinPath(layout::kSpill, Must(disk_->List(layout::kSpill)).at(0).name);
    Must(Must(disk_->Open(path, OpenMode::kReadWrite))->Resize(kMiB));
  }
  void ExpectItStaysOffTheDiskUntilSavedAgain() {
    clock_.Advance(5s);
    Save("other", "goes");
    const FlushReport report = FlushNow();
    EXPECT_EQ(PathsOf(report.left), Strings{"model"});
    EXPECT_TRUE(report.stranded);
    EXPECT_TRUE(IsDurable("model", "whole"));
    EXPECT_TRUE(IsDurable("other", "goes"));
    SaveAndFlush("model", large_);
    EXPECT_TRUE(IsDurable("model", large_));
  }

  const std::string large_ = std::string(4 * kMiB, '\1');
};

TEST_P(SpillFaults, OneWhoseSyncFailedIsNotPublishedByTheRetryOrTheNextDaemon) {
  for (const bool killed : {false, true}) {
    SaveAndFlush("model", "whole");
    Save("model", large_);
    FailCalls("sync", EIO);
    EXPECT_FALSE(mount_->FlushNow());
    disk_->SetHook({});
    if (killed) Remount();
    ExpectItStaysOffTheDiskUntilSavedAgain();
  }
}

TEST_P(SpillFaults, OneThatWasSyncedOutlivesAFlushThatFailsLater) {
  Save("model", large_);
  int syncs = 0;
  disk_->SetHook([&](std::string_view call, const std::string&) {
    return call == "sync" && ++syncs > 1 ? EIO : 0;
  });
  EXPECT_FALSE(mount_->FlushNow());
  disk_->SetHook({});
  FlushNow();
  EXPECT_TRUE(IsDurable("model", large_));
}

TEST_P(SpillFaults, AShortOneCannotBeReadOrEdited) {
  Save("model", large_);
  ShortenTheSpill();
  EXPECT_TRUE(FailedWith(mount_->Read("model"), EIO));
  EXPECT_TRUE(FailedWith(mount_->Append("model", "more"), EIO));
  ExpectItStaysOffTheDiskUntilSavedAgain();
}

TEST_P(SpillFaults, AShortOneIsFoundByTheFlush) {
  Save("model", large_);
  ShortenTheSpill();
  EXPECT_FALSE(mount_->FlushNow());
  ExpectItStaysOffTheDiskUntilSavedAgain();
}

TEST_P(SpillFaults, AShortOneIsNotPaddedByTheRestOfItsSave) {
  Handle* save = Begin("model", large_);
  ShortenTheSpill();
  EXPECT_TRUE(FailedWith(mount_->Write(save, large_.size(), "end"), EIO));
  Close(save);
  FlushNow();
  EXPECT_TRUE(IsDurable("model", "whole"));
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutLinks, SpillFaults, testing::Bool());

}  // namespace
}  // namespace tierfs

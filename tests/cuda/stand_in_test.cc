// A save that stands in for another library's fails cleanly, or leaves a file that opens.
#include <filesystem>
#include <fstream>

#include "tests/cuda/fixture.h"

namespace tierfs::test {
namespace {

void StandIn(const TestGpu& gpu, const std::string& path, const std::string& bytes) {
  Save save(path, TIERFS_RAW);
  gpu.AddTo(save, bytes);
  save.StandIn(true);
  save.Wait();
}

TEST_F(OffMount, AStandInWritesNothing) {
  EXPECT_TRUE(FailsWith([&] { StandIn(gpu_, file_, "new"); }, EIO, "not on a tierfs mount"));
  EXPECT_TRUE(std::filesystem::is_empty(folder_));
  EXPECT_EQ(tierfs_is_on_mount(file_.c_str()), 0);
}

TEST_F(OnMount, AStandInReplacesNoFileThatIsOpen) {
  EXPECT_EQ(tierfs_is_on_mount(file_.c_str()), 1);
  StandIn(gpu_, file_, "old");
  const std::ifstream reader(file_);
  EXPECT_TRUE(FailsWith([&] { StandIn(gpu_, file_, "new"); }, EIO, "is open"));
  EXPECT_EQ(ReadFile(file_), "old");
}

TEST_F(OnMount, AStandInThatFailsHoldsNoEarlierFileBack) {
  StandIn(gpu_, PathOf("first"), Noise(kLarge, 1));
  const TestGpu capturing;
  fake::BeginCapture(capturing.stream);
  Save save(file_, TIERFS_RAW);
  save.Add("", fake::Allocate(capturing.device, kLarge), kLarge);
  save.SetStream(capturing.device, capturing.stream);
  save.StandIn(true);
  EXPECT_TRUE(FailsWith([&] { save.Wait(); }, EIO, "CUDA graph"));
  std::ofstream(file_) << "written another way";

  EXPECT_NO_THROW(Flush(folder_));
  EXPECT_TRUE(SameBytes(ReadFile(PathOnDisk("first")), Noise(kLarge, 1)));
}

TEST_F(OnMount, AStandInStillCatchesACorruptedCopy) {
  SKIP_WITHOUT_KERNEL();
  fake::CorruptNextCopy(fake::Route::kToHost);
  StandIn(gpu_, file_, Noise(kLarge, 1));
  EXPECT_TRUE(Mentions(FailureOf([&] { Flush(file_); }).message.c_str(), "saved is held back"));
}

TEST_F(OnMount, AStandInWhoseBufferChangesMeanwhileLeavesAFileThatOpens) {
  SKIP_WITHOUT_KERNEL();
  Save save(file_, TIERFS_RAW);
  char* data = gpu_.AddTo(save, Noise(kLarge, 1));
  fake::WriteBeforeNextCopy(data, Noise(kLarge, 2));
  save.StandIn(true);
  save.Wait();

  EXPECT_TRUE(SameBytes(ReadFile(file_), Noise(kLarge, 2)));
  EXPECT_EQ(Counted(TIERFS_GPU_CHECKED_BYTES), 0);
  EXPECT_NO_THROW(Flush(file_));
}

}  // namespace
}  // namespace tierfs::test

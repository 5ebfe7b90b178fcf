// A mark keeps the saves that were started inside it, however late the GPU is.
#include <filesystem>
#include <future>

#include "tests/cuda/fixture.h"

namespace tierfs::test {
namespace {

// Ends the mark while a save of "next" waits for its stream.
void EndDuringSave(const TestGpu& gpu, const std::string& file, const std::function<void()>& end) {
  fake::Hold(gpu.stream);
  Save save(file, TIERFS_RAW);
  gpu.AddTo(save, "next");
  save.Start();
  const std::future<void> ended = std::async(std::launch::async, end);
  EXPECT_EQ(ended.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  fake::Release(gpu.stream);
}

TEST_F(OnMount, FinishingAMarkWaitsForItsSaves) {
  Saving saving(folder_);
  EndDuringSave(gpu_, file_, [&] { saving.Finish(); });

  EXPECT_EQ(saving.warning(), nullptr);
  EXPECT_NO_THROW(Flush(file_));
  EXPECT_EQ(ReadFile(PathOnDisk(std::filesystem::path(file_).filename())), "next");
}

TEST_F(OnMount, AMarkThatIsNotFinishedAlsoHoldsBackASaveThatLandsLate) {
  SaveFrom(gpu_, file_, "previous");
  Flush(file_);
  std::optional<Saving> saving(folder_);
  EndDuringSave(gpu_, file_, [&] { saving.reset(); });

  EXPECT_TRUE(FailsWith([&] { Flush(file_); }, EIO, "held back"));
  EXPECT_EQ(ReadFile(PathOnDisk(std::filesystem::path(file_).filename())), "previous");
}

TEST_P(Anywhere, AMarkIsFinishedOnceAndNullIsRefused) {
  Saving saving(folder_);
  saving.Finish();

  EXPECT_TRUE(FailsWith([&] { saving.Finish(); }, EINVAL, "already ended"));
  EXPECT_EQ(tierfs_saving_begin(nullptr, nullptr), EINVAL);
  EXPECT_EQ(tierfs_saving_finish(nullptr), EINVAL);
  EXPECT_EQ(tierfs_saving_warning(nullptr), nullptr);
  tierfs_saving_free(nullptr);
}

}  // namespace
}  // namespace tierfs::test

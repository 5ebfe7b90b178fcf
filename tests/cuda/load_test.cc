// Loading one version of a file into device and host memory.
#include <unistd.h>

#include <fstream>

#include "tests/cuda/fixture.h"

namespace tierfs::test {
namespace {

TEST_P(Anywhere, ALoadToADeviceFollowsItsStreamAndIsCompleteOnReturn) {
  // More than the 8 MiB that pass through the host at a time off a mount.
  const std::string bytes = Noise(8 * kMebibyte + kSmall, 1);
  SaveFrom(gpu_, file_, bytes);
  const TestGpu other;
  const size_t size = bytes.size() - 3;
  char* data = other.Produce(std::string(size + 1, '?'));

  Load load(file_);
  load.Read(3, data, size, other.stream);

  EXPECT_EQ(load.is_direct(), mounted());
  EXPECT_EQ(load.size(), bytes.size());
  EXPECT_TRUE(SameBytes(fake::Peek(data, size + 1), bytes.substr(3) + "?"));
}

TEST_P(Anywhere, ALoadFillsPinnedAndPageableMemory) {
  const std::string bytes = Noise(kLarge, 1);
  SaveFrom(gpu_, file_, bytes);
  char* pinned = fake::AllocatePinned(gpu_.device, kLarge);
  std::string pageable(kSmall, '\0');

  Load load(file_);
  load.Read(0, pinned, kLarge);
  load.Read(kMebibyte - 1, pageable.data(), kSmall);

  EXPECT_TRUE(SameBytes({pinned, kLarge}, bytes));
  EXPECT_TRUE(SameBytes(pageable, bytes.substr(kMebibyte - 1, kSmall)));
}

TEST_P(Anywhere, AFileThatWasWrittenTheOrdinaryWayLoadsWithZerosInItsHoles) {
  const std::string part = Noise(kSmall, 1);
  (std::ofstream(file_) << part).seekp(3 * kMebibyte) << part;
  const std::string expected = part + std::string(3 * kMebibyte - kSmall, '\0') + part;
  char* data = gpu_.Produce(std::string(expected.size(), '?'));

  Load load(file_);
  load.Read(0, data, expected.size(), gpu_.stream);

  EXPECT_TRUE(SameBytes(fake::Peek(data, expected.size()), expected));
}

TEST_P(Anywhere, AnOpenLoadKeepsItsVersionThroughLaterSavesAndARelease) {
  const std::string bytes = Noise(kLarge, 0);
  SaveFrom(gpu_, file_, bytes);
  Load load(file_);
  for (int round = 1; round <= 3; ++round) SaveFrom(gpu_, file_, Noise(kLarge, round));
  tierfs_release();

  char* data = fake::Allocate(gpu_.device, kLarge);
  load.Read(0, data, kLarge);
  EXPECT_TRUE(SameBytes(fake::Peek(data, kLarge), bytes));
}

TEST_F(OnMount, AFileThatIsOnlyOnDiskIsLoadedThroughTheFilesystem) {
  std::ofstream(PathOnDisk("old")) << "on disk";
  char* data = fake::Allocate(gpu_.device, 7);

  Load load(PathOf("old"));
  load.Read(0, data, 7);

  EXPECT_FALSE(load.is_direct());
  EXPECT_EQ(fake::Peek(data, 7), "on disk");
}

TEST_F(OffMount, LoadingAFileThatIsCutShortMeanwhileIsAnError) {
  SaveFrom(gpu_, file_, "whole");
  Load load(file_);
  ASSERT_EQ(truncate(file_.c_str(), 2), 0);

  const Failure failure = FailureOf([&] { load.Read(0, fake::Allocate(gpu_.device, 5), 5); });
  EXPECT_TRUE(Mentions(failure.message.c_str(), "cut short"));
}

}  // namespace
}  // namespace tierfs::test

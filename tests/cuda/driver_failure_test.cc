// Whichever call to the driver fails, the path has one whole version and the error names the GPU.
#include <filesystem>
#include <set>

#include "tests/cuda/fixture.h"

namespace tierfs::test {
namespace {

// A buffer of each kind, on two GPUs, of which one has a snapshot.
void SaveMixture(const TestGpu& first, const TestGpu& second, const std::string& path,
                 const std::string& part) {
  Save save(path, TIERFS_RAW);
  first.AddTo(save, part);
  second.AddTo(save, part);
  char* pinned = fake::AllocatePinned(first.device, part.size());
  fake::QueueWrite(first.stream, pinned, part);
  save.Add("", pinned, part.size());
  save.Add("", part.data(), part.size());
  first.LendSnapshot(save);
  save.Wait();
}

std::string MixtureOf(const std::string& part) { return part + part + part + part; }

// The GPUs and the slot are new each time, so the calls of a first save are among those that fail.
TEST_P(Anywhere, FailingAnyOneDriverCallGivesTheRightFileOrAnErrorThatNamesTheGpu) {
  std::set<std::string> reported;
  std::string previous = "previous";
  SaveFrom(gpu_, file_, previous);
  // For the saves that outlive a failure. One flush at the end checks all their CRCs.
  std::filesystem::create_directory(PathOf("kept"));
  for (int number = 1; !HasFailure(); ++number) {
    tierfs_release();
    const TestGpu first;
    const TestGpu second;
    const std::string part = Noise(100, number);
    fake::FailCall(number);
    const Failure failure = FailureOf([&] { SaveMixture(first, second, file_, part); });
    const fake::FailedCall failed = fake::StopFailing();
    SCOPED_TRACE("call " + std::to_string(number) + " is " + failed.name);

    EXPECT_TRUE(SameBytes(ReadFile(file_), failure.code == 0 ? MixtureOf(part) : previous));
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_), {}), 2);
    if (failure.code != 0) {
      reported.insert(failed.name);
      EXPECT_EQ(failure.code, EIO);
      const int device = failed.device >= 0 ? failed.device : first.device;
      EXPECT_TRUE(Mentions(failure.message.c_str(),
                           "cannot save " + file_ + ": GPU " + std::to_string(device) +
                               " (Fake): fake error (CUDA error 999 from " + failed.name + ")"));
    } else {
      std::filesystem::rename(file_, PathOf("kept/" + std::to_string(number)));
    }

    const std::string next = Noise(200, number);
    EXPECT_NO_THROW(SaveMixture(first, second, file_, next));
    previous = MixtureOf(next);
    EXPECT_TRUE(SameBytes(ReadFile(file_), previous));
    if (failed.name.empty()) break;
  }
  EXPECT_NO_THROW(Flush(folder_));
  for (const char* name : {"cuDevicePrimaryCtxRetain", "cuEventRecord", "cuEventSynchronize",
                           "cuMemcpyDtoHAsync_v2", "cuPointerGetAttributes"}) {
    EXPECT_TRUE(reported.contains(name)) << name;
  }
  EXPECT_EQ(reported.contains("cuLaunchKernel"), kHasKernel);
}

TEST_P(Anywhere, FailingAnyOneDriverCallOfALoadGivesTheRightBytesOrAnErrorThatNamesTheGpu) {
  const std::string bytes = Noise(kLarge, 1);
  SaveFrom(gpu_, file_, bytes);
  Load load(file_);
  int errors = 0;
  for (int number = 1; !HasFailure(); ++number) {
    const TestGpu gpu;
    char* data = fake::Allocate(gpu.device, kSmall);
    fake::FailCall(number);
    const Failure failure = FailureOf([&] { load.Read(0, data, kSmall, gpu.stream); });
    const fake::FailedCall failed = fake::StopFailing();
    SCOPED_TRACE("call " + std::to_string(number) + " is " + failed.name);

    if (failure.code != 0) {
      ++errors;
      // The driver does not say whose a pointer is when it cannot look it up.
      EXPECT_TRUE(Mentions(failure.message.c_str(), failed.device >= 0 ? gpu.name() : "GPU "));
      load.Read(0, data, kSmall, gpu.stream);
    }
    EXPECT_TRUE(SameBytes(fake::Peek(data, kSmall), bytes.substr(0, kSmall)));
    if (failed.name.empty()) break;
  }
  EXPECT_GT(errors, 0);
}

// On a real GPU, a kernel that reads out of bounds costs the program its context.
TEST_P(Anywhere, ABufferThatOverrunsItsAllocationIsRefusedBeforeTheKernelReadsIt) {
  SaveFrom(gpu_, file_, "previous");
  Save save(file_, TIERFS_RAW);
  save.Add("", fake::Allocate(gpu_.device, kSmall), kLarge);

  EXPECT_TRUE(FailsWith([&] { save.Wait(); }, EIO, gpu_.name()));
  EXPECT_EQ(ReadFile(file_), "previous");
}

TEST_P(Anywhere, ASaveIsRefusedInAStreamThatIsBeingCaptured) {
  fake::BeginCapture(gpu_.stream);

  EXPECT_TRUE(FailsWith([&] { SaveFrom(gpu_, file_, "bytes"); }, EIO, "CUDA graph"));
  EXPECT_FALSE(std::filesystem::exists(file_));
}

}  // namespace
}  // namespace tierfs::test

// The checksum is taken at the source, so a bad copy cannot become a checkpoint.
#include "tests/cuda/fixture.h"

namespace tierfs::test {
namespace {

// Tensors that start at odd addresses. A null `gpu` leaves them on the host.
std::string SaveTensors(const std::string& path, tierfs_format format, const TestGpu* gpu,
                        bool snapshot) {
  const std::string bytes = Noise(kLarge, 1);
  const char* data = gpu != nullptr ? gpu->Produce(bytes) : bytes.data();
  Save save(path, format);
  size_t offset = 0;
  for (const size_t size : {size_t{1}, kSmall, kMebibyte + 1, size_t{17}, kMebibyte}) {
    save.AddTensor("at " + std::to_string(offset), data + offset, size, "U8", {size});
    offset += size;
  }
  if (gpu != nullptr) save.SetStream(gpu->device, gpu->stream);
  if (snapshot) gpu->LendSnapshot(save);
  save.Wait();
  return ReadFile(path);
}

TEST_P(Anywhere, EachFormatHasTheSameBytesFromAGpuAsFromTheHost) {
  for (const tierfs_format format :
       {TIERFS_RAW, TIERFS_SAFETENSORS, TIERFS_ZIP, TIERFS_ZIP_SERIES}) {
    const std::string expected = SaveTensors(file_, format, nullptr, false);
    for (const bool snapshot : {false, true}) {
      const std::string path = PathOf(std::to_string(format) + (snapshot ? "-snapshot" : ""));
      EXPECT_TRUE(SameBytes(SaveTensors(path, format, &gpu_, snapshot), expected)) << path;
    }
  }
  EXPECT_NO_THROW(Flush(folder_));
}

TEST_P(Anywhere, TheKernelChecksumsDeviceBuffersAndNoOthers) {
  SKIP_WITHOUT_KERNEL();
  Save save(file_, TIERFS_RAW);
  gpu_.AddTo(save, Noise(kLarge, 1));
  save.Add("", "host", 4);
  save.Wait();

  EXPECT_EQ(Counted(TIERFS_GPU_CHECKED_BYTES), kLarge);
  EXPECT_NO_THROW(Flush(file_));
}

TEST_P(Anywhere, WhereNoKernelFitsTheCpuTakesTheChecksums) {
  fake::RefuseModules(gpu_.device);
  const std::string expected = SaveTensors(file_, TIERFS_ZIP, nullptr, false);

  EXPECT_TRUE(SameBytes(SaveTensors(PathOf("in-stream"), TIERFS_ZIP, &gpu_, false), expected));
  EXPECT_TRUE(SameBytes(SaveTensors(PathOf("snapshot"), TIERFS_ZIP, &gpu_, true), expected));
  EXPECT_NO_THROW(Flush(folder_));
  EXPECT_EQ(Counted(TIERFS_GPU_CHECKED_BYTES), 0);
}

TEST_F(OnMount, ACorruptedCopyIsHeldBackUntilAGoodSaveReplacesIt) {
  SKIP_WITHOUT_KERNEL();
  std::string good = Noise(kLarge, 0);
  SaveFrom(gpu_, file_, good);
  Flush(file_);
  uint64_t seed = 0;
  // A small version is copied out of its slot, and a large one is not.
  for (const auto& [size, route] :
       {std::pair(kSmall, fake::Route::kWithinDevice), std::pair(kLarge, fake::Route::kToHost)}) {
    SCOPED_TRACE(size);
    Save save(file_, TIERFS_RAW);
    gpu_.AddTo(save, Noise(size, ++seed));
    if (route == fake::Route::kWithinDevice) gpu_.LendSnapshot(save);
    fake::CorruptNextCopy(route);
    save.Wait();

    EXPECT_TRUE(Mentions(FailureOf([&] { Flush(file_); }).message.c_str(), "saved is held back"));
    EXPECT_TRUE(SameBytes(ReadFile(PathOnDisk("saved")), good));

    good = Noise(size, ++seed);
    SaveFrom(gpu_, file_, good);
    Flush(file_);
    EXPECT_TRUE(SameBytes(ReadFile(PathOnDisk("saved")), good));
  }
}

TEST_F(OffMount, ACorruptedCopyIsAnErrorThatNamesTheGpuAndLeavesThePreviousVersion) {
  SKIP_WITHOUT_KERNEL();
  SaveFrom(gpu_, file_, "previous");
  fake::CorruptNextCopy(fake::Route::kToHost);

  EXPECT_TRUE(FailsWith([&] { SaveFrom(gpu_, file_, Noise(kLarge, 1)); }, EIO,
                        gpu_.name() + ": the copy of a buffer does not match its checksum"));
  EXPECT_EQ(ReadFile(file_), "previous");
}

}  // namespace
}  // namespace tierfs::test

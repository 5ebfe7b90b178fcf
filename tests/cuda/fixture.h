// What the tests of libtierfs share: fake GPUs, a place to save, and seeded bytes.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <tierfs/tierfs.hpp>

#include "tests/cuda/fake/controls.h"
#include "tests/cuda/real_mount.h"

#define SKIP_WITHOUT_KERNEL() \
  if (!tierfs::test::kHasKernel) GTEST_SKIP() << "the library was built without nvcc"

namespace tierfs::test {

constexpr bool kHasKernel = TIERFS_HAS_KERNEL != 0;
constexpr size_t kMebibyte = 1 << 20;
// Several tiles and a ragged end, and so large that the version stays in its slot.
constexpr size_t kLarge = 2 * kMebibyte + 12'345;
constexpr size_t kSmall = 10'007;

std::string Noise(size_t size, uint64_t seed);
std::string ReadFile(const std::string& path);
// These say where the difference is, and do not print megabytes.
testing::AssertionResult SameBytes(const std::string& actual, const std::string& expected);
testing::AssertionResult Mentions(const char* text, const std::string& part);

struct Failure {
  int code = 0;  // 0 if there was none.
  std::string message;
};
Failure FailureOf(const std::function<void()>& work);
testing::AssertionResult FailsWith(const std::function<void()>& work, int code,
                                   const std::string& part);

// A fake GPU that libtierfs has not met, with a stream of the program's.
struct TestGpu {
  // New device memory that has `bytes` once the stream has run.
  char* Produce(const std::string& bytes) const;
  // Adds such memory to the save, in step with the stream.
  char* AddTo(Save& save, const std::string& bytes) const;
  // Lends a snapshot of just the size that is needed, and returns it.
  std::span<char> LendSnapshot(Save& save) const;
  std::string name() const { return "GPU " + std::to_string(device) + " (Fake)"; }

  int device = fake::NewDevice();
  cu::Stream stream = fake::NewStream(device);
  cu::Stream side_stream = fake::NewStream(device);
};

// Every test also fails if the driver was misused, or if tierfs_release() leaves anything.
class LibraryTest : public testing::Test {
 protected:
  void Prepare(bool mounted);
  void TearDown() override;

  bool mounted() const { return mount_.has_value(); }
  std::string PathOf(const std::string& name) const { return folder_ + "/" + name; }
  std::string PathOnDisk(const std::string& name) const { return mount_->disk() + "/" + name; }
  // Since the test began.
  uint64_t Counted(tierfs_counter counter) const;
  // A whole raw save.
  static void SaveFrom(const TestGpu& gpu, const std::string& path, const std::string& bytes);

  const TestGpu gpu_{};
  std::string folder_;
  std::string file_;  // Not yet there.

 private:
  std::optional<RealMount> mount_;
  std::optional<TemporaryFolder> plain_;
  std::vector<uint64_t> counts_before_;
};

class OnMount : public LibraryTest {
  void SetUp() override { Prepare(true); }
};

class OffMount : public LibraryTest {
  void SetUp() override { Prepare(false); }
};

// Its tests run both on a mount and off one.
class Anywhere : public LibraryTest, public testing::WithParamInterface<bool> {
  void SetUp() override { Prepare(GetParam()); }
};

}  // namespace tierfs::test

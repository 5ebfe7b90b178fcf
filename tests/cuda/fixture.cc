#include "tests/cuda/fixture.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <sstream>

namespace tierfs::test {

std::string Noise(size_t size, uint64_t seed) {
  std::string bytes(size + sizeof(seed), '\0');
  char* data = bytes.data();
  for (size_t at = 0; at < size; at += sizeof(seed)) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;  // Knuth's generator.
    const uint64_t word = seed ^ (seed >> 32);
    std::memcpy(data + at, &word, sizeof(word));
  }
  bytes.resize(size);
  return bytes;
}

std::string ReadFile(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + path);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

testing::AssertionResult SameBytes(const std::string& actual, const std::string& expected) {
  if (actual == expected) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << actual.size() << " bytes differ from the expected " << expected.size() << " at "
         << std::ranges::mismatch(actual, expected).in1 - actual.begin();
}

testing::AssertionResult Mentions(const char* text, const std::string& part) {
  if (text != nullptr && std::strstr(text, part.c_str()) != nullptr)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << part << "\" is not in: " << text;
}

Failure FailureOf(const std::function<void()>& work) try {
  work();
  return {};
} catch (const Exception& exception) {
  return {exception.code(), exception.what()};
}

testing::AssertionResult FailsWith(const std::function<void()>& work, int code,
                                   const std::string& part) {
  const Failure failure = FailureOf(work);
  if (failure.code == code) return Mentions(failure.message.c_str(), part);
  return testing::AssertionFailure() << "the code is " << failure.code << ": " << failure.message;
}

char* TestGpu::Produce(const std::string& bytes) const {
  char* data = fake::Allocate(device, bytes.size());
  fake::QueueWrite(stream, data, bytes);
  return data;
}

char* TestGpu::AddTo(Save& save, const std::string& bytes) const {
  char* data = Produce(bytes);
  save.Add("", data, bytes.size());
  save.SetStream(device, stream);
  return data;
}

std::span<char> TestGpu::LendSnapshot(Save& save) const {
  const size_t size = save.SnapshotSize(device);
  char* memory = fake::Allocate(device, size);
  save.SetSnapshot(device, memory, size, side_stream);
  return {memory, size};
}

void LibraryTest::Prepare(bool mounted) {
  if (mounted && !RealMount::IsPossible()) GTEST_SKIP() << "/dev/fuse is not available";
  folder_ = mounted ? mount_.emplace().path() : plain_.emplace().path();
  file_ = PathOf("saved");
  for (int counter = 0; counter <= TIERFS_GPU_CHECKED_BYTES; ++counter)
    counts_before_.push_back(tierfs_count(static_cast<tierfs_counter>(counter)));
}

void LibraryTest::TearDown() {
  tierfs_release();
  EXPECT_EQ(tierfs_count(TIERFS_PINNED_BYTES), 0);
  EXPECT_EQ(tierfs_count(TIERFS_MAPPED_BYTES), 0);
  EXPECT_TRUE(fake::ThreadIsAsItBegan());
  for (const std::string& misuse : fake::Reset()) ADD_FAILURE() << misuse;
}

uint64_t LibraryTest::Counted(tierfs_counter counter) const {
  return tierfs_count(counter) - counts_before_.at(counter);
}

void LibraryTest::SaveFrom(const TestGpu& gpu, const std::string& path, const std::string& bytes) {
  Save save(path, TIERFS_RAW);
  gpu.AddTo(save, bytes);
  save.Wait();
}

INSTANTIATE_TEST_SUITE_P(, Anywhere, testing::Bool(),
                         [](const auto& place) { return place.param ? "OnMount" : "OffMount"; });

}  // namespace tierfs::test

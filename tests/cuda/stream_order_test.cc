// A save comes after the work that was in the caller's stream, and before what enters it later.
#include <thread>

#include "tests/cuda/fixture.h"

namespace tierfs::test {
namespace {

// The parameters: on a mount, with a snapshot, and with a caller whose work runs early.
class StreamOrder : public LibraryTest,
                    public testing::WithParamInterface<std::tuple<bool, bool, bool>> {
 protected:
  void SetUp() override {
    Prepare(std::get<0>(GetParam()));
    // Otherwise the caller's work runs as late as it may.
    if (std::get<2>(GetParam())) fake::Favour(gpu_.stream);
  }
  bool snapshots() const { return std::get<1>(GetParam()); }
};

INSTANTIATE_TEST_SUITE_P(, StreamOrder,
                         testing::Combine(testing::Bool(), testing::Bool(), testing::Bool()),
                         [](const auto& row) {
                           return std::string(std::get<0>(row.param) ? "OnMount" : "OffMount") +
                                  (std::get<1>(row.param) ? "WithSnapshot" : "InStream") +
                                  (std::get<2>(row.param) ? "CallerEarly" : "CallerLate");
                         });

TEST_P(StreamOrder, TheFileHasWhatEarlierWorkWroteAndNothingOfLaterWork) {
  const std::string large = Noise(kLarge, 1);
  const std::string small = Noise(kSmall, 2);
  std::string on_host = "between";
  Save save(file_, TIERFS_RAW);
  char* first = gpu_.AddTo(save, large);
  save.Add("", on_host.data(), on_host.size());
  char* second = gpu_.AddTo(save, small);
  if (snapshots()) gpu_.LendSnapshot(save);

  // Off a mount, the start does the whole save.
  if (mounted()) fake::Hold(gpu_.stream);
  save.Start();
  on_host.assign("changed");
  fake::QueueWrite(gpu_.stream, first, Noise(kLarge, 3));
  fake::QueueWrite(gpu_.stream, second, Noise(kSmall, 4));
  fake::Release(gpu_.stream);
  save.Wait();

  EXPECT_TRUE(SameBytes(ReadFile(file_), large + "between" + small));
  EXPECT_NO_THROW(Flush(file_)) << "the checksum is of other bytes";
  EXPECT_EQ(save.warning() == nullptr, mounted());
  EXPECT_EQ(Counted(TIERFS_DIRECT_SAVES), mounted() ? 1 : 0);
  EXPECT_EQ(Counted(TIERFS_SNAPSHOTS), mounted() && snapshots() ? 1 : 0);
}

TEST_F(OnMount, StartReturnsWhileTheStreamIsHeldAndThePreviousVersionStaysUntilItRuns) {
  SaveFrom(gpu_, file_, "previous");
  fake::Hold(gpu_.stream);
  Save save(file_, TIERFS_RAW);
  gpu_.AddTo(save, "next");

  save.Start();
  EXPECT_EQ(ReadFile(file_), "previous");
  fake::Release(gpu_.stream);
  save.Wait();
  EXPECT_EQ(ReadFile(file_), "next");
}

TEST_F(OnMount, WithASnapshotLaterWorkDoesNotWaitForTheCopyToTheHost) {
  const std::string earlier = Noise(kLarge, 1);
  const std::string later = Noise(kLarge, 2);
  Save save(file_, TIERFS_RAW);
  char* data = gpu_.AddTo(save, earlier);
  const std::span<char> snapshot = gpu_.LendSnapshot(save);
  fake::HoldCopiesToHost(true);

  save.Start();
  fake::QueueWrite(gpu_.stream, data, later);
  // The snapshot is free for whatever enters the side stream now.
  fake::QueueWrite(gpu_.side_stream, snapshot.data(), Noise(snapshot.size(), 3));
  fake::Favour(gpu_.side_stream);
  fake::Synchronize(gpu_.stream);
  EXPECT_TRUE(SameBytes(fake::Peek(data, kLarge), later));
  EXPECT_EQ(Counted(TIERFS_DIRECT_SAVES), 0);

  fake::HoldCopiesToHost(false);
  save.Wait();
  EXPECT_TRUE(SameBytes(ReadFile(file_), earlier));
  EXPECT_NO_THROW(Flush(file_));
}

TEST_F(OnMount, ASnapshotThatIsOneByteShortIsNotUsed) {
  const std::string bytes = Noise(kSmall, 1);
  Save save(file_, TIERFS_RAW);
  gpu_.AddTo(save, bytes);
  const size_t size = save.SnapshotSize(gpu_.device) - 1;
  save.SetSnapshot(gpu_.device, fake::Allocate(gpu_.device, size), size, gpu_.side_stream);
  save.Wait();

  EXPECT_TRUE(SameBytes(ReadFile(file_), bytes));
  EXPECT_EQ(Counted(TIERFS_SNAPSHOTS), 0);
}

TEST_P(Anywhere, WithNoStreamGivenASaveFollowsTheDefaultStream) {
  char* data = fake::Allocate(gpu_.device, 6);
  fake::QueueWrite(fake::DefaultStream(gpu_.device), data, "output");
  Save save(file_, TIERFS_RAW);
  save.Add("", data, 6);
  save.Wait();

  EXPECT_EQ(ReadFile(file_), "output");
}

TEST_P(Anywhere, APinnedBufferIsReadAfterItsStreamHasFilledItAndBeforeStartReturns) {
  for (const bool stream_is_given : {true, false}) {
    const std::string bytes = Noise(kSmall, stream_is_given ? 1 : 2);
    char* pinned = fake::AllocatePinned(gpu_.device, kSmall);
    fake::QueueWrite(stream_is_given ? gpu_.stream : fake::DefaultStream(gpu_.device), pinned,
                     bytes);
    Save save(file_, TIERFS_RAW);
    save.Add("", pinned, kSmall);
    if (stream_is_given) save.SetStream(gpu_.device, gpu_.stream);

    save.Start();
    std::fill_n(pinned, kSmall, '\0');
    save.Wait();
    EXPECT_TRUE(SameBytes(ReadFile(file_), bytes)) << "stream given: " << stream_is_given;
  }
}

TEST_P(Anywhere, OneSaveTakesBuffersFromTwoGpusEachInItsOwnStream) {
  const TestGpu other;
  Save save(file_, TIERFS_RAW);
  std::string expected;
  for (const TestGpu* gpu : {&gpu_, &other, &other, &gpu_, &gpu_, &other}) {
    const std::string bytes = Noise(kSmall + expected.size(), expected.size());
    gpu->AddTo(save, bytes);
    expected += bytes;
  }
  gpu_.LendSnapshot(save);
  save.Wait();

  EXPECT_TRUE(SameBytes(ReadFile(file_), expected));
  EXPECT_NO_THROW(Flush(file_));
  EXPECT_EQ(Counted(TIERFS_REGISTRATIONS), mounted() ? 1 : 0);
}

TEST_F(OnMount, AThreadsSavesAppearInTheOrderInWhichItStartedThem) {
  Save weights(PathOf("weights"), TIERFS_RAW);
  gpu_.AddTo(weights, "weights");
  Save marker(PathOf("marker"), TIERFS_RAW);
  marker.Add("", "done", 4);
  fake::Hold(gpu_.stream);
  weights.Start();
  marker.Start();

  // Another thread's save does not wait for them, and gives the marker the time to jump the queue.
  std::jthread([&] { EXPECT_NO_THROW(SaveFrom(TestGpu(), file_, "other")); }).join();
  EXPECT_EQ(Counted(TIERFS_DIRECT_SAVES), 1);
  fake::Release(gpu_.stream);
  marker.Wait();
  EXPECT_EQ(ReadFile(PathOf("weights")), "weights");
}

TEST_P(Anywhere, SeveralThreadsSaveAtOnceFromSharedGpus) {
  constexpr int kSavers = 4;
  constexpr int kRounds = 8;
  const std::array devices = {gpu_.device, fake::NewDevice()};
  const auto save_often = [&](int saver) {
    const TestGpu gpu{.device = devices[saver % 2]};
    const std::string own = PathOf("of-" + std::to_string(saver));
    for (int round = 0; round < kRounds; ++round) {
      const std::string bytes = Noise(kSmall * (round + 1), saver * kRounds + round);
      Save save(own, TIERFS_RAW);
      gpu.AddTo(save, bytes);
      if (round % 2 == 1) gpu.LendSnapshot(save);
      save.Start();
      SaveFrom(gpu, file_, std::string(kSmall, static_cast<char>('a' + saver)));
      save.Wait();
      EXPECT_TRUE(SameBytes(ReadFile(own), bytes));
    }
  };
  std::array<std::jthread, kSavers> threads;
  for (int saver = 0; saver < kSavers; ++saver)
    threads[saver] = std::jthread([&, saver] { EXPECT_NO_THROW(save_often(saver)); });
  for (std::jthread& thread : threads) thread.join();

  const std::string shared = ReadFile(file_);
  EXPECT_TRUE(SameBytes(shared, std::string(kSmall, shared.at(0))));
  EXPECT_NO_THROW(Flush(folder_));
  EXPECT_EQ(Counted(TIERFS_DIRECT_SAVES), mounted() ? 2 * kSavers * kRounds : 0);
}

}  // namespace
}  // namespace tierfs::test

// A slot is registered with the driver once, and nothing stays pinned that is not needed.
#include "tests/cuda/fixture.h"

namespace tierfs::test {
namespace {

TEST_F(OnMount, SlotsAreRegisteredOnceWhileTheSizeChangesWithinThem) {
  // A file takes turns in two slots.
  SaveFrom(gpu_, file_, Noise(3 * kMebibyte, 1));
  SaveFrom(gpu_, file_, Noise(3 * kMebibyte, 2));
  const size_t registered = fake::RegisteredBytes();
  const size_t handles = fake::LiveStreamsAndEvents();
  ASSERT_EQ(Counted(TIERFS_REGISTRATIONS), 2);

  for (const size_t size : {kLarge, 3 * kMebibyte + 1, kLarge + 1, 3 * kMebibyte - 1}) {
    const std::string bytes = Noise(size, size);
    SaveFrom(gpu_, file_, bytes);
    EXPECT_TRUE(SameBytes(ReadFile(file_), bytes));
    EXPECT_EQ(Counted(TIERFS_REGISTRATIONS), 2) << size;
    EXPECT_EQ(fake::RegisteredBytes(), registered);
  }
  EXPECT_EQ(fake::LiveStreamsAndEvents(), handles);
}

TEST_F(OnMount, SlotsThatSavesHaveOutgrownAreUnregistered) {
  size_t size = kLarge;
  for (int round = 0; round < 6; ++round, size += kMebibyte) {
    SaveFrom(gpu_, file_, std::string(size, 'x'));
    EXPECT_LE(fake::RegisteredBytes(), 2 * (size + kMebibyte)) << size;
    EXPECT_EQ(tierfs_count(TIERFS_PINNED_BYTES), fake::RegisteredBytes());
  }
  EXPECT_EQ(Counted(TIERFS_REGISTRATIONS), 6);
}

TEST_F(OnMount, ReleaseWaitsForSavesAndUnregistersEverySlotAndTheFilesStay) {
  const std::string bytes = Noise(kLarge, 1);
  SaveFrom(gpu_, PathOf("earlier"), bytes);
  Save save(file_, TIERFS_RAW);
  gpu_.AddTo(save, bytes);
  save.Start();
  ASSERT_GE(fake::RegisteredBytes(), 2 * kLarge);

  tierfs_release();
  EXPECT_EQ(fake::RegisteredBytes(), 0);
  EXPECT_TRUE(SameBytes(ReadFile(PathOf("earlier")), bytes));
  EXPECT_TRUE(SameBytes(ReadFile(file_), bytes));

  SaveFrom(gpu_, file_, "after");
  EXPECT_EQ(ReadFile(file_), "after");
  EXPECT_EQ(Counted(TIERFS_DIRECT_SAVES), 3);
}

TEST_F(OnMount, ASlotThatCannotBeRegisteredStillTakesTheSaveWithAWarning) {
  fake::RefuseRegistration(true);
  for (const bool snapshot : {false, true}) {
    const std::string bytes = Noise(kLarge, snapshot ? 1 : 2);
    Save save(file_, TIERFS_RAW);
    gpu_.AddTo(save, bytes);
    if (snapshot) gpu_.LendSnapshot(save);
    save.Wait();

    EXPECT_TRUE(Mentions(save.warning(), "cannot be pinned"));
    EXPECT_TRUE(Mentions(save.warning(), gpu_.name() + ": out of memory"));
    Flush(file_);
    EXPECT_TRUE(SameBytes(ReadFile(PathOnDisk("saved")), bytes));
  }
  EXPECT_EQ(Counted(TIERFS_DIRECT_SAVES), 2);
  EXPECT_EQ(tierfs_count(TIERFS_PINNED_BYTES), 0);
}

TEST_F(OnMount, ASaveOfHostBuffersRegistersNothing) {
  Save save(file_, TIERFS_RAW);
  save.Add("", "host", 4);
  save.Wait();

  EXPECT_EQ(Counted(TIERFS_DIRECT_SAVES), 1);
  EXPECT_EQ(fake::RegisteredBytes(), 0);
}

}  // namespace
}  // namespace tierfs::test

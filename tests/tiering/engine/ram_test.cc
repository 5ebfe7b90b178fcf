// The slots, the bytes held in them, and what happens when they run out.
#include "tests/tiering/crash/seeds.h"
#include "tests/tiering/engine/fixture.h"

namespace tierfs {
namespace {

std::string Flatten(const RamBytes& bytes, uint64_t offset = 0, uint64_t length = UINT64_MAX) {
  std::string flat;
  for (const std::string_view view : bytes.Gather(offset, length)) flat += view;
  return flat;
}

void Overwrite(std::string& model, uint64_t offset, std::string_view bytes) {
  model.resize(std::max(model.size(), offset + bytes.size()));
  model.replace(offset, bytes.size(), bytes);
}

class Slots : public testing::Test {
 protected:
  static constexpr uint64_t kLimit = 24 * kMiB;

  std::unique_ptr<SlotPool> OpenPool() {
    return Must(SlotPool::Create(Must(OpenAt(AT_FDCWD, path_, O_RDWR | O_CREAT, 0600)), kLimit));
  }
  uint64_t BytesInTmpfs() const {
    Stat file{};
    EXPECT_EQ(stat(path_.c_str(), &file), 0);
    return file.st_blocks * 512;
  }
  bool Write(RamBytes& bytes, uint64_t offset, std::string_view with) {
    Retired retired;
    return bytes.Write(*pool_, offset, with, retired);
  }

  TempFolder ram_{"/dev/shm"};
  std::string path_ = ram_.path() + "/pool";
  std::unique_ptr<SlotPool> pool_ = OpenPool();
};

TEST_F(Slots, AFreedSlotIsRecycledUntilSparesAreGivenBack) {
  const uint64_t position = pool_->Allocate(kMiB).position();
  EXPECT_EQ(pool_->spare_bytes(), kMiB);
  EXPECT_EQ(pool_->Allocate(kMiB).position(), position);
  EXPECT_EQ(pool_->resident_bytes(), kMiB);
  pool_->FreeSpares();
  EXPECT_EQ(pool_->resident_bytes(), 0U);
  EXPECT_EQ(BytesInTmpfs(), 0U);
}

TEST_F(Slots, SmallFilesShareAChunkWithoutOverlapping) {
  std::map<uint64_t, Slot> slots;
  for (int i = 0; i < 4096; ++i) {
    const Slot slot = pool_->Allocate(200);
    ASSERT_EQ(slot.capacity(), 256U);
    ASSERT_EQ(slot.position() % 256, 0U);
    slots[slot.position()] = slot;
  }
  EXPECT_EQ(slots.size(), 4096U);
  EXPECT_EQ(pool_->resident_bytes(), kMiB);
}

TEST_F(Slots, AllocationFailsAtTheLimitUntilTheLastReferenceGoes) {
  std::vector<Slot> slots;
  while (Slot slot = pool_->Allocate(kMiB)) slots.push_back(std::move(slot));
  EXPECT_EQ(slots.size(), kLimit / kMiB);
  EXPECT_EQ(BytesInTmpfs(), kLimit);
  Slot shared = slots.back();
  slots.pop_back();
  EXPECT_FALSE(pool_->Allocate(1));
  shared = {};
  EXPECT_TRUE(pool_->Allocate(1));
}

TEST_F(Slots, ALaterPoolAdoptsASlotOnceAndFreesTheRest) {
  uint64_t position = 0;
  {
    const Slot unwanted = pool_->Allocate(kMiB);
    const Slot wanted = pool_->Allocate(kMiB);
    wanted.data()[0] = 'w';
    position = wanted.position();
  }
  pool_ = OpenPool();
  const Slot adopted = pool_->Adopt(position, kMiB);
  ASSERT_TRUE(adopted);
  EXPECT_FALSE(pool_->Adopt(position, kMiB));
  EXPECT_FALSE(pool_->Adopt(1, 128));
  EXPECT_FALSE(pool_->Adopt(kLimit, kMiB));
  pool_->FinishAdoption();
  EXPECT_EQ(adopted.data()[0], 'w');
  EXPECT_EQ(pool_->resident_bytes(), kMiB);
}

TEST_F(Slots, OldBytesNeverShowThroughAHole) {
  RamBytes bytes;
  ASSERT_TRUE(Write(bytes, 0, std::string(3 * kMiB, 'x')));
  Retired retired;
  bytes.Resize(1, retired);
  retired.clear();
  std::string model = "x";
  for (const uint64_t offset : {kKiB, 2 * kMiB - 1, 2 * kMiB + 5}) {
    ASSERT_TRUE(Write(bytes, offset, "y"));
    Overwrite(model, offset, "y");
  }
  bytes.Resize(3 * kMiB, retired);
  model.resize(3 * kMiB);
  EXPECT_EQ(pool_->resident_bytes(), 3 * kMiB);
  EXPECT_TRUE(Flatten(bytes) == model);
}

TEST_F(Slots, HolesTakeNoRoomAndCanBeSought) {
  RamBytes bytes;
  ASSERT_TRUE(Write(bytes, 100 * kGiB, "data"));
  EXPECT_EQ(bytes.stored(), 4U);
  EXPECT_EQ(Must(bytes.Seek(0, SEEK_HOLE)), 0U);
  EXPECT_EQ(Must(bytes.Seek(0, SEEK_DATA)), 100 * kGiB);
  EXPECT_EQ(Must(bytes.Seek(100 * kGiB, SEEK_HOLE)), bytes.size());
  EXPECT_TRUE(FailedWith(bytes.Seek(bytes.size(), SEEK_DATA), ENXIO));
}

TEST_F(Slots, AnAppendSharesItsSlotsAndAnOverwriteCopiesOnlyOne) {
  const std::string model(3 * kMiB + 10, 'a');
  RamBytes original;
  ASSERT_TRUE(Write(original, 0, model));
  RamBytes copy = original;
  ASSERT_TRUE(Write(copy, copy.size(), "more"));
  EXPECT_EQ(pool_->resident_bytes(), 4 * kMiB);
  ASSERT_TRUE(Write(copy, kMiB, "b"));
  EXPECT_EQ(pool_->resident_bytes(), 5 * kMiB);
  EXPECT_TRUE(Flatten(original) == model);

  ASSERT_TRUE(Write(original, original.size(), "else"));
  EXPECT_EQ(Flatten(copy, model.size()), "more");
}

TEST_F(Slots, BytesAndTheirCopiesBehaveAsStrings) {
  ForEachSeed(20, [&](uint64_t seed) {
    std::mt19937_64 random(seed);
    const auto any_length = [&] { return 1 + random() % (uint64_t{1} << (random() % 21)); };
    RamBytes bytes;
    RamBytes earlier;
    std::string model;
    std::string earlier_model;
    for (int step = 0; step < 40; ++step) {
      SCOPED_TRACE(step);
      const uint64_t offset =
          random() % 3 == 0 ? model.size() % (3 * kMiB) : random() % 3 * kMiB + any_length() - 1;
      const uint64_t length = any_length();
      Retired retired;
      if (const uint64_t choice = random() % 8; choice == 0) {
        bytes.Resize(offset, retired);
        model.resize(offset);
      } else if (choice == 1) {
        ASSERT_TRUE(bytes.Zero(*pool_, offset, length, retired));
        const size_t size = model.size();
        Overwrite(model, offset, std::string(length, '\0'));
        model.resize(size);
      } else if (choice == 2) {
        earlier = bytes;
        earlier_model = model;
      } else {
        const std::string with(length, static_cast<char>('A' + step));
        ASSERT_TRUE(bytes.Write(*pool_, offset, with, retired));
        Overwrite(model, offset, with);
      }
      ASSERT_TRUE(Flatten(bytes) == model);
      ASSERT_TRUE(Flatten(earlier) == earlier_model);
      const uint64_t from = random() % (model.size() + 1);
      ASSERT_TRUE(Flatten(bytes, from, length) == model.substr(from, length));

      std::string patched = earlier_model;
      for (const Piece& piece : bytes.ChangesSince(earlier))
        Overwrite(patched, piece.offset, piece.bytes);
      patched.resize(bytes.size());
      ASSERT_TRUE(patched == model);
    }
  });
  EXPECT_EQ(pool_->spare_bytes(), pool_->resident_bytes());
}

class SmallRam : public EngineTest {
 protected:
  SmallRam() { settings_.ram = 8 * kMiB; }
};

TEST_F(SmallRam, RewritingRecyclesTheSlotsOfTheSaveBeforeLast) {
  settings_.history = 0;
  Remount();
  for (int step = 0; step < 10; ++step) Save("model", Checkpoint(step, 2 * kMiB - kKiB));
  EXPECT_EQ(status().ram_bytes / kMiB, 4U);
  EXPECT_EQ(status().flushed_bytes, 0U);
}

TEST_F(SmallRam, CleanCopiesAreDroppedBeforeAnythingSpills) {
  SaveAndFlush("first", Checkpoint(1, 5 * kMiB));
  Save("second", Checkpoint(2, 5 * kMiB));
  EXPECT_EQ(status().spilled_bytes, 0U);
  EXPECT_TRUE(InMount("first") == Checkpoint(1, 5 * kMiB));
}

TEST_F(SmallRam, ASaveLargerThanTheLimitSpillsAndIsPublishedWholeWithoutACopy) {
  SaveAndFlush("model", Checkpoint(1));
  const std::string large = Checkpoint(2, 10 * kMiB);
  Handle* save = Begin("model", large);
  EXPECT_LE(status().ram_bytes, settings_.ram);
  EXPECT_EQ(status().spilled_bytes, large.size());
  EXPECT_TRUE(InMount("model") == large);
  FlushNow();
  EXPECT_TRUE(OnDisk("model") == Checkpoint(1));

  Close(save);
  FlushNow();
  EXPECT_TRUE(OnDisk("model") == large);
  EXPECT_EQ(status().flushed_bytes, Checkpoint(1).size() + large.size());
  EXPECT_EQ(OnDiskAt(layout::kSpill).size(), 0U);
}

TEST_F(SmallRam, PressureBringsTheFlushForwardToTheNextQuiet) {
  Save("first", Checkpoint(1, 5 * kMiB));
  Save("second", Checkpoint(2, 5 * kMiB));
  Pass(kQuiet);
  EXPECT_EQ(status().dirty_bytes, 0U);
  EXPECT_TRUE(OnDisk("first") == Checkpoint(1, 5 * kMiB));
  EXPECT_TRUE(OnDisk("second") == Checkpoint(2, 5 * kMiB));
}

TEST_F(SmallRam, AWriteFailsOnlyWhenRamAndDiskAreBothFullAndDisplacesNothing) {
  SaveAndFlush("model", "one");
  disk_->SetCapacity(kMiB);
  Handle* save = Begin("model", std::string(7 * kMiB, 'x'));
  EXPECT_TRUE(FailedWith(mount_->Write(save, 7 * kMiB, "x"), ENOSPC));
  Close(save);
  EXPECT_EQ(PathsOf(FlushNow().held_back), Strings{"model"});
  EXPECT_TRUE(OnDisk("model") == "one");
}

TEST_F(SmallRam, AFlushThatFindsTheDiskFullDropsKeptVersions) {
  disk_->SetCapacity(250 * kKiB);
  for (int step = 1; step <= 3; ++step) SaveAndFlush("model", Checkpoint(step, 100 * kKiB));
  EXPECT_TRUE(OnDisk("model") == Checkpoint(3, 100 * kKiB));
}

TEST_F(SmallRam, ForceEmptiesAFullDiskByRemovingFirst) {
  disk_->SetCapacity(150 * kKiB);
  SaveAndFlush("step-1", Checkpoint(1, 100 * kKiB));
  Save("step-2", Checkpoint(2, 100 * kKiB));
  Must(mount_->Unlink("step-1"));
  EXPECT_TRUE(FailedWith(mount_->FlushNow(), ENOSPC));
  EXPECT_TRUE(Mentions(status().errors, "step-2: No space"));
  EXPECT_TRUE(OnDiskAt("step-") == Strings{Checkpoint(1, 100 * kKiB)});
  FlushNow(true);
  EXPECT_TRUE(OnDiskAt("step-") == Strings{Checkpoint(2, 100 * kKiB)});
}

TEST_F(SmallRam, FreeSpaceIsTheDisksLessWhatIsPending) {
  disk_->SetCapacity(100 * kMiB);
  Save("model", std::string(kMiB, 'x'));
  const Space space = Must(engine().GetSpace());
  EXPECT_EQ(space.f_bavail, Must(disk_->GetSpace()).f_bavail - kMiB / space.f_frsize);
}

std::string LongName(int number) { return std::string(240, 'n') + std::to_string(number); }

TEST_F(SmallRam, AJournalThatOutgrowsItsShareIsEmptiedByAFlush) {
  int count = 0;
  for (; status().flushes == 0 && count < 10000; ++count) {
    Must(mount_->Make(LongName(count), S_IFIFO | 0644));
    if (count % 100 == 99) {
      ASSERT_LE(status().ram_bytes, settings_.JournalShare());
    }
  }
  EXPECT_EQ(status().flushes, 1U);
  EXPECT_EQ(std::ssize(Must(disk_->List(""))), count);  // With .tierfs, and without the last.
}

TEST_F(SmallRam, AFlushForTheJournalInMidSaveLetsRemovalsWaitAndStatusSaysSo) {
  SaveAndFlush("step-1", "one");
  Must(mount_->Unlink("step-1"));
  Must(mount_->MakeFolder("step-2"));
  for (int i = 0; !disk_->GetStat("step-2") && i < 10000; ++i) Save("step-2/" + LongName(i), "");
  EXPECT_EQ(OnDisk("step-1"), "one");
  EXPECT_TRUE(Mentions(status().warnings, "did not pause"));
}

TEST_F(SmallRam, AJournalThatOtherJobsFillCutsNoMarkedSave) {
  Must(mount_->MakeFolder("marked"));
  FlushNow();
  const std::unique_ptr<Mark> mark = Must(engine().BeginMark("marked"));
  for (const char* name : {"marked/a", "marked/b", "marked/c"}) Save(name, "bytes");
  for (int job = 0; status().flushes < 2; ++job) Must(mount_->MakeFolder(std::to_string(job)));
  EXPECT_FALSE(disk_->GetStat("marked/a"));
}

TEST_F(SmallRam, AFullJournalRefusesNewNamesOnlyWhileTheDiskFails) {
  FailCalls("create", ENOSPC);
  Status made;
  for (int i = 0; made && i < 10000; ++i) made = mount_->Make(LongName(i), S_IFIFO | 0644);
  EXPECT_TRUE(FailedWith(made, ENOSPC));
  EXPECT_LE(status().ram_bytes, settings_.ram);
  disk_->SetHook({});
  clock_.Advance(1min);
  EXPECT_TRUE(mount_->Save("model", "one"));
}

}  // namespace
}  // namespace tierfs

// Which versions are certainly broken, and what those may displace.
#include "tests/tiering/crash/seeds.h"
#include "tests/tiering/engine/fixture.h"

namespace tierfs {
namespace {

constexpr const char* kModel = "model.safetensors";

class Gaps : public EngineTest {
 protected:
  void SetUp() override {
    Remount();
    SaveAndFlush(kModel, old_);
  }
  static std::string Tensors(char fill) {
    std::string header = R"({"w":{"dtype":"U8","shape":[15872],"data_offsets":[0,15872]}})";
    header.resize(504, ' ');
    return samples::Little(header.size(), 8) + header + std::string(15872, fill);
  }
  void Put(Handle* save, uint64_t begin, uint64_t end) {
    Must(mount_->Write(save, begin, new_.substr(begin, end - begin)));
  }
  void Resize(Handle* save, uint64_t size) {
    Must(mount_->files().Mutate(*save, {Mutation::Kind::kResize, size}));
  }
  bool Passes() {
    const bool is_held = !FlushNow().held_back.empty();
    EXPECT_TRUE(OnDisk(kModel) == (is_held ? old_ : InMount(kModel)));
    return !is_held;
  }

  const std::string old_ = Tensors('o');
  const std::string new_ = Tensors('n');
};

TEST_F(Gaps, ASparseCopyThatSetsItsSizeLastPasses) {
  Handle* save = Begin(kModel, "");
  Put(save, 0, 1001);
  Put(save, 5003, 6000);
  Resize(save, new_.size());
  Close(save);
  EXPECT_TRUE(Passes());
}

TEST_F(Gaps, ASparseCopyThatSetsItsSizeFirstPasses) {
  Handle* save = Begin(kModel, "");
  Resize(save, new_.size());
  Put(save, 0, 4096);
  Put(save, 8192, 12288);
  Close(save);
  EXPECT_TRUE(Passes());
}

// As `rsync --sparse --preallocate`.
TEST_F(Gaps, ASparseCopyThatEndsPastWhatItAllocatedPasses) {
  for (const bool ends_in_zeros : {false, true}) {
    Handle* save = Begin(kModel, "");
    Must(mount_->files().Mutate(*save,
                                {.kind = Mutation::Kind::kAllocate, .length = new_.size() - 1}));
    Put(save, 0, 1001);
    ends_in_zeros ? Resize(save, new_.size()) : Put(save, 5003, new_.size());
    Close(save);
    EXPECT_TRUE(Passes());
  }
}

TEST_F(Gaps, ASizedFileThatIsFilledOutOfOrderPassesOnlyWhenFull) {
  for (const uint64_t end : {8191, 8192}) {
    Handle* save = Begin(kModel, "");
    Resize(save, new_.size());
    Put(save, 8192, new_.size());
    Put(save, 0, end);
    Put(save, 0, 4096);  // The count of bytes written says nothing.
    Close(save);
    EXPECT_EQ(Passes(), end == 8192);
  }
}

TEST_F(Gaps, OneBetweenThePartsOfTwoWritersIsHeldBack) {
  Handle* first = Begin(kModel, "");
  Handle* second = Begin(kModel, "", O_WRONLY);
  Put(first, 0, 4096);
  Put(second, 8192, new_.size());
  Close(first);
  Close(second);
  EXPECT_FALSE(Passes());
}

TEST_F(Gaps, AnEditOfAHalfFilledFilePassesOnlyWhenItFillsIt) {
  Handle* save = Begin(kModel, "");
  Resize(save, new_.size());
  Put(save, 0, 4096);
  Close(save);
  for (const uint64_t end : {uint64_t{8192}, new_.size()}) {
    Handle* edit = Begin(kModel, "", O_WRONLY);
    Put(edit, 4096, end);
    Close(edit);
    EXPECT_EQ(Passes(), end == new_.size());
  }
}

TEST_F(Gaps, ASaveThatASecondWriterTruncatedPassesOnlyIfThatOneCatchesUp) {
  for (const uint64_t reached : {8191, 8192}) {
    SaveAndFlush("any format", "whole");
    const std::string bytes(16384, '\1');
    Handle* first = Begin("any format", bytes.substr(0, 8192));
    Handle* second = Begin("any format", bytes.substr(0, 100));
    Must(mount_->Write(first, 8192, bytes.substr(8192)));
    Must(mount_->Write(second, 100, bytes.substr(100, reached - 100)));
    Close(first);
    Close(second);
    Remount();
    FlushNow();
    EXPECT_TRUE(OnDisk("any format") == (reached == 8192 ? bytes : "whole"));
  }
}

TEST_F(Gaps, ALogThatWasEmptiedUnderItsWriterPasses) {
  SaveAndFlush("output", "first run\n");
  Handle* log = Begin("output", "one\n");
  Must(mount_->Truncate("output", 0));
  Must(mount_->Write(log, 4, "two\n"));
  Close(log);
  FlushNow();
  EXPECT_EQ(OnDisk("output"), std::string(4, '\0') + "two\n");
}

TEST(HolesTest, AreJustTheBytesThatNobodyWrote) {
  ForEachSeed(300, [](uint64_t seed) {
    std::mt19937_64 random(seed);
    Holes holes;
    std::vector<bool> written;
    for (size_t step = 0; step < 30; ++step) {
      const std::string bytes(1 + random() % 20, 'x');
      const bool resizes = step > 1 && random() % 5 == 0;
      const Mutation change{resizes ? Mutation::Kind::kResize : Mutation::Kind::kWrite,
                            random() % 40, resizes ? "" : std::string_view(bytes)};
      holes.Note(change, written.size(), 1 + step % 2, false);
      written.resize(change.SizeAfter(written.size()));
      std::fill_n(written.begin() + static_cast<ptrdiff_t>(change.offset), change.bytes.size(),
                  true);
      if (step == 0) continue;
      ASSERT_EQ(holes.Unwritten(), std::ranges::count(written, false) > 0);
    }
  });
}

using Rank = EngineTest;

TEST_F(Rank, AFragmentDisplacesNoFileThatMayBeWhole) {
  SaveAndFlush("on disk", "of no known format");
  Save("in RAM", "of no known format");
  Save("source", Fragment(1));
  SaveAndFlush("renamed over", "of no known format");
  Must(mount_->Rename("source", "renamed over"));
  for (const char* name : {"on disk", "in RAM"}) Save(name, Fragment(1));
  const Strings names = {"in RAM", "on disk", "renamed over"};
  EXPECT_EQ(PathsOf(FlushNow().held_back), names);
  for (const std::string& name : names) EXPECT_EQ(OnDisk(name), "of no known format");
}

TEST_F(Rank, AFragmentDisplacesAFragment) {
  SaveAndFlush("model", Fragment(1));
  SaveAndFlush("model", Fragment(2));
  EXPECT_EQ(OnDisk("model"), Fragment(2));
}

TEST_F(Rank, AnEmptyFileDisplacesNoneWhoseFormatIsKnownOrNamed) {
  const std::string unfamiliar = samples::Npy("|O", "(4,)", 4);
  WriteBare("model", unfamiliar);
  WriteBare("model.pt", "of no known format");
  for (const char* name : {"model", "model.pt"}) Save(name, "");
  EXPECT_EQ(PathsOf(FlushNow().held_back), (Strings{"model", "model.pt"}));
  EXPECT_EQ(OnDisk("model"), unfamiliar);
}

}  // namespace
}  // namespace tierfs

// What the C API does with bad arguments, and with calls in the wrong order.
#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "tests/cuda/fixture.h"

namespace tierfs::test {
namespace {

using Arguments = OffMount;

testing::AssertionResult Gives(int actual, int code, const std::string& part) {
  return FailsWith([&] { Exception::Check(actual); }, code, part);
}

TEST_F(Arguments, ANullHandleIsRefusedOrIgnored) {
  size_t size = 0;
  for (const int code :
       {tierfs_save_add(nullptr, "name", "x", 1),
        tierfs_save_add_tensor(nullptr, "name", "x", 1, "U8", nullptr, 0),
        tierfs_save_set_metadata(nullptr, "key", "value"),
        tierfs_save_set_stream(nullptr, 0, nullptr),
        tierfs_save_set_snapshot(nullptr, 0, nullptr, 0, nullptr),
        tierfs_save_snapshot_size(nullptr, 0, &size), tierfs_save_start(nullptr),
        tierfs_save_wait(nullptr), tierfs_load_read(nullptr, 0, &size, 1, nullptr)}) {
    EXPECT_TRUE(Gives(code, EINVAL, "null"));
  }
  EXPECT_EQ(tierfs_save_warning(nullptr), nullptr);
  EXPECT_EQ(tierfs_load_size(nullptr), 0);
  EXPECT_EQ(tierfs_load_is_direct(nullptr), 0);
  tierfs_save_free(nullptr);
  tierfs_load_close(nullptr);
}

TEST_F(Arguments, ANullArgumentIsRefused) {
  tierfs_save* save = nullptr;
  tierfs_load* load = nullptr;
  EXPECT_TRUE(Gives(tierfs_save_create(nullptr, TIERFS_RAW, &save), EINVAL, "null"));
  EXPECT_TRUE(Gives(tierfs_save_create(file_.c_str(), TIERFS_RAW, nullptr), EINVAL, "null"));
  EXPECT_TRUE(Gives(tierfs_load_open(nullptr, &load), EINVAL, "null"));
  EXPECT_TRUE(Gives(tierfs_load_open(file_.c_str(), nullptr), EINVAL, "null"));
  EXPECT_TRUE(Gives(tierfs_flush(nullptr, nullptr), EINVAL, "null"));

  ASSERT_EQ(tierfs_save_create(file_.c_str(), TIERFS_SAFETENSORS, &save), 0);
  for (const int code : {tierfs_save_add_tensor(save, "name", nullptr, 1, "U8", nullptr, 0),
                         tierfs_save_add_tensor(save, "name", "x", 1, nullptr, nullptr, 0),
                         tierfs_save_add_tensor(save, "name", "x", 1, "U8", nullptr, 1),
                         tierfs_save_set_metadata(save, nullptr, "value"),
                         tierfs_save_set_metadata(save, "key", nullptr),
                         tierfs_save_snapshot_size(save, 0, nullptr)}) {
    EXPECT_TRUE(Gives(code, EINVAL, "null"));
  }
  tierfs_save_free(save);
  EXPECT_FALSE(std::filesystem::exists(file_)) << "a save that never started wrote a file";
}

TEST_F(Arguments, AnUnknownFormatIsRefusedAndAnUnknownCounterIsZero) {
  EXPECT_TRUE(
      FailsWith([&] { const Save save(file_, static_cast<tierfs_format>(3)); }, EINVAL, "format"));
  EXPECT_EQ(tierfs_count(static_cast<tierfs_counter>(7)), 0);
}

TEST_F(Arguments, SafetensorsRefusesWhatItsReadersWould) {
  Save save(file_, TIERFS_SAFETENSORS);
  const auto refuses = [&](const char* name, const char* dtype, const std::vector<uint64_t>& shape,
                           const char* why) {
    return FailsWith([&] { save.AddTensor(name, "four", 4, dtype, shape); }, EINVAL, why);
  };
  save.AddTensor("taken", "four", 4, "F32", {});

  EXPECT_TRUE(refuses("taken", "F32", {}, "two buffers have the name \"taken\""));
  EXPECT_TRUE(refuses("__metadata__", "F32", {}, "reserves"));
  EXPECT_TRUE(refuses("name", "", {}, "needs a dtype"));
  EXPECT_TRUE(refuses("name", "F33", {}, "unknown dtype F33"));
  EXPECT_TRUE(refuses("name", "F32", {2}, "has 4 bytes, and its shape needs 8"));
  EXPECT_TRUE(refuses("name", "F32", {(uint64_t{1} << 62) + 1}, "too large"));
  EXPECT_TRUE(refuses("name", "F32", std::vector<uint64_t>(65, 1), "64 dimensions"));
  save.SetMetadata("key", "\xff");
  EXPECT_TRUE(FailsWith([&] { save.Wait(); }, EINVAL, "UTF-8"));
}

TEST_F(Arguments, AZipMemberNeedsANameThatFitsAndOnlySafetensorsHasMetadata) {
  Save save(file_, TIERFS_ZIP);
  EXPECT_TRUE(FailsWith([&] { save.Add("", "x", 1); }, EINVAL, "needs a name"));
  EXPECT_TRUE(FailsWith([&] { save.Add(std::string(65'536, 'n'), "x", 1); }, EINVAL, "65,535"));
  EXPECT_TRUE(FailsWith([&] { save.SetMetadata("key", "value"); }, EINVAL, "only a safetensors"));
}

TEST_F(Arguments, ARefusedBufferLeavesTheSaveUsable) {
  Save save(file_, TIERFS_RAW);
  EXPECT_TRUE(FailsWith([&] { save.Add("", "x", SIZE_MAX); }, EFBIG, file_));
  save.Add("", nullptr, 0);
  save.Add("", "kept", 4);
  save.Wait();
  EXPECT_EQ(ReadFile(file_), "kept");
}

TEST_F(Arguments, ASaveCannotBeChangedOrStartedOnceItHasStartedButCanBeAwaitedAgain) {
  Save save(file_, TIERFS_RAW);
  save.Start();
  EXPECT_TRUE(FailsWith([&] { save.Add("", "x", 1); }, EINVAL, "already started"));
  EXPECT_TRUE(FailsWith([&] { save.SetStream(0, nullptr); }, EINVAL, "already started"));
  EXPECT_TRUE(FailsWith([&] { save.Start(); }, EINVAL, "already started"));
  save.Wait();
  save.Wait();
  EXPECT_EQ(ReadFile(file_), "");
}

TEST_P(Anywhere, APathThatCannotBeAFileFailsTheStartAndEveryWait) {
  ASSERT_EQ(mkdir(PathOf("folder").c_str(), S_IRWXU), 0);
  std::filesystem::create_symlink("loop", PathOf("loop"));
  const std::pair<std::string, int> paths[] = {{"", ENOENT},
                                               {PathOf("missing/file"), ENOENT},
                                               {PathOf("folder"), EISDIR},
                                               {PathOf("folder/"), EISDIR},
                                               {PathOf("loop"), ELOOP},
                                               {PathOf(std::string(256, 'n')), ENAMETOOLONG}};
  for (const auto& [path, code] : paths) {
    Save save(path, TIERFS_RAW);
    EXPECT_TRUE(FailsWith([&] { save.Start(); }, code, "cannot save " + path));
    EXPECT_TRUE(FailsWith([&] { save.Wait(); }, code, "cannot save " + path));
  }
}

TEST_F(Arguments, OnlyARegularFileIsLoadedOrReplaced) {
  EXPECT_TRUE(FailsWith([&] { const Load load(file_); }, ENOENT, "cannot load " + file_));
  EXPECT_TRUE(FailsWith([&] { Flush(file_); }, ENOENT, "cannot flush " + file_));
  EXPECT_TRUE(FailsWith([&] { const Load load(folder_); }, EISDIR, folder_));
  ASSERT_EQ(mkfifo(file_.c_str(), S_IRWXU), 0);
  EXPECT_TRUE(FailsWith([&] { const Load load(file_); }, EINVAL, "not a regular file"));
  EXPECT_TRUE(FailsWith([&] { Save(file_, TIERFS_RAW).Wait(); }, EINVAL, "not a regular file"));
}

TEST_P(Anywhere, AReadMustLieWithinTheFile) {
  SaveFrom(gpu_, file_, "four");
  Load load(file_);
  std::string out = "?????";
  EXPECT_TRUE(FailsWith([&] { load.Read(0, out.data(), 5); }, EINVAL, "end of the file"));
  EXPECT_TRUE(FailsWith([&] { load.Read(5, out.data(), 0); }, EINVAL, "end of the file"));
  EXPECT_TRUE(FailsWith([&] { load.Read(2, out.data(), SIZE_MAX); }, EINVAL, "end of the file"));
  EXPECT_TRUE(FailsWith([&] { load.Read(0, nullptr, 1); }, EINVAL, "null"));
  load.Read(4, nullptr, 0);
  EXPECT_EQ(out, "?????");
}

TEST_F(Arguments, EachThreadHasItsOwnLastError) {
  ASSERT_EQ(tierfs_flush(file_.c_str(), nullptr), ENOENT);
  std::jthread([] {
    EXPECT_STREQ(tierfs_error(), "");
    EXPECT_EQ(tierfs_save_start(nullptr), EINVAL);
  }).join();
  EXPECT_TRUE(Mentions(tierfs_error(), "cannot flush " + file_));
}

}  // namespace
}  // namespace tierfs::test

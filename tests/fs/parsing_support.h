// What the tests of options, config files and patterns share.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tiering/base/error.h"

namespace tierfs {

template <typename T>
testing::AssertionResult Refused(const Result<T>& result, std::string_view advice) {
  if (result) return testing::AssertionFailure() << "it was accepted";
  const std::string message = result.error().Message();
  return testing::AssertionResult(message.find(advice) != std::string::npos) << message;
}

class ScratchFolder {
 public:
  ScratchFolder() { EXPECT_NE(mkdtemp(path_.data()), nullptr); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

  // Returns the file's whole path.
  std::string Write(const std::string& name, const std::string& bytes) const {
    const std::filesystem::path file = path_ + '/' + name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << bytes;
    return file;
  }

 private:
  std::string path_ = testing::TempDir() + "tierfs-test-XXXXXX";
};

}  // namespace tierfs

#include "tools/cli/run_tmpdir.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "fs/protocol/control_socket.h"
#include "tiering/base/text.h"

namespace tierfs {
namespace {

// A socket's path has 107 bytes at most. Python's multiprocessing adds 32, and PyTorch 34.
constexpr size_t kLongestTmpdir = 60;
// A shell script may redirect any descriptor with one digit.
constexpr int kFirstSpareDescriptor = 10;

// A folder that the command made read-only must go too.
void RemoveTree(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  std::error_code error;
  fs::permissions(folder, fs::perms::owner_all, error);
  for (fs::recursive_directory_iterator at(folder, error); !error && at != end(at);
       at.increment(error)) {
    if (fs::is_directory(at->symlink_status(error)))
      fs::permissions(at->path(), fs::perms::owner_all, error);
  }
  fs::remove_all(folder, error);
}

}  // namespace

Result<RunTmpdir> RunTmpdir::Create(const std::string& mount_point) {
  const std::string parent = JoinPath(mount_point, kTmpdirsFolder);
  // Until it is locked, a run that ends may remove either folder.
  for (int attempt = 0; attempt < 10; ++attempt) {
    if (mkdir(parent.c_str(), 0700) != 0 && errno != EEXIST) return FailErrno("create", parent);
    // A symlink in its place would have us fill and empty some other folder.
    if (Resolve(parent) != parent) return Fail(ENOTDIR, "use", parent);
    std::string path = JoinPath(parent, "XXXXXX");
    if (mkdtemp(path.data()) == nullptr && errno != ENOENT) return FailErrno("create", path);
    const Result<Fd> opened = OpenAt(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
    if (!opened || flock(opened->get(), LOCK_SH) != 0) continue;
    if (Result<Fd> folder = OpenAt(AT_FDCWD, path, O_RDONLY | O_DIRECTORY)) {
      Fd lock(fcntl(opened->get(), F_DUPFD, kFirstSpareDescriptor));
      return RunTmpdir(std::move(path), std::move(lock), std::move(*folder));
    }
  }
  return Fail(EAGAIN, "create a folder in", parent);
}

std::string RunTmpdir::Name() const {
  if (path_.size() <= kLongestTmpdir) return path_;
  return fmt::format("{}/fd/{}", Resolve("/proc/self"), folder_.get());
}

void RunTmpdir::Remove() {
  lock_ = Fd();
  // Workers end a moment after their parent.
  for (int wait = 0; wait < 100 && flock(folder_.get(), LOCK_EX | LOCK_NB) != 0; ++wait)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  folder_ = Fd();

  const std::string parent(FolderOf(path_));
  std::error_code error;
  for (std::filesystem::directory_iterator at(parent, error); !error && at != end(at);
       at.increment(error)) {
    const Result<Fd> folder = OpenAt(AT_FDCWD, at->path(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (folder && flock(folder->get(), LOCK_EX | LOCK_NB) == 0) RemoveTree(at->path());
  }
  rmdir(parent.c_str());
}

}  // namespace tierfs

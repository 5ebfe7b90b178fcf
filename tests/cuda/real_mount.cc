#include "tests/cuda/real_mount.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

namespace tierfs::test {
namespace {

std::string ShellWord(const std::string& text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

// Returns what it prints.
std::string RunProgram(const std::string& name, const std::string& arguments) {
  const char* chosen = std::getenv("TIERFS_BIN");
  const std::string folder = chosen != nullptr ? chosen : TIERFS_BIN;
  const std::string command = "timeout 60 " + ShellWord(folder + "/" + name) + " " + arguments;
  FILE* pipe = popen(command.c_str(), "re");
  if (pipe == nullptr) throw std::runtime_error("cannot start " + command);
  std::string output;
  std::array<char, 4096> part{};
  while (const size_t count = fread(part.data(), 1, part.size(), pipe))
    output.append(part.data(), count);
  if (pclose(pipe) != 0) throw std::runtime_error(command + " failed");
  return output;
}

// `key` is that of the daemon or of its keeper.
std::string PidOf(const std::string& point, const std::string& key) {
  const std::string status = RunProgram("tierfs", "status --json " + ShellWord(point));
  const size_t at = status.find(key);
  const int pid = at == std::string::npos ? 0 : std::stoi(status.substr(at + key.size()));
  if (pid <= 1) throw std::runtime_error("the status has no pid: " + status);
  return std::to_string(pid);
}

}  // namespace

TemporaryFolder::TemporaryFolder() : path_("/dev/shm/tierfs-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

bool RealMount::IsPossible() { return access("/dev/fuse", R_OK | W_OK) == 0; }

RealMount::RealMount() {
  const std::string unmount = "fusermount3 -uz " + ShellWord(path());
  try {
    RunProgram("mount.tierfs",
               ShellWord(disk()) + " " + ShellWord(path()) +
                   " -o flush=never,idle=never,ram=128M,ramdir=" + ShellWord(ram_.path()));
    // It acts when this process closes the pipe or dies, or when time is up. Only the death of the
    // daemon and its keeper ends a call that it does not answer.
    const std::string both = PidOf(path(), "\"keeper_pid\":") + " " + PidOf(path(), "\"pid\":");
    const std::string guard = "trap '' INT TERM; timeout 120 cat; kill -STOP " + both +
                              "; kill -KILL " + both + "; " + unmount;
    guard_ = popen(guard.c_str(), "we");
    if (guard_ == nullptr) throw std::runtime_error("cannot start " + guard);
  } catch (const std::exception&) {
    std::ignore = std::system(unmount.c_str());
    throw;
  }
}

RealMount::~RealMount() { EXPECT_EQ(pclose(guard_), 0) << "cannot unmount " << path(); }

}  // namespace tierfs::test

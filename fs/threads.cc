#include "fs/threads.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "tiering/base/fd.h"

namespace tierfs {
namespace {

// Empty if the thread is gone or hidden.
std::string ReadAbout(pid_t thread, const char* file) {
  return ReadWholeFile(AT_FDCWD, fmt::format("/proc/{}/{}", thread, file)).value_or("");
}

pid_t PidAfter(const std::string& status, std::string_view label) {
  return static_cast<pid_t>(NumberAfter(status, label, 10).value_or(0));
}

// An exiting thread gives up its memory before it closes its files.
bool HasMemory(const std::string& status) { return status.find("\nVmSize:") != std::string::npos; }

bool ShowsEnd(const std::string& status) {
  const uint64_t pending = NumberAfter(status, "\nShdPnd:\t", 16).value_or(0);
  return !HasMemory(status) || (pending >> (SIGKILL - 1) & 1) != 0;
}

}  // namespace

std::optional<uint64_t> NumberAfter(std::string_view text, std::string_view label, int base) {
  const size_t at = text.find(label);
  if (at == std::string_view::npos) return std::nullopt;
  uint64_t number = 0;
  std::from_chars(text.data() + at + label.size(), text.data() + text.size(), number, base);
  return number;
}

pid_t ParentOf(pid_t thread) { return PidAfter(ReadAbout(thread, "status"), "\nPPid:\t"); }

std::vector<pid_t> LineageOf(pid_t thread) {
  constexpr int kMostSteps = 1024;
  std::vector<pid_t> lineage;
  pid_t next = thread;
  for (int step = 0; next != 0 && step < kMostSteps; ++step) {
    const std::string status = ReadAbout(next, "status");
    if (status.empty()) {
      // A parent that has just ended has left its children to an ancestor.
      const pid_t adopter = lineage.empty() ? 0 : ParentOf(lineage.back());
      next = adopter == next ? 0 : adopter;
      continue;
    }
    lineage.push_back(PidAfter(status, "\nTgid:\t"));
    next = PidAfter(status, "\nPPid:\t");
  }
  return lineage;
}

bool IsRunnable(pid_t thread) {
  return ReadAbout(thread, "status").find("\nState:\tR") != std::string::npos;
}

// `stat` is safe to read only once the thread is exiting: some kernels lock it for the length of an
// exec, which may be waiting for the daemon.
bool IsDyingOfSignal(pid_t thread) {
  const std::string status = ReadAbout(thread, "status");
  if (status.empty() || HasMemory(status)) return false;
  // Field 2 is the program's name, in brackets, and may hold any character.
  constexpr int kWaitStatusField = 52;
  const std::string stat = ReadAbout(thread, "stat");
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < kWaitStatusField; ++field) fields >> skipped;
  int wait_status = 0;
  return fields >> wait_status && WIFSIGNALED(wait_status);
}

bool HasEnded(pid_t thread) { return ShowsEnd(ReadAbout(thread, "status")); }

bool IsAnyExiting(pid_t group) {
  std::error_code error;
  for (std::filesystem::directory_iterator at("/proc", error); !error && at != end(at);
       at.increment(error)) {
    const auto process = static_cast<pid_t>(NumberAfter(at->path().native(), "/proc/", 10).value());
    if (process == 0 || getpgid(process) != group) continue;
    const std::string status = ReadAbout(process, "status");
    const bool is_zombie = status.find("\nState:\tZ") != std::string::npos &&
                           NumberAfter(status, "\nThreads:\t", 10) == 1;
    if (!status.empty() && !is_zombie && ShowsEnd(status)) return true;
  }
  return false;
}

std::vector<pid_t> ChildrenOf(pid_t thread) {
  std::istringstream listed(ReadAbout(thread, fmt::format("task/{}/children", thread).c_str()));
  return {std::istream_iterator<pid_t>(listed), {}};
}

}  // namespace tierfs

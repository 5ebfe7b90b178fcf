#include "fs/holders.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "fs/units.h"
#include "tiering/base/fd.h"
#include "tiering/base/text.h"

namespace tierfs {
namespace {

namespace fs = std::filesystem;

constexpr int kMostHolders = 20;

// Processes come and go while they are looked at, so every error just ends the list.
std::vector<fs::path> Children(const fs::path& folder) {
  std::vector<fs::path> children;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    children.push_back(at->path());
  }
  return children;
}

std::string HowItHolds(const fs::path& process, const std::string& folder) {
  std::error_code ignored;
  for (const fs::path& descriptor : Children(process / "fd")) {
    const std::string target = fs::read_symlink(descriptor, ignored);
    if (target.starts_with('/') && IsWithin(target, folder))
      return "has " + Printable(target) + " open";
  }
  const std::string directory = fs::read_symlink(process / "cwd", ignored);
  if (!directory.empty() && IsWithin(directory, folder))
    return "has its working directory in " + Printable(directory);
  std::istringstream maps(ReadWholeFile(AT_FDCWD, process / "maps").value_or(""));
  for (std::string line; std::getline(maps, line);) {
    const size_t path = line.find('/');
    if (path != std::string::npos && IsWithin(line.substr(path), folder))
      return "has " + Printable(line.substr(path)) + " mapped";
  }
  return "";
}

std::vector<pid_t> OtherProcesses() {
  std::vector<pid_t> pids;
  for (const fs::path& entry : Children("/proc")) {
    const pid_t pid = std::atoi(entry.filename().c_str());
    if (pid > 0 && pid != getpid()) pids.push_back(pid);
  }
  return pids;
}

fs::path FolderOfProcess(pid_t pid) { return fmt::format("/proc/{}", pid); }

// What was opened before a mount in place has the same path, on another device.
bool LeadsInto(const fs::path& link, const Mount& mount) {
  std::error_code ignored;
  struct statx stat {};
  return IsWithin(fs::read_symlink(link, ignored).native(), mount.point) &&
         statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, 0, &stat) == 0 &&
         fmt::format("{}:{}", stat.stx_dev_major, stat.stx_dev_minor) == mount.device;
}

bool Holds(pid_t pid, const Mount& mount) {
  const auto leads_in = [&](const fs::path& link) { return LeadsInto(link, mount); };
  const fs::path process = FolderOfProcess(pid);
  return leads_in(process / "cwd") || std::ranges::any_of(Children(process / "fd"), leads_in);
}

}  // namespace

pid_t FindHolder(const Mount& mount, pid_t likely) {
  if (likely != 0 && Holds(likely, mount)) return likely;
  for (const pid_t pid : OtherProcesses()) {
    if (Holds(pid, mount)) return pid;
  }
  return 0;
}

std::string DescribeHolders(const std::string& folder, const std::vector<pid_t>& except) {
  std::string lines;
  int count = 0;
  for (const pid_t pid : OtherProcesses()) {
    if (std::ranges::count(except, pid) > 0) continue;
    const fs::path process = FolderOfProcess(pid);
    const std::string how = HowItHolds(process, folder);
    if (how.empty()) continue;
    const std::string name = ReadWholeFile(AT_FDCWD, process / "comm").value_or("?");
    if (name == "mount.tierfs\n") continue;  // The daemon, or one that waits to become it.
    if (++count > kMostHolders) return lines + "\n  and more";
    lines += fmt::format("\n  {} (pid {}) {}", Printable(Trim(name)), pid, how);
  }
  return lines;
}

std::vector<pid_t> Ancestors(size_t most) {
  constexpr std::string_view kKey = "\nPPid:";
  std::vector<pid_t> ancestors;
  for (pid_t pid = getppid(); pid > 0 && ancestors.size() < most;) {
    ancestors.push_back(pid);
    const std::string status =
        ReadWholeFile(AT_FDCWD, fmt::format("/proc/{}/status", pid)).value_or("");
    const size_t key = status.find(kKey);
    pid = key == std::string::npos ? 0 : std::atoi(&status[key + kKey.size()]);
  }
  return ancestors;
}

}  // namespace tierfs

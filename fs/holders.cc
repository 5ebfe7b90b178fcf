#include "fs/holders.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <sstream>

#include "fs/threads.h"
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

std::vector<pid_t> OtherProcesses() {
  std::vector<pid_t> pids;
  for (const fs::path& entry : Children("/proc")) {
    const pid_t pid = std::atoi(entry.filename().c_str());
    if (pid > 0 && pid != getpid()) pids.push_back(pid);
  }
  return pids;
}

fs::path FolderOfProcess(pid_t pid) { return fmt::format("/proc/{}", pid); }

// A process's open file, or its working directory.
struct Link {
  fs::path name;  // In /proc.
  std::string target;
};

std::vector<Link> LinksInto(const std::string& folder, pid_t pid) {
  std::vector<fs::path> names = Children(FolderOfProcess(pid) / "fd");
  names.push_back(FolderOfProcess(pid) / "cwd");
  std::vector<Link> links;
  for (const fs::path& name : names) {
    std::error_code ignored;
    std::string target = fs::read_symlink(name, ignored);
    if (target.starts_with('/') && IsWithin(target, folder))
      links.push_back({name, std::move(target)});
  }
  return links;
}

std::string HowItHolds(pid_t pid, const std::string& folder) {
  if (const std::vector<Link> links = LinksInto(folder, pid); !links.empty()) {
    const std::string target = Printable(links.front().target);
    return links.front().name.filename() == "cwd" ? "has its working directory in " + target
                                                  : "has " + target + " open";
  }
  std::istringstream maps(ReadWholeFile(AT_FDCWD, FolderOfProcess(pid) / "maps").value_or(""));
  for (std::string line; std::getline(maps, line);) {
    const size_t path = line.find('/');
    if (path != std::string::npos && IsWithin(line.substr(path), folder))
      return "has " + Printable(line.substr(path)) + " mapped";
  }
  return "";
}

// What was opened before a mount in place has the same path, on another device.
bool LeadsInto(const fs::path& link, const Mount& mount) {
  struct statx stat {};
  return statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, 0, &stat) == 0 &&
         fmt::format("{}:{}", stat.stx_dev_major, stat.stx_dev_minor) == mount.device;
}

}  // namespace

pid_t FindHolder(const Mount& mount, pid_t likely) {
  const auto holds = [&](pid_t pid) {
    return std::ranges::any_of(LinksInto(mount.point, pid),
                               [&](const Link& link) { return LeadsInto(link.name, mount); });
  };
  if (likely != 0 && holds(likely)) return likely;
  const std::vector<pid_t> pids = OtherProcesses();
  const auto found = std::ranges::find_if(pids, holds);
  return found == pids.end() ? 0 : *found;
}

std::vector<int> OwnDescriptorsOn(const Mount& mount) {
  std::vector<int> descriptors;
  for (const fs::path& link : Children("/proc/self/fd")) {
    if (LeadsInto(link, mount)) descriptors.push_back(std::stoi(link.filename()));
  }
  return descriptors;
}

std::vector<WrittenFile> FilesWrittenBeneath(const Mount& mount) {
  std::vector<WrittenFile> files;
  for (const pid_t pid : OtherProcesses()) {
    for (const auto& [name, target] : LinksInto(mount.source, pid)) {
      // The mode of a descriptor's link tells how the file was opened.
      struct stat link {};
      if (name.filename() != "cwd" && target != mount.source && lstat(name.c_str(), &link) == 0 &&
          (link.st_mode & S_IWUSR) != 0 && !LeadsInto(name, mount))
        files.push_back({name, fs::path(target).lexically_relative(mount.source)});
    }
  }
  return files;
}

std::string DescribeHolders(const std::string& folder, const std::vector<pid_t>& except) {
  std::string lines;
  int count = 0;
  for (const pid_t pid : OtherProcesses()) {
    if (std::ranges::count(except, pid) > 0) continue;
    const std::string how = HowItHolds(pid, folder);
    if (how.empty()) continue;
    const std::string name = ReadWholeFile(AT_FDCWD, FolderOfProcess(pid) / "comm").value_or("?");
    if (name == "mount.tierfs\n") continue;  // The daemon, or one that waits to become it.
    if (++count > kMostHolders) return lines + "\n  and more";
    lines += fmt::format("\n  {} (pid {}) {}", Printable(Trim(name)), pid, how);
  }
  return lines;
}

std::vector<pid_t> Ancestors(size_t most) {
  std::vector<pid_t> ancestors;
  for (pid_t pid = getppid(); pid > 0 && ancestors.size() < most; pid = ParentOf(pid))
    ancestors.push_back(pid);
  return ancestors;
}

std::vector<pid_t> RestOfPipeline() {
  const auto stream = [](pid_t pid, int number) {
    std::error_code ignored;
    return fs::read_symlink(FolderOfProcess(pid) / "fd" / std::to_string(number), ignored).string();
  };
  std::multimap<std::string, pid_t> readers;
  for (const pid_t pid : OtherProcesses()) {
    if (std::string input = stream(pid, STDIN_FILENO); input.starts_with("pipe:"))
      readers.emplace(std::move(input), pid);
  }
  std::vector<pid_t> pipeline = {getpid()};
  for (size_t next = 0; next < pipeline.size(); ++next) {
    for (const int output : {STDOUT_FILENO, STDERR_FILENO}) {
      const std::string pipe = stream(pipeline[next], output);
      while (const auto reader = readers.extract(pipe)) pipeline.push_back(reader.mapped());
    }
  }
  return {pipeline.begin() + 1, pipeline.end()};
}

}  // namespace tierfs

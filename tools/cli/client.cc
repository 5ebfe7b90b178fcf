#include "tools/cli/client.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fs/unmount.h"
#include "tiering/base/text.h"
#include "tiering/disk/layout.h"

namespace tierfs {
namespace {

// One line on the terminal, redrawn in place and wiped at the end.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (shown_) std::fputs("\r\033[K", stderr);
  }

  void Show(const char* activity, uint64_t done, uint64_t total) {
    if (total == 0 || isatty(STDERR_FILENO) == 0) return;
    constexpr uint64_t kWidth = 30;
    fmt::print(stderr, "\r{} [{:<{}}] {:3}%  {} of {}\033[K", activity,
               std::string(done * kWidth / total, '#'), kWidth, done * 100 / total,
               FormatSize(done), FormatSize(total));
    shown_ = true;
  }

 private:
  bool shown_ = false;
};

Result<Mount> OnlyMount(std::vector<Mount> mounts) {
  std::erase_if(mounts, [](const Mount& mount) {
    return !mount.IsTierfs() || (geteuid() != 0 && mount.owner != geteuid());
  });
  if (mounts.empty()) return Refuse("no tierfs is mounted");
  std::string points;
  bool several = false;
  for (const Mount& mount : mounts) {
    points += "\n  " + Printable(mount.point);
    several = several || mount.device != mounts.front().device;
  }
  if (several) return Refuse("there are several tierfs mounts; name one:" + points);
  return mounts.front();
}

}  // namespace

Result<Mount> FindMount(const std::string& path) {
  TRY_VALUE(mounts, ReadMounts());
  const std::string resolved = Resolve(path.empty() ? "." : path);
  if (auto mount = MountOf(mounts, resolved); mount && mount->IsTierfs()) return *mount;
  if (path.empty()) return OnlyMount(std::move(mounts));
  return Refuse(Printable(resolved) + " is not inside a tierfs mount");
}

std::string ResolveUpToColdLink(const std::string& path) {
  std::string resolved = Resolve(path);
  const Result<std::string> top = FindWorkspace(resolved);
  if (!top || access(JoinPath(*top, layout::kColdOf).c_str(), F_OK) != 0) return resolved;
  return JoinPath(Resolve(path.substr(0, path.rfind('/') + 1) + '.'), NameOf(path));
}

Result<std::string> FindWorkspace(const std::string& path) {
  for (std::string_view top = path; !top.empty(); top = FolderOf(top)) {
    if (access(JoinPath(top, layout::kOwn).c_str(), F_OK) == 0) return std::string(top);
  }
  return Refuse(Printable(path) + " is not in a directory that tierfs has mounted");
}

std::string Below(const std::string& path, std::string_view top) {
  return path.substr(std::min(path.size(), top == "/" ? 1 : top.size() + 1));
}

std::string ProgramFolder() { return std::string(FolderOf(Resolve("/proc/self/exe"))); }

std::string MountProgram() {
  const std::string beside = JoinPath(ProgramFolder(), "mount.tierfs");
  return access(beside.c_str(), X_OK) == 0 ? beside : "mount.tierfs";
}

std::vector<std::string> LibraryFolders() {
  return {JoinPath(ProgramFolder(), TIERFS_LIBDIR_FROM_BINDIR),
          JoinPath(ProgramFolder(), "../lib")};
}

Result<Connection> Ask(const Mount& mount, const Json& request, std::span<const int> files) {
  Result<Connection> connection = Connection::To(mount);
  if (!connection && IsDead(mount)) {
    return Refuse(
        fmt::format("the daemon of {} has died. Run mount.tierfs on it again, before a reboot, to "
                    "recover its saves from RAM.",
                    Printable(mount.point)));
  }
  // A daemon that turns the caller away hangs up, and its reason can still be read.
  if (connection) std::ignore = connection->Send(request, files);
  return connection;
}

Result<Json> AwaitReply(Connection& connection, const char* activity) {
  ProgressLine line;
  for (;;) {
    Result<Json> reply = connection.Receive(kLongestReply);
    if (FailedWith(reply, ECONNRESET)) return Refuse("the daemon went away before it answered");
    TRY(reply);
    if (reply->contains("error")) return Refuse(reply->at("error"));
    if (!reply->contains("progress")) return reply;
    const Json& progress = reply->at("progress");
    line.Show(activity, progress.at("done_bytes"), progress.at("total_bytes"));
  }
}

Result<Json> Call(const Mount& mount, const Json& request) {
  TRY_VALUE(connection, Ask(mount, request));
  // A daemon that dies just as it accepts a connection has not looked at it, nor passed it on.
  if (FailedWith(connection.Peek(kLongestRequest), ECONNRESET)) {
    TRY_VALUE(again, Ask(mount, request));
    connection = std::move(again);
  }
  return AwaitReply(connection);
}

Result<Json> CallAbout(const Mount& mount, const std::string& path, Json request) {
  request["path"] = PathToJson(PathFromTop(mount, path));
  TRY_VALUE(connection, Ask(mount, request));
  return AwaitReply(connection, "moving");
}

void PrintFiles(const Json& files, const char* verdict, const char* advice) {
  for (const Json& file : files) {
    fmt::print(stderr, "tierfs: {} {}: {}{}\n", verdict, file.at("path").get<std::string>(),
               file.at("reason").get<std::string>(), advice);
  }
}

}  // namespace tierfs

#include "cuda/flush.h"

#include <fcntl.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "cuda/daemon_link.h"
#include "cuda/turn.h"
#include "tiering/base/text.h"

namespace tierfs::direct {
namespace {

// `sync` is fsync or syncfs.
Status SyncWith(int (*sync)(int), const std::filesystem::path& path) {
  const Fd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!fd || sync(fd.get()) != 0) return Fail(errno);
  return {};
}

Status SyncOffMount(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) return SyncWith(syncfs, path);
  TRY(SyncWith(fsync, path));
  return SyncWith(fsync, path.parent_path());
}

// An open log below a folder is no failure, as it is none for `tierfs flush-now`.
Status CheckReport(const Json& report, const std::string& path) {
  if (report.at("stranded"))
    return Refuse("not every file could be put under its name; `tierfs status` says why");
  for (const Json& held : report.at("held_back")) {
    const std::string file = held.at("path");
    if (IsWithin(file, path))
      return Refuse(file + " is held back: " + held.at("reason").get<std::string>());
  }
  for (const Json& left : report.at("left")) {
    const std::string file = left.at("path");
    if (IsWithin(path, file))
      return Refuse(file + " was left: " + left.at("reason").get<std::string>());
  }
  return {};
}

Status FlushMount(const Mount& mount, const std::string& path) {
  TRY_VALUE(connection, Connect(mount));
  TRY_VALUE(report, Call(connection, {{"command", "flush"}}));
  return CheckReport(report, Printable(path));
}

// Returns the warning, or null.
Result<const char*> FlushAt(const Fd& file) {
  TRY_VALUE(found, FindMountOf(file));
  if (found)
    return FlushMount(found->mount, found->path).map([]() -> const char* { return nullptr; });
  const std::string path = PathOf(file);
  const char* warning = "the path is not on a tierfs mount, so it is synced as an ordinary file";
  for (const Mount& mount : ReadMounts().value_or(std::vector<Mount>())) {
    if (!mount.IsTierfs() || !IsWithin(mount.point, path)) continue;
    TRY(FlushMount(mount, mount.root.substr(1)));
    warning = nullptr;
  }
  TRY(SyncOffMount(path));
  return warning;
}

}  // namespace

Result<const char*> FlushPath(const std::string& path) {
  AwaitSaves();
  const Fd file(open(path.c_str(), O_PATH | O_CLOEXEC));
  Result<const char*> flushed = file ? FlushAt(file) : Fail(errno);
  TRY(TakeFailure(Resolve(path)));
  return flushed;
}

}  // namespace tierfs::direct

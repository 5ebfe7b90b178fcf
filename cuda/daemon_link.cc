#include "cuda/daemon_link.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "tiering/base/text.h"

namespace tierfs::direct {

std::string PathOf(const Fd& file) {
  std::error_code ignored;
  return std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", file.get()), ignored);
}

Result<std::optional<Whereabouts>> FindMountOf(const Fd& file) {
  struct stat stat {};
  if (fstat(file.get(), &stat) != 0) return Fail(errno);
  const std::string device = DeviceName(stat.st_dev);
  std::vector<Mount> mounts = ReadMounts().value_or(std::vector<Mount>());
  std::erase_if(mounts,
                [&](const Mount& mount) { return !mount.IsTierfs() || mount.device != device; });

  const std::string path = PathOf(file);
  const std::optional<Mount> mount = MountOf(mounts, path);
  if (!mount) return std::nullopt;
  return Whereabouts{*mount, PathFromTop(*mount, path)};
}

Result<Connection> Connect(const Mount& mount) {
  Result<Connection> connection = Connection::To(mount);
  if (connection) return connection;
  return Fail(Error{.code = ENOTCONN,
                    .explanation = "the daemon of " + Printable(mount.point) +
                                   " has died, or is in another network namespace"});
}

Result<Json> Call(Connection& connection, const Json& request) {
  // A daemon that turns the caller away hangs up, and its reason can still be read.
  std::ignore = connection.Send(request);
  for (;;) {
    Result<Json> reply = connection.Receive(kLongestReply);
    if (!reply) {
      return Fail(Error{.code = ENOTCONN, .explanation = "the mount's daemon has ended or died"});
    }
    for (const char* key : {"error", "refused"}) {
      if (reply->contains(key))
        return Fail(Error{.code = reply->value("errno", 0), .explanation = reply->at(key)});
    }
    if (!reply->contains("progress")) return reply;
  }
}

bool HasHungUp(const Connection& connection, int milliseconds) {
  pollfd socket{connection.fd(), POLLRDHUP};
  return poll(&socket, 1, milliseconds) > 0;
}

}  // namespace tierfs::direct

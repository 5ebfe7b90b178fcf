#include "fs/control_socket.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/un.h>

#include <nlohmann/json.hpp>
#include <random>
#include <sstream>

namespace tierfs {
namespace {

constexpr int kDeepestNesting = 8;

std::string PrefixOf(const Mount& mount) { return fmt::format("tierfs/{}/", mount.device); }

// `call` is bind or connect.
Result<Fd> OpenSocket(const std::string& name, int (*call)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
  Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!fd || call(fd.get(), reinterpret_cast<sockaddr*>(&address),
                  offsetof(sockaddr_un, sun_path) + 1 + length) != 0) {
    return FailErrno("open the control socket");
  }
  return fd;
}

}  // namespace

Result<Fd> Listen(const Mount& mount) {
  std::random_device random;
  TRY_VALUE(fd,
            OpenSocket(fmt::format("{}{:08x}{:08x}", PrefixOf(mount), random(), random()), bind));
  if (listen(fd.get(), SOMAXCONN) != 0) return FailErrno("listen on the control socket");
  return std::move(fd);
}

Result<Connection> Connection::To(const Mount& mount) {
  TRY_VALUE(table, ReadWholeFile(AT_FDCWD, "/proc/net/unix"));
  std::istringstream lines(table);
  for (std::string line; std::getline(lines, line);) {
    const size_t name = line.find(" @" + PrefixOf(mount));
    if (name == std::string::npos) continue;
    Result<Fd> fd = OpenSocket(line.substr(name + 2), connect);
    if (!fd) continue;
    Connection connection(std::move(*fd));
    if (connection.Peer().uid == mount.owner) return connection;
  }
  return Fail(ENOTCONN, "reach the daemon of", mount.point);
}

ucred Connection::Peer() const {
  ucred peer{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof(peer);
  getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

Status Connection::Send(const Json& message) {
  const std::string line = message.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = send(fd(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return FailErrno("write to the control socket");
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return {};
}

Result<Json> Connection::Receive(size_t longest) {
  size_t end = received_.find('\n');
  while (end == std::string::npos) {
    if (received_.size() > longest) return Refuse("the message is too long");
    std::array<char, 4096> part{};
    const ssize_t count = recv(fd(), part.data(), part.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return Fail(count == 0 ? ECONNRESET : errno, "read from the control socket");
    received_.append(part.data(), count);
    end = received_.find('\n', received_.size() - count);
  }
  bool too_deep = false;
  const auto check_depth = [&](int depth, Json::parse_event_t, Json&) {
    too_deep = too_deep || depth > kDeepestNesting;
    return !too_deep;
  };
  Json message = Json::parse(received_.substr(0, end), check_depth, false);
  received_.erase(0, end + 1);
  if (too_deep || !message.is_object()) return Refuse("the message is not a shallow JSON object");
  return message;
}

}  // namespace tierfs

#include "fs/protocol/control_socket.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/un.h>

#include <chrono>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "tiering/base/random.h"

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

Result<Json> ParseMessage(std::string_view line) {
  bool too_deep = false;
  const auto check_depth = [&](int depth, Json::parse_event_t, Json&) {
    too_deep = too_deep || depth > kDeepestNesting;
    return !too_deep;
  };
  Json message = Json::parse(line, check_depth, false);
  if (too_deep || !message.is_object()) return Refuse("the message is not a shallow JSON object");
  return message;
}

// Bytes, and the descriptors that travel with them.
struct Packet {
  Packet(char* data, size_t size) : bytes{data, size} {}
  Packet(const Packet&) = delete;
  Packet& operator=(const Packet&) = delete;

  void Attach(std::span<const int> files) {
    files = files.first(std::min(files.size(), Connection::kMostFiles));
    header.msg_controllen = files.empty() ? 0 : CMSG_SPACE(files.size_bytes());
    if (cmsghdr* rights = CMSG_FIRSTHDR(&header)) {
      *rights = {CMSG_LEN(files.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
      std::memcpy(CMSG_DATA(rights), files.data(), files.size_bytes());
    }
  }

  std::vector<Fd> Detach() {
    std::vector<Fd> files;
    const cmsghdr* rights = CMSG_FIRSTHDR(&header);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return files;
    for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int file = 0;
      std::memcpy(&file, CMSG_DATA(rights) + at, sizeof(file));
      files.emplace_back(file);
    }
    return files;
  }

  iovec bytes;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(Connection::kMostFiles * sizeof(int))> control{};
  msghdr header{.msg_iov = &bytes,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

}  // namespace

bool IsHungUp(int socket) {
  pollfd connection{socket, POLLRDHUP};
  return poll(&connection, 1, 0) > 0;
}

Json PathToJson(const std::string& path) { return std::vector<uint8_t>(path.begin(), path.end()); }

Result<std::string> PathFromJson(const Json& bytes) {
  const std::vector<uint8_t> numbers = bytes;
  std::string path(numbers.begin(), numbers.end());
  if (path.find('\0') != std::string::npos) return Fail(EINVAL, "find", path);
  return path;
}

Result<Fd> Listen(const Mount& mount) {
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  // The letter sorts it after the name of an older release's daemon, which has no time in it.
  TRY_VALUE(
      fd, OpenSocket(fmt::format("{}t{:016x}{:016x}", PrefixOf(mount), now, RandomNumber()), bind));
  if (listen(fd.get(), SOMAXCONN) != 0) return FailErrno("listen on the control socket");
  return std::move(fd);
}

std::vector<Connection> Connection::ToEach(uid_t owner, const std::string& prefix, size_t most) {
  std::set<std::string, std::greater<>> names;
  std::istringstream lines(ReadWholeFile(AT_FDCWD, "/proc/net/unix").value_or(""));
  for (std::string line; std::getline(lines, line);) {
    if (const size_t at = line.find(" @" + prefix); at != std::string::npos)
      names.insert(line.substr(at + 2));
  }
  std::vector<Connection> connections;
  for (const std::string& name : names) {
    if (connections.size() == most) break;
    Result<Fd> fd = OpenSocket(name, connect);
    if (!fd) continue;
    Connection connection(std::move(*fd));
    if (connection.Peer().uid == owner) connections.push_back(std::move(connection));
  }
  return connections;
}

Result<Connection> Connection::To(const Mount& mount) {
  std::vector<Connection> newest = ToEach(mount.owner, PrefixOf(mount), 1);
  if (newest.empty()) return Fail(ENOTCONN, "reach the daemon of", mount.point);
  return std::move(newest.front());
}

ucred Connection::Peer() const {
  ucred peer{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof(peer);
  getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

Status Connection::Send(const Json& message, std::span<const int> files) {
  const std::string line = message.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
  for (std::string_view rest = line; !rest.empty();) {
    Packet packet(const_cast<char*>(rest.data()), rest.size());
    packet.Attach(files);
    const ssize_t count = sendmsg(fd(), &packet.header, MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FailErrno("write to the control socket");
    rest.remove_prefix(count);
    files = {};
  }
  return {};
}

Status Connection::ReceiveMore() {
  std::array<char, 4096> part{};
  Packet packet(part.data(), part.size());
  const ssize_t count = recvmsg(fd(), &packet.header, MSG_CMSG_CLOEXEC);
  if (count < 0 && errno == EINTR) return {};
  if (count <= 0) return Fail(count == 0 ? ECONNRESET : errno, "read from the control socket");
  received_.append(part.data(), count);
  if (std::vector<Fd> files = packet.Detach(); !files.empty()) files_ = std::move(files);
  return {};
}

Result<Json> Connection::Receive(size_t longest) {
  files_.clear();
  size_t end = received_.find('\n');
  while (end == std::string::npos) {
    if (received_.size() > longest) return Refuse("the message is too long");
    const size_t searched = received_.size();
    TRY(ReceiveMore());
    end = received_.find('\n', searched);
  }
  Result<Json> message = ParseMessage(std::string_view(received_).substr(0, end));
  received_.erase(0, end + 1);
  return message;
}

Result<Json> Connection::Peek(size_t longest) {
  for (std::string text = received_;; text = received_) {
    if (text.find('\n') == std::string::npos) {
      if (text.size() > longest) return Refuse("the message is too long");
      text.resize(longest + 1);
      const ssize_t count =
          recv(fd(), &text[received_.size()], text.size() - received_.size(), MSG_PEEK);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return Fail(count == 0 ? ECONNRESET : errno, "read from the control socket");
      text.resize(received_.size() + count);
    }
    if (const size_t end = text.find('\n'); end != std::string::npos)
      return ParseMessage(std::string_view(text).substr(0, end));
    TRY(ReceiveMore());
  }
}

}  // namespace tierfs

// The control socket: one JSON object a line, in each direction. docs/internals.md lists the
// messages.
//
// It is an abstract socket, so no clean-up of /tmp or /run can take it away. Its name holds the
// mount's device number and a random part, which nobody can take first; a client finds it in
// /proc/net/unix. Each side checks the other's user. The kernel gives the number out again at once,
// while a slow daemon may still be listening, so the name also has the time, and the newest counts.
#pragma once

#include <sys/socket.h>

#include <nlohmann/json_fwd.hpp>

#include "fs/protocol/mount_table.h"
#include "tiering/base/fd.h"

namespace tierfs {

using Json = nlohmann::ordered_json;

constexpr size_t kLongestRequest = 64 << 10;
constexpr size_t kLongestReply = 64 << 20;

// At the top of the mount. After a `run` request, what is in it is scratch.
constexpr const char* kTmpdirsFolder = ".tierfs-tmp";

class Connection {
 public:
  static constexpr size_t kMostFiles = 2;

  explicit Connection(Fd socket) : socket_(std::move(socket)) {}

  // Fails with ENOTCONN if no daemon of the mount's owner listens.
  static Result<Connection> To(const Mount& mount);
  // To all of a user's daemons whose sockets' names begin so, a device's newest first.
  static std::vector<Connection> ToEach(uid_t owner, const std::string& prefix = "tierfs/",
                                        size_t most = SIZE_MAX);

  int fd() const { return socket_.get(); }
  ucred Peer() const;
  Fd Release() { return std::move(socket_); }
  // At most kMostFiles descriptors go with a message.
  Status Send(const Json& message, std::span<const int> files = {});
  // Refuses a line longer than `longest`, and anything but a shallow object.
  Result<Json> Receive(size_t longest);
  // The same, but the message stays for Receive(), or for another process that has the socket.
  Result<Json> Peek(size_t longest);
  // The descriptors that came with the last message.
  std::vector<Fd> TakeFiles() { return std::exchange(files_, {}); }

 private:
  Status ReceiveMore();

  Fd socket_;
  std::string received_;
  std::vector<Fd> files_;
};

Result<Fd> Listen(const Mount& mount);
// Whether the other side has closed it, even if not all that it sent has been read.
bool IsHungUp(int socket);

// A path travels as an array of bytes, since it need not be UTF-8.
Json PathToJson(const std::string& path);
Result<std::string> PathFromJson(const Json& bytes);

}  // namespace tierfs

// The control socket: one JSON object a line, in each direction. docs/architecture.md lists the
// messages.
//
// It is an abstract socket, so no clean-up of /tmp or /run can take it away. Its name holds the
// mount's device number and a random part, which nobody can take first; a client finds it in
// /proc/net/unix. Each side checks the other's user.
#pragma once

#include <sys/socket.h>

#include <nlohmann/json_fwd.hpp>

#include "fs/mount_table.h"
#include "tiering/base/fd.h"

namespace tierfs {

using Json = nlohmann::ordered_json;

class Connection {
 public:
  explicit Connection(Fd socket) : socket_(std::move(socket)) {}

  // Fails with ENOTCONN if no daemon of the mount's owner listens.
  static Result<Connection> To(const Mount& mount);

  int fd() const { return socket_.get(); }
  ucred Peer() const;
  Status Send(const Json& message);
  // Refuses a line longer than `longest`, and anything but a shallow object.
  Result<Json> Receive(size_t longest);

 private:
  Fd socket_;
  std::string received_;
};

Result<Fd> Listen(const Mount& mount);

}  // namespace tierfs

// Answers `tierfs` on the control socket, with a thread for each connection.
#pragma once

#include <future>
#include <list>
#include <thread>

#include "fs/marks.h"
#include "fs/protocol/control_socket.h"
#include "fs/runs.h"
#include "fs/session.h"
#include "tiering/engine.h"

namespace tierfs {

class ControlServer {
 public:
  ControlServer(Engine& engine, const Session& session, Runs& runs, Marks& marks, Fd listener);
  // Waits for the requests that are being served. Call AnnounceEnd() first.
  ~ControlServer();

  // Stops listening, since the kernel may give the mount's device number to another mount, and
  // stops using the session. Requests that are under way go on, but the lasting ones are cut.
  void LeaveSession();
  // Tells those who wait for the end how the last flush went.
  void AnnounceEnd(const Result<FlushReport>& outcome);

 private:
  using Outcome = std::shared_future<Result<FlushReport>>;

  void Accept();
  void Serve(Connection& connection);
  void ServeLasting(Connection& connection, const std::function<void()>& serve);
  void ServeEnd(Connection& connection);
  Json Answer(Connection& connection, const Json& request);
  History::OnChanged Invalidating();
  Json Follow(Connection& connection, const Outcome& outcome);

  Engine& engine_;
  Runs& runs_;
  Marks& marks_;
  const Mount mount_;
  Fd listener_;
  std::mutex session_mutex_;  // Guards session_.
  const Session* session_;
  std::mutex lasting_mutex_;                             // Guards lasting_.
  std::optional<std::set<int>> lasting_{std::in_place};  // Their sockets; empty once they are shut.
  std::promise<Result<FlushReport>> end_;
  const Outcome ended_ = end_.get_future();
  std::list<std::future<void>> connections_;  // Belongs to the acceptor while it runs.
  std::thread acceptor_;
};

}  // namespace tierfs

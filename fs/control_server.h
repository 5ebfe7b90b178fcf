// Answers `tierfs` and libtierfs on the control socket, with a thread for each connection.
#pragma once

#include <future>
#include <list>
#include <set>
#include <thread>

#include "fs/on_flush.h"
#include "fs/runs.h"
#include "fs/session.h"
#include "fs/upgrades.h"

namespace tierfs {

constexpr const char* kListenerItem = "listener";

class ControlServer {
 public:
  struct Parts {
    Engine& engine;
    KeeperLink& link;
    KeptCharter& charter;
    Runs& runs;
    Marks& marks;
    Upgrades& upgrades;
    OnFlushRunner& on_flush;
  };

  // `clients` are the last daemon's. There is no listener if that one had left the session.
  ControlServer(const Parts& parts, const Session& session, Fd listener, Items&& clients);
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
  void Start(std::unique_ptr<Client> client);
  void Serve(Client& client);
  void ServeLasting(Client& client, const std::function<void()>& serve);
  void ServeEnd(Client& client);
  void ServeRemount(Client& client);
  Result<Json> Answer(Client& client, const Json& request);
  Json Report();
  History::OnChanged Invalidating();
  Json Follow(Connection& connection, const Outcome& outcome);

  const Parts parts_;
  Engine& engine_;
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

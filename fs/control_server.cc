#include "fs/control_server.h"

#include <csignal>

#include <nlohmann/json.hpp>

#include "fs/direct_requests.h"
#include "fs/history_requests.h"
#include "fs/policy_requests.h"
#include "fs/remount.h"
#include "fs/replies.h"
#include "fs/tier_requests.h"
#include "fs/view_requests.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostLasting = 128;
constexpr size_t kMostConnections = kMostLasting + 64;
constexpr timeval kPatience{.tv_sec = 5};

}  // namespace

ControlServer::ControlServer(const Parts& parts, const Session& session, Fd listener,
                             Items&& clients)
    : parts_(parts),
      engine_(parts.engine),
      mount_(session.mount()),
      listener_(std::move(listener)),
      session_(&session) {
  for (auto& [key, item] : clients)
    Start(std::make_unique<Client>(parts.link, key, std::move(item)));
  if (!listener_) return;
  listen(listener_.get(), SOMAXCONN);  // Again, so that clients see this process as their peer.
  acceptor_ = std::thread([this] { Accept(); });
}

ControlServer::~ControlServer() { LeaveSession(); }

void ControlServer::LeaveSession() {
  if (listener_) {
    parts_.link.Drop(kListenerItem);
    shutdown(listener_.get(), SHUT_RDWR);
    acceptor_.join();
    listener_ = Fd();
  }
  {
    const std::lock_guard lock(lasting_mutex_);
    if (!lasting_) return;
    for (const int socket : *lasting_) shutdown(socket, SHUT_RDWR);
    lasting_.reset();
  }
  parts_.marks.CatchUp();
  const std::lock_guard lock(session_mutex_);
  session_ = nullptr;
}

void ControlServer::AnnounceEnd(const Result<FlushReport>& outcome) { end_.set_value(outcome); }

void ControlServer::Accept() {
  for (;;) {
    Connection connection(Fd(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)));
    if (connection.fd() < 0 && errno == EINVAL) return;  // It was shut down.
    if (connection.fd() < 0) {
      std::this_thread::sleep_for(50ms);  // Out of descriptors, most likely.
      continue;
    }
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
      setsockopt(connection.fd(), SOL_SOCKET, option, &kPatience, sizeof(kPatience));
    }
    connections_.remove_if(
        [](const auto& served) { return served.wait_for(0s) == std::future_status::ready; });
    const uid_t user = connection.Peer().uid;
    if (user != 0 && user != geteuid()) {
      std::ignore = connection.Send(
          Failure("permission denied: only the mount's owner and root may control it"));
    } else if (connections_.size() >= kMostConnections) {
      std::ignore = connection.Send(Failure("the daemon has too many connections; try again"));
    } else {
      Start(std::make_unique<Client>(parts_.link, connection.Release()));
    }
  }
}

void ControlServer::Start(std::unique_ptr<Client> client) {
  connections_.push_back(std::async(
      std::launch::async, [this](std::unique_ptr<Client> own) { Serve(*own); }, std::move(client)));
}

void ControlServer::Serve(Client& client) try {
  Connection& connection = client.connection();
  const Result<Json> request = client.note().contains("kind")
                                   ? Json{{"command", client.note().at("kind")}}
                                   : client.AwaitRequest();
  const std::string command = request ? request->value("command", "") : "";
  if (request && IsDirectRequest(*request)) {
    client.LetGo();  // Its slots and offers end with the daemon, and it must hear of that.
    return ServeLasting(client, [&] { ServeDirectRequests(engine_, connection); });
  }
  if (command == "run")
    return ServeLasting(client,
                        [&] { parts_.runs.Serve(client, parts_.upgrades, Invalidating()); });
  if (command == "mark") return ServeLasting(client, [&] { parts_.marks.Serve(client); });
  if (command == "snapshot") return ServeLasting(client, [&] { ServeSnapshot(engine_, client); });
  if (command == "await_end") return ServeEnd(client);
  if (command == "remount") return ServeRemount(client);
  const Result<Json> reply = request ? Answer(client, *request) : request;
  std::ignore = client.Answer(reply ? *reply : Failure(reply.error().Message()));
} catch (const Json::exception& wrong_type) {
  std::ignore = client.Answer(Failure(wrong_type.what()));
}

// These connections last, so they have no time limit, and leave room for `tierfs`.
void ControlServer::ServeLasting(Client& client, const std::function<void()>& serve) {
  Connection& connection = client.connection();
  Lock lock(lasting_mutex_);
  const bool has_begun = client.note().contains("kind");
  if (!has_begun && (!lasting_ || lasting_->size() >= kMostLasting)) {
    lock.unlock();
    std::ignore = client.Answer({{"refused", "the mount has too many clients, or is ending"}});
    return;
  }
  if (lasting_) lasting_->insert(connection.fd());
  if (!lasting_) shutdown(connection.fd(), SHUT_RDWR);
  WithoutLock(lock, [&] {
    const timeval for_ever{};
    setsockopt(connection.fd(), SOL_SOCKET, SO_RCVTIMEO, &for_ever, sizeof(for_ever));
    serve();
  });
  if (lasting_) lasting_->erase(connection.fd());
}

// The client unmounts by path. While the daemon lives, it keeps the disk beneath busy, so a client
// that comes second cannot unmount that.
void ControlServer::ServeEnd(Client& client) {
  Connection& connection = client.connection();
  if (!client.note().contains("kind")) {
    const Json waiting = {
        {"waiting", true}, {"pid", getpid()}, {"keeper_pid", parts_.link.keeper_pid().value_or(0)}};
    if (!connection.Send(waiting)) return;
    client.Note({{"kind", "await_end"}});
  }
  if (!connection.Send(Follow(connection, ended_))) return;
  while (connection.Receive(kLongestRequest)) continue;
}

void ControlServer::ServeRemount(Client& client) {
  client.LetGo();
  const std::vector<Fd> files = client.Consume();
  const Remounted remounted = AnswerRemount(engine_, parts_.link, parts_.charter, files);
  if (remounted == Remounted::kNo) return;
  std::ignore = client.connection().Send({{"goes_on", remounted == Remounted::kGoesOn}});
  if (remounted == Remounted::kGoesOn) return;
  kill(getpid(), SIGTERM);
  std::ignore = client.connection().Send(Follow(client.connection(), ended_));
}

Json ControlServer::Report() {
  Json status = StatusOf(engine_, mount_);
  const std::optional<pid_t> keeper = parts_.link.keeper_pid();
  const Json life = parts_.link.Get(kLifeItem).note;
  status.update({{"on_flush", parts_.on_flush.Report()},
                 {"version", TIERFS_VERSION},
                 {"keeper_pid", keeper ? Json(*keeper) : Json()},
                 {"restarts", life.value("restarts", 0)},
                 {"upgrades", life.value("upgrades", 0)}});
  return status;
}

Result<Json> ControlServer::Answer(Client& client, const Json& request) {
  parts_.marks.CatchUp();  // The client may know that a marking process has died.
  const std::string command = request.value("command", "");
  if (command == "status") return Report();
  if (command == "flush") {
    const bool force = request.value("force", false);
    return Follow(client.connection(), std::async(std::launch::async, [this, force] {
                    return engine_.FlushNow(force);
                  }));
  }
  if (command == "await_on_flush") {
    TRY(parts_.on_flush.CatchUp([&] { return !IsHungUp(client.connection().fd()); }));
    return Json::object();
  }
  if (command == "versions" || command == "history" || command == "pin" || command == "unpin")
    return AnswerHistory(engine_, request, Invalidating());
  if (command == "restore" || command == "go_back") {
    // A second restore would undo the first.
    if (client.note().contains("kind"))
      return Refuse(
          "the daemon died while restoring, and programs may see old names and sizes; unmount, "
          "mount again, and see what the files are");
    const auto no_upgrade = parts_.upgrades.PutOff();
    client.Note({{"kind", command}});
    return AnswerHistory(engine_, request, Invalidating());
  }
  if (command == "explain" || command == "demote" || command == "promote")
    return AnswerAboutTiers(engine_, request);
  if (command == "set") {
    const uint64_t ram = engine_.GetSettings().ram;
    TRY_VALUE(note, AnswerSet(engine_, parts_.charter, request));
    Json status = Report();
    if (status.at("ram_limit_bytes") != ram) status["resized"] = true;
    if (!note.empty()) status["note"] = note;
    return status;
  }
  if (command == "settle") return AnswerSettle(engine_, client.connection(), request);
  if (command == "upgrade") return parts_.upgrades.Serve(client);
  return Refuse("the daemon does not know this command; it may be older than this program");
}

History::OnChanged ControlServer::Invalidating() {
  return [this](NodeId node, NodeId folder, const std::string& name) {
    const std::lock_guard lock(session_mutex_);
    if (session_ == nullptr) return;
    name.empty() ? session_->Invalidate(node) : session_->InvalidateEntry(folder, name);
  };
}

Json ControlServer::Follow(Connection& connection, const Outcome& outcome) {
  while (outcome.wait_for(200ms) != std::future_status::ready) {
    const FlushProgress progress = engine_.GetProgress();
    const Json update = {{"done_bytes", progress.done_bytes},
                         {"total_bytes", progress.running ? progress.total_bytes : 0}};
    if (!connection.Send({{"progress", update}})) return Failure("the client has gone");
  }
  return ToJson(outcome.get());
}

}  // namespace tierfs

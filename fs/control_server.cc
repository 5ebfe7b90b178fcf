#include "fs/control_server.h"

#include <nlohmann/json.hpp>

#include "fs/direct_requests.h"
#include "fs/history_requests.h"
#include "fs/options.h"
#include "fs/replies.h"
#include "fs/tier_requests.h"
#include "tiering/base/log.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostLasting = 128;
constexpr size_t kMostConnections = kMostLasting + 64;
constexpr timeval kPatience{.tv_sec = 5};

}  // namespace

ControlServer::ControlServer(Engine& engine, const Session& session, Runs& runs, Marks& marks,
                             Fd listener)
    : engine_(engine),
      runs_(runs),
      marks_(marks),
      mount_(session.mount()),
      listener_(std::move(listener)),
      session_(&session),
      acceptor_([this] { Accept(); }) {}

ControlServer::~ControlServer() { LeaveSession(); }

void ControlServer::LeaveSession() {
  if (!listener_) return;
  shutdown(listener_.get(), SHUT_RDWR);
  acceptor_.join();
  listener_ = Fd();
  {
    const std::lock_guard lock(lasting_mutex_);
    for (const int socket : *lasting_) shutdown(socket, SHUT_RDWR);
    lasting_.reset();
  }
  marks_.CatchUp();
  const std::lock_guard lock(session_mutex_);
  session_ = nullptr;
}

void ControlServer::AnnounceEnd(const Result<FlushReport>& outcome) { end_.set_value(outcome); }

void ControlServer::Accept() {
  for (;;) {
    Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket && errno == EINVAL) return;  // It was shut down.
    if (!socket) {
      std::this_thread::sleep_for(50ms);  // Out of descriptors, most likely.
      continue;
    }
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
      setsockopt(socket.get(), SOL_SOCKET, option, &kPatience, sizeof(kPatience));
    }
    Connection connection(std::move(socket));
    connections_.remove_if(
        [](const auto& served) { return served.wait_for(0s) == std::future_status::ready; });
    const uid_t user = connection.Peer().uid;
    if (user != 0 && user != geteuid()) {
      std::ignore = connection.Send(
          Failure("permission denied: only the mount's owner and root may control it"));
    } else if (connections_.size() >= kMostConnections) {
      std::ignore = connection.Send(Failure("the daemon has too many connections; try again"));
    } else {
      connections_.push_back(std::async(
          std::launch::async, [this](Connection own) { Serve(own); }, std::move(connection)));
    }
  }
}

void ControlServer::Serve(Connection& connection) {
  const Result<Json> request = connection.Receive(kLongestRequest);
  try {
    if (request && IsDirectRequest(*request))
      return ServeLasting(connection, [&] { ServeDirectRequests(engine_, connection, *request); });
    if (request && request->value("command", "") == "run")
      return ServeLasting(connection, [&] { runs_.Serve(connection, Invalidating()); });
    if (request && request->value("command", "") == "mark")
      return ServeLasting(connection, [&] { marks_.Serve(connection, *request); });
    if (request && request->value("command", "") == "await_end") return ServeEnd(connection);
    std::ignore = connection.Send(request ? Answer(connection, *request)
                                          : Failure(request.error().Message()));
  } catch (const Json::exception& wrong_type) {
    std::ignore = connection.Send(Failure(wrong_type.what()));
  }
}

// These connections last, so they have no time limit, and leave room for `tierfs`.
void ControlServer::ServeLasting(Connection& connection, const std::function<void()>& serve) {
  Lock lock(lasting_mutex_);
  if (!lasting_ || lasting_->size() >= kMostLasting) {
    lock.unlock();
    std::ignore = connection.Send({{"refused", "the mount has too many clients, or is ending"}});
    return;
  }
  lasting_->insert(connection.fd());
  WithoutLock(lock, [&] {
    const timeval for_ever{};
    setsockopt(connection.fd(), SOL_SOCKET, SO_RCVTIMEO, &for_ever, sizeof(for_ever));
    serve();
  });
  if (lasting_) lasting_->erase(connection.fd());
}

// The client unmounts by path. While the daemon lives, it keeps the disk beneath busy, so a client
// that comes second cannot unmount that.
void ControlServer::ServeEnd(Connection& connection) {
  if (connection.Send({{"waiting", true}}) && connection.Send(Follow(connection, ended_)))
    std::ignore = connection.Receive(kLongestRequest);
}

Json ControlServer::Answer(Connection& connection, const Json& request) {
  marks_.CatchUp();  // The client may know that a marking process has died.
  const std::string command = request.value("command", "");
  if (command == "status") return StatusOf(engine_, mount_);
  if (command == "flush") {
    const bool force = request.value("force", false);
    return Follow(connection, std::async(std::launch::async,
                                         [this, force] { return engine_.FlushNow(force); }));
  }
  if (command == "versions" || command == "restore") {
    const Result<Json> reply = AnswerHistory(engine_.history(), request, Invalidating());
    return reply ? *reply : Failure(reply.error().Message());
  }
  if (command == "explain" || command == "demote" || command == "promote") {
    const Result<Json> reply = AnswerAboutTiers(engine_, request);
    return reply ? *reply : Failure(reply.error().Message());
  }
  if (command == "set") {
    const std::vector<std::string> options = request.at("options");
    std::optional<ConfigText> config;
    if (request.contains("config"))
      config = {.name = request.at("config").at("name"), .text = request.at("config").at("text")};
    const Status changed = engine_.ChangePolicy([&](Settings& settings) {
      return KeepingTmpdirRule(settings,
                               [&] { return ApplyPolicyOptions(options, config, settings); });
    });
    if (!changed) return Failure(changed.error().Message());
    for (const std::string& option : options) LogInfo("set " + Printable(option));
    return StatusOf(engine_, mount_);
  }
  return Failure("the daemon does not know this command; it may be older than this program");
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

#include "fs/control_server.h"

#include <fmt/core.h>
#include <sys/sysmacros.h>

#include <nlohmann/json.hpp>

#include "fs/direct_requests.h"
#include "fs/history_requests.h"
#include "fs/options.h"
#include "tiering/base/log.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostLasting = 128;
constexpr size_t kMostConnections = kMostLasting + 64;
constexpr timeval kPatience{.tv_sec = 5};

Json Failure(const std::string& message) { return {{"error", message}}; }

Json Seconds(std::optional<Duration> duration) {
  if (!duration) return nullptr;
  return static_cast<double>(*duration / 1ms) / 1000;
}

Json ToJson(const std::vector<Left>& files) {
  Json list = Json::array();
  for (const auto& [path, reason] : files)
    list.push_back({{"path", Printable(path)}, {"reason", reason}});
  return list;
}

Json ToJson(const Result<FlushReport>& report) {
  if (!report) return Failure(report.error().Message());
  return {{"flushed_bytes", report->bytes},
          {"left", ToJson(report->left)},
          {"held_back", ToJson(report->held_back)},
          {"conflicts", report->conflicts},
          {"stranded", report->stranded}};
}

Json StatusOf(Engine& engine, const Mount& mount) {
  EngineStatus status = engine.GetStatus();
  const Settings settings = engine.GetSettings();
  Json busiest = Json::array();
  for (const auto& [path, bytes] : status.busiest)
    busiest.push_back({{"path", Printable(path)}, {"written_bytes", bytes}});
  const dev_t device = engine.disk_device();
  for (std::string& path : status.being_written) path = Printable(path);
  return {{"mountpoint", Printable(mount.point)},
          {"source", Printable(mount.source)},
          {"pid", getpid()},
          {"read_only", settings.read_only},
          {"flush_seconds", Seconds(settings.flush)},
          {"idle_seconds", Seconds(settings.idle)},
          {"fsync", settings.fsync == FsyncMode::kRam ? "ram" : "disk"},
          {"keep", settings.keep},
          {"disk_device", fmt::format("{}:{}", major(device), minor(device))},
          {"written_bytes", status.written_bytes},
          {"flushed_bytes", status.flushed_bytes},
          {"spilled_bytes", status.spilled_bytes},
          {"saves", status.saves},
          {"flushes", status.flushes},
          {"dirty_bytes", status.dirty_bytes},
          {"dirty_files", status.dirty_files},
          {"oldest_dirty_seconds", Seconds(status.oldest_dirty)},
          {"next_flush_seconds", Seconds(status.next_flush)},
          {"last_flush_seconds", Seconds(status.since_last_flush)},
          {"flushing", status.flushing},
          {"flush_done_bytes", status.flush_done_bytes},
          {"flush_total_bytes", status.flush_total_bytes},
          {"ram_bytes", status.ram_bytes},
          {"direct_slot_bytes", status.direct_slot_bytes},
          {"ram_limit_bytes", status.ram_limit_bytes},
          {"ram_path", Printable(engine.ram_path())},
          {"budget_bytes", settings.budget ? Json(*settings.budget) : Json()},
          {"budget_spent_bytes", status.budget_spent_bytes},
          {"budget_age_seconds", Seconds(status.budget_age)},
          {"waiting_for_budget", status.waiting_for_budget},
          {"lifetime_written_bytes", status.lifetime.written_bytes},
          {"lifetime_flushed_bytes", status.lifetime.flushed_bytes},
          {"lifetime_seconds", Seconds(status.lifetime.mounted)},
          {"counting_since", ToTimespec(status.lifetime.since).tv_sec},
          {"busiest", busiest},
          {"being_written", status.being_written},
          {"held_back", ToJson(status.held_back)},
          {"errors", status.errors},
          {"warnings", status.warnings}};
}

}  // namespace

ControlServer::ControlServer(Engine& engine, const Session& session, Fd listener)
    : engine_(engine),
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
    if (request && IsDirectRequest(*request)) return ServeDirect(connection, *request);
    std::ignore = connection.Send(request ? Answer(connection, *request)
                                          : Failure(request.error().Message()));
  } catch (const Json::exception& wrong_type) {
    std::ignore = connection.Send(Failure(wrong_type.what()));
  }
}

// These connections last, so they have no time limit, and leave room for `tierfs`.
void ControlServer::ServeDirect(Connection& connection, const Json& request) {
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
    ServeDirectRequests(engine_, connection, request);
  });
  if (lasting_) lasting_->erase(connection.fd());
}

Json ControlServer::Answer(Connection& connection, const Json& request) {
  const std::string command = request.value("command", "");
  if (command == "status") return StatusOf(engine_, mount_);
  if (command == "flush") {
    const bool force = request.value("force", false);
    return Follow(connection, std::async(std::launch::async, [this, force] {
                    return engine_.flusher().FlushNow(force);
                  }));
  }
  if (command == "versions" || command == "restore") {
    const Result<Json> reply = AnswerHistory(engine_.history(), request, [&](NodeId node) {
      const std::lock_guard lock(session_mutex_);
      if (session_ != nullptr) session_->Invalidate(node);
    });
    return reply ? *reply : Failure(reply.error().Message());
  }
  if (command == "set") {
    const std::vector<std::string> options = request.at("options");
    std::optional<ConfigText> config;
    if (request.contains("config"))
      config = {.name = request.at("config").at("name"), .text = request.at("config").at("text")};
    const Status changed = engine_.ChangePolicy(
        [&](Settings& settings) { return ApplyPolicyOptions(options, config, settings); });
    if (!changed) return Failure(changed.error().Message());
    for (const std::string& option : options) LogInfo("set " + Printable(option));
    return StatusOf(engine_, mount_);
  }
  if (command == "await_end") {
    std::ignore = connection.Send({{"waiting", true}});
    return Follow(connection, ended_);
  }
  return Failure("the daemon does not know this command; it may be older than this program");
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

#include "fs/on_flush.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sched.h>
#include <sys/wait.h>

#include <fstream>

#include "fs/replies.h"
#include "fs/subprocess.h"
#include "fs/units.h"
#include "tiering/base/log.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

constexpr const char* kOnFlushItem = "on_flush";
constexpr Duration kBetweenPolls = 200ms;
constexpr int kMostLastTries = 3;
constexpr size_t kLongestComplaint = 400;

Instant SteadyNow() { return std::chrono::steady_clock::now(); }

Duration BackOff(int failures) {
  return std::min<Duration>(1s * (1 << std::min(failures - 1, 10)), 10min);
}

bool EndsWithin(const Fd& process, std::chrono::milliseconds time) {
  pollfd ended{process.get(), POLLIN};
  return poll(&ended, 1, static_cast<int>(time.count())) > 0;
}

// A script's children may outlast it, so all of them are killed in the end.
void EndGroup(pid_t leader, const Fd& process) {
  if (leader <= 0 || !process || EndsWithin(process, 0ms)) return;
  for (const int number : {SIGTERM, SIGKILL}) {
    kill(-leader, number);
    EndsWithin(process, 2s);
  }
}

// Returns the wait status, and the end of what it has written to `errors`.
std::pair<int, std::string> Await(pid_t child, const Fd& errors,
                                  const std::function<bool()>& give_up) {
  const Fd process = OpenPidfd(child);
  std::string text;
  std::array<pollfd, 2> events = {{{errors.get(), POLLIN}, {process.get(), POLLIN}}};
  const auto read_some = [&] {
    std::array<char, 4096> part{};
    const ssize_t count = read(errors.get(), part.data(), part.size());
    if (count == 0) events[0].fd = -1;
    text.append(part.data(), std::max<ssize_t>(count, 0));
    text.erase(0, text.size() - std::min(text.size(), kLongestComplaint));
    return count > 0;
  };
  int status = W_EXITCODE(0, SIGKILL);
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (give_up()) {
      EndGroup(child, process);
      waitpid(child, &status, WNOHANG);
      break;
    }
    poll(events.data(), events.size(), kBetweenPolls / 1ms);
    read_some();
  }
  for (int parts = 0; parts < 16 && read_some(); ++parts) continue;
  const std::string_view trimmed = Trim(text);
  return {status, std::string(trimmed.substr(trimmed.rfind('\n') + 1))};
}

}  // namespace

void OnFlushRunner::EndInherited(KeeperLink& link) {
  if (const Item last = link.Get(kOnFlushItem); last.file)
    EndGroup(last.note.value("pid", 0), last.file);
}

OnFlushRunner::OnFlushRunner(Engine& engine, KeeperLink& link, Upgrades& upgrades, Mount mount,
                             mode_t umask)
    : engine_(engine), link_(link), upgrades_(upgrades), mount_(std::move(mount)), umask_(umask) {
  const Json last = link.Get(kOnFlushItem).note;
  command_ = engine.GetSettings().on_flush;
  flushes_ = engine.counters().flushes;
  // The last daemon may have died right after a flush, so any successor runs it once.
  if (last.is_object() && last.contains("runs")) {
    runs_ = last.at("runs");
    owed_since_ = SteadyNow();
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { Loop(stop); });
}

void OnFlushRunner::Stop() {
  thread_ = std::jthread();
  const std::lock_guard lock(mutex_);
  is_stopped_ = true;
  changed_.notify_all();
}

void OnFlushRunner::Remember(pid_t running) {
  const Fd process = running != 0 ? OpenPidfd(running) : Fd();
  link_.Keep(kOnFlushItem, {{"runs", runs_}, {"pid", running}}, process.get());
}

void OnFlushRunner::Look() {
  const OnFlush command = engine_.GetSettings().on_flush;
  const uint64_t flushes = engine_.counters().flushes;
  if (command != command_)
    std::tie(failure_, failures_, not_before_) = std::tuple("", 0, Instant());
  if (std::exchange(flushes_, flushes) != flushes) owed_since_ = std::min(owed_since_, SteadyNow());
  command_ = command;
  if (command_.words.empty()) owed_since_ = kNever;
}

Result<pid_t> OnFlushRunner::Start(const OnFlush& command, const std::string& view,
                                   const Fd& errors) {
  // The daemon has no umask, and this gives the thread one of its own.
  if (unshare(CLONE_FS) != 0) return FailErrno("run", command.words.front());
  umask(umask_);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, errors.get(), STDERR_FILENO);
  for (const int other : {STDIN_FILENO, STDOUT_FILENO})
    posix_spawn_file_actions_addopen(&actions, other, "/dev/null", O_RDWR, 0);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  posix_spawn_file_actions_addchdir_np(&actions, command.folder.c_str());
  Result<pid_t> child = Spawn(WithPath(command.words, view), &actions, true);
  posix_spawn_file_actions_destroy(&actions);
  umask(0);
  // It must not share the daemon's protection.
  if (child) std::ofstream(fmt::format("/proc/{}/oom_score_adj", *child)) << 0;
  return child;
}

Status OnFlushRunner::RunOnce(const OnFlush& command, const std::stop_token& stop) {
  // The path of a mount that has been detached leads to the bare disk.
  const auto there = MountOf(mount_.point);
  if (!there || there->device != mount_.device)
    return Refuse("the mount is no longer in its place");
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return FailErrno("run", command.words.front());
  const Fd output(ends[0]);
  Fd input(ends[1]);
  fcntl(output.get(), F_SETFL, O_NONBLOCK);
  TRY_VALUE(view, engine_.OpenView(Layer::kOnDisk, ""));
  const std::shared_ptr<void> closer(nullptr, [&](void*) { engine_.views().Close(view.number); });
  auto no_upgrade = upgrades_.PutOff();  // A successor must know of the child.
  TRY_VALUE(child, Start(command, JoinPath(mount_.point, view.path), input));
  input = Fd();
  {
    const std::lock_guard lock(mutex_);
    Remember(child);
  }
  no_upgrade.unlock();
  const auto [status, complaint] = Await(child, output, [&] {
    const std::lock_guard lock(mutex_);
    Look();
    return stop.stop_requested() || command_ != command;
  });
  if (status == 0) return {};
  return Refuse(fmt::format("{} {} {}{}{}", Printable(command.words.front()),
                            WIFEXITED(status) ? "exited with" : "was killed by signal",
                            WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status),
                            complaint.empty() ? "" : ": ", Printable(complaint)));
}

void OnFlushRunner::Loop(const std::stop_token& stop) {
  Lock lock(mutex_);
  for (bool is_remembered = false; !stop.stop_requested();) {
    Look();
    if (!command_.words.empty() && !std::exchange(is_remembered, true)) Remember();
    if (owed_since_ == kNever || SteadyNow() < not_before_) {
      changed_.wait_for(lock, stop, command_.words.empty() ? 1s : kBetweenPolls,
                        [&] { return owed_since_ != kNever && SteadyNow() >= not_before_; });
      continue;
    }
    taken_since_ = std::exchange(owed_since_, kNever);
    written_bytes_ = engine_.counters().written_bytes;
    const Status ran =
        WithoutLock(lock, [&, command = command_] { return RunOnce(command, stop); });
    const Instant since = std::exchange(taken_since_, kNever);
    if (ran) {
      std::tie(failure_, failures_, succeeded_at_) = std::tuple("", 0, SteadyNow());
      ++runs_;
    } else {
      if (failure_ != ran.error().Message()) LogWarning("on_flush: " + ran.error().Message());
      failure_ = ran.error().Message();
      owed_since_ = std::min(owed_since_, since);
      not_before_ = SteadyNow() + BackOff(++failures_);
    }
    Remember();
    changed_.notify_all();
  }
}

Json OnFlushRunner::Report() {
  const std::lock_guard lock(mutex_);
  Look();
  if (command_.words.empty()) return nullptr;
  const Instant now = SteadyNow();
  const auto age = [&](Instant at) { return at == kNever ? Json() : Seconds(now - at); };
  Json words = Json::array();
  for (const std::string& word : command_.words) words.push_back(Printable(word));
  const bool is_running = taken_since_ != kNever;
  return {{"command", words},
          {"running", is_running},
          {"runs", runs_},
          {"behind_seconds", age(std::min(owed_since_, taken_since_))},
          {"last_success_seconds", age(succeeded_at_.value_or(kNever))},
          {"error", failure_.empty() ? Json() : Json(failure_)},
          {"retry_seconds",
           failure_.empty() || is_running ? Json() : Seconds(std::max(not_before_, now) - now)}};
}

bool OnFlushRunner::IsBehind(std::optional<Instant>& asked_at) {
  const std::lock_guard lock(mutex_);
  Look();
  if (!asked_at) asked_at = SteadyNow();
  return std::min(owed_since_, taken_since_) <= *asked_at && failures_ < kMostLastTries;
}

Status OnFlushRunner::CatchUp(const std::function<bool()>& is_wanted) {
  Lock lock(mutex_);
  Look();
  if (command_.words.empty()) return {};
  // A log that has grown on disk has needed no flush.
  if (written_bytes_ != engine_.counters().written_bytes)
    owed_since_ = std::min(owed_since_, SteadyNow());
  std::tie(failures_, not_before_) = std::tuple(0, Instant());
  changed_.notify_all();
  for (const Instant asked_at = SteadyNow(); std::min(owed_since_, taken_since_) <= asked_at;) {
    if (failures_ >= kMostLastTries) return Refuse("on_flush has failed: " + failure_);
    if (is_stopped_ || !WithoutLock(lock, is_wanted))
      return Refuse("on_flush has not run on the last flush");
    changed_.wait_for(lock, kBetweenPolls);
  }
  return {};
}

}  // namespace tierfs

#include "fs/runs.h"

#include <unistd.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "fs/replies.h"
#include "fs/threads.h"
#include "tiering/base/log.h"

namespace tierfs {
namespace {

constexpr std::chrono::seconds kTimeToConnect(10);
// Processes that are killed by name get their signals one after another.
constexpr std::chrono::milliseconds kTimeToBeKilled(500);
// A large process takes seconds to give back its memory, and closes its files only then.
constexpr std::chrono::seconds kTimeToExit(30);

bool PollFor(Duration longest, const std::function<bool()>& is_met) {
  for (const Instant end = std::chrono::steady_clock::now() + longest; !is_met();) {
    if (std::chrono::steady_clock::now() >= end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

// A rule from a config file has a line.
bool HasTmpdirRule(const Settings& settings) {
  return !settings.rules.empty() && settings.rules.back().line == 0;
}

Status AddTmpdirRule(Settings& settings) {
  if (HasTmpdirRule(settings)) return {};
  TRY_VALUE(pattern, Pattern::Parse(std::string(kTmpdirsFolder) + "/"));
  settings.rules.push_back({.match = std::move(pattern), .tier = Tier::kRam});
  return {};
}

}  // namespace

Runs::Runs(Engine& engine, Marks& marks, bool for_run)
    : engine_(engine),
      marks_(marks),
      for_run_(for_run),
      expected_until_(std::chrono::steady_clock::now() + kTimeToConnect) {
  // What was recovered from a killed daemon's TMPDIRs is still scratch.
  const Result<Explanation> recovered = engine.Explain(kTmpdirsFolder);
  if (recovered && recovered->type != 0) std::ignore = engine.ChangePolicy(AddTmpdirRule);
}

void Runs::Serve(Connection& connection, const History::OnChanged& on_changed) {
  ++connected_;
  ++working_;
  expected_until_ = Instant::min();
  std::ignore = engine_.ChangePolicy(AddTmpdirRule);
  Lock lock(mutex_);
  // Its command must not resume from what a killed one left half done.
  settled_.wait(lock, [&] { return std::ranges::none_of(sockets_, IsHungUp); });
  sockets_.insert(connection.fd());
  lock.unlock();

  Run run{std::chrono::steady_clock::now()};
  const Result<Json> leaves = AwaitLeaving(connection, run, on_changed);
  if (run.command != 0) StandIn(run, on_changed);
  lock.lock();
  sockets_.erase(connection.fd());
  settled_.notify_all();
  lock.unlock();

  // After a failed flush, only a daemon that goes on can retry it.
  if (leaves && leaves->value("flushed", Json()) != true) for_run_ = false;
  const bool is_last = --working_ == 0;
  // It stays connected while it unmounts, so that the daemon does not try the same.
  if (leaves && connection.Send({{"unmount", for_run_ && is_last}}))
    std::ignore = connection.Receive(kLongestRequest);
  --connected_;
}

// Answers the `run` request and those that follow it, and returns the last, which is `leave`.
Result<Json> Runs::AwaitLeaving(Connection& connection, Run& run,
                                const History::OnChanged& on_changed) {
  Json reply = {{"read_only", engine_.GetSettings().read_only},
                {"can_undo", true},
                {"held_back", ToJson(engine_.GetStatus().held_back)}};
  for (;;) {
    std::ignore = connection.Send(reply);
    TRY_VALUE(request, connection.Receive(kLongestRequest));
    const Json command = request.value("command", Json());
    reply = Json::object();
    if (command == "started") {
      // The run may number processes otherwise than the daemon does.
      const std::vector<pid_t> children = ChildrenOf(connection.Peer().pid);
      run.command = children.empty() ? 0 : children.back();
      run.group = getpgid(run.command);
      continue;
    }
    run.command = 0;
    if (command == "killed") {
      NoteKilled(run);
    } else if (command == "undo") {
      marks_.CatchUp();
      reply = ToJson(engine_.history().UndoAbandoned(run.began, on_changed));
    } else {
      return request;
    }
  }
}

void Runs::NoteKilled(const Run& run) {
  marks_.CatchUp();
  engine_.NoteKilled(run.began,
                     [](uint32_t thread) { return HasEnded(static_cast<pid_t>(thread)); });
}

// Does what `tierfs run` would have asked for, if it was killed together with its command.
void Runs::StandIn(const Run& run, const History::OnChanged& on_changed) {
  if (!PollFor(kTimeToBeKilled, [&] { return HasEnded(run.command); })) return;
  NoteKilled(run);  // At once, before the quiet that follows is taken for the end of a save.
  PollFor(kTimeToExit, [&] { return !IsAnyExiting(run.group); });
  marks_.CatchUp();
  const Result<Restored> undone = engine_.history().UndoAbandoned(run.began, on_changed);
  if (!undone) {
    LogWarning("cannot take out a killed run's unfinished save: " + undone.error().Message());
  } else if (!undone->fragments_in.empty()) {
    LogWarning("took out a killed run's unfinished save; it is in " + undone->fragments_in);
  } else if (undone->is_dropped) {
    LogWarning("took out a killed run's unfinished save; the disk had no room to keep it");
  }
}

bool Runs::Active() const {
  return std::chrono::steady_clock::now() < expected_until_.load() || connected_ > 0;
}

Status KeepingTmpdirRule(Settings& settings, const std::function<Status()>& change) {
  const bool had_rule = HasTmpdirRule(settings);
  TRY(change());
  return had_rule ? AddTmpdirRule(settings) : Status();
}

}  // namespace tierfs

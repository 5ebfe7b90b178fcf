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

Runs::Runs(Engine& engine, Marks& marks, KeptCharter& charter, const Items& clients)
    : engine_(engine),
      marks_(marks),
      charter_(charter),
      for_run_(charter.Get().options.for_run),
      expected_until_(charter.Get().has_had_run
                          ? Instant::min()
                          : std::chrono::steady_clock::now() + kTimeToConnect) {
  for (const auto& [key, client] : clients) {
    if (client.note.value("kind", "") == "run") ++connected_;
  }
  working_ = connected_.load();
  // What was recovered from a killed daemon's TMPDIRs is still scratch.
  const Result<Explanation> recovered = engine.Explain(kTmpdirsFolder);
  if (recovered && recovered->type != 0) std::ignore = engine.ChangePolicy(AddTmpdirRule);
}

void Runs::Serve(Client& client, Upgrades& upgrades, const History::OnChanged& on_changed) {
  Connection& connection = client.connection();
  const bool is_new = !client.note().contains("kind");
  if (is_new) {
    ++connected_;
    ++working_;
    expected_until_ = Instant::min();
    std::ignore = engine_.ChangePolicy(AddTmpdirRule);
    charter_.Amend([&](Charter& charter) {
      charter.has_had_run = true;
      charter.options.settings = engine_.GetSettings();
    });
  }
  Lock lock(mutex_);
  // Its command must not resume from what a killed one left half done.
  if (is_new) settled_.wait(lock, [&] { return std::ranges::none_of(sockets_, IsHungUp); });
  sockets_.insert(connection.fd());
  lock.unlock();
  const Duration now = std::chrono::steady_clock::now().time_since_epoch();
  if (is_new) client.Note({{"kind", "run"}, {"began", now.count()}, {"command", 0}, {"group", 0}});
  const Json& note = client.note();
  Run run{Instant(Duration(note.at("began").get<int64_t>())), note.at("command"), note.at("group")};
  const Result<Json> leaves = AwaitLeaving(client, upgrades, run, on_changed);
  if (run.command != 0) StandIn(run, on_changed);
  lock.lock();
  sockets_.erase(connection.fd());
  settled_.notify_all();
  lock.unlock();
  // After a failed flush, only a daemon that goes on can retry it.
  if (leaves && leaves->value("flushed", Json()) != true) {
    for_run_ = false;
    charter_.Amend([](Charter& charter) { charter.options.for_run = false; });
  }
  const bool is_last = --working_ == 0;
  // It stays connected while it unmounts, so that the daemon does not try the same.
  if (leaves && client.Answer({{"unmount", for_run_ && is_last}}))
    std::ignore = client.AwaitRequest();
  --connected_;
}

// Answers the `run` request and those that follow it, and returns the last, which is `leave`.
Result<Json> Runs::AwaitLeaving(Client& client, Upgrades& upgrades, Run& run,
                                const History::OnChanged& on_changed) {
  for (;;) {
    TRY_VALUE(request, client.AwaitRequest());
    const Json command = request.value("command", Json());
    Json reply = Json::object();
    run.command = 0;
    if (command == "run") {
      reply = {{"read_only", engine_.GetSettings().read_only},
               {"can_undo", true},
               {"held_back", ToJson(engine_.GetStatus().held_back)}};
    } else if (command == "started") {
      // The run may number processes otherwise than the daemon does.
      const std::vector<pid_t> children = ChildrenOf(client.connection().Peer().pid);
      run.command = children.empty() ? 0 : children.back();
      run.group = getpgid(run.command);
    } else if (command == "killed") {
      NoteKilled(run);
    } else if (command == "undo") {
      marks_.CatchUp();
      const auto no_upgrade = upgrades.PutOff();
      reply = ToJson(engine_.history().UndoAbandoned(run.began, on_changed));
    } else {
      return request;
    }
    client.Note({{"command", run.command}, {"group", run.group}});
    reply["to"] = command;
    std::ignore = client.Answer(reply);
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

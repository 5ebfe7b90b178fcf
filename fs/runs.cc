#include "fs/runs.h"

#include <nlohmann/json.hpp>

namespace tierfs {
namespace {

constexpr std::chrono::seconds kTimeToConnect(10);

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

Runs::Runs(Engine& engine, bool for_run)
    : engine_(engine),
      for_run_(for_run),
      expected_until_(std::chrono::steady_clock::now() + kTimeToConnect) {
  // What was recovered from a killed daemon's TMPDIRs is still scratch.
  const Result<Explanation> recovered = engine.Explain(kTmpdirsFolder);
  if (recovered && recovered->type != 0) std::ignore = engine.ChangePolicy(AddTmpdirRule);
}

void Runs::Serve(Connection& connection) {
  ++connected_;
  ++working_;
  expected_until_ = Instant::min();
  std::ignore = engine_.ChangePolicy(AddTmpdirRule);
  std::ignore = connection.Send({{"read_only", engine_.GetSettings().read_only}});
  const Result<Json> leaves = connection.Receive(kLongestRequest);
  // After a failed flush, only a daemon that goes on can retry it.
  if (leaves && leaves->value("flushed", Json()) != true) for_run_ = false;
  const bool is_last = --working_ == 0;
  // It stays connected while it unmounts, so that the daemon does not try the same.
  if (leaves && connection.Send({{"unmount", for_run_ && is_last}}))
    std::ignore = connection.Receive(kLongestRequest);
  --connected_;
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

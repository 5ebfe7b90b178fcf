#include "tools/cli/explain_text.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tools/cli/rows.h"

namespace tierfs {
namespace {

std::string WhereText(const Json& reply) {
  const Json& disk = reply.at("on_disk");
  const char* flushed = disk == "cold" ? "on the cold disk" : "on the main disk";
  if (reply.at("type") == "absent")
    return disk.is_null() ? "it does not exist" : fmt::format("removed, but still {}", flushed);
  if (disk.is_null()) return "only in RAM";
  if (!reply.at("in_ram")) return flushed;
  return fmt::format("in RAM; the last flushed version is {}", flushed);
}

void AddRuleRows(const Json& rules, Rows& rows) {
  if (rules.empty()) rows.push_back({"Rule", "none; the mount's options apply"});
  const char* label = rules.size() == 1 ? "Rule" : "Rules";
  for (const Json& rule : rules) {
    const uint32_t line = rule.at("line");
    const std::string origin = line == 0 ? "tierfs run" : fmt::format("line {}", line);
    rows.push_back({std::exchange(label, ""),
                    fmt::format("{}: {}", origin, rule.at("match").get<std::string>())});
  }
  if (rules.size() > 1) rows.push_back({"", "For each key, the last one that has it decides."});
}

std::string TierText(const std::string& tier) {
  if (tier == "ram") return "ram: scratch, never flushed";
  if (tier == "disk") return "disk: written through";
  return fmt::format("{}: absorbed in RAM, and flushed to the {} disk", tier,
                     tier == "cold" ? "cold" : "main");
}

std::string PolicyText(const Json& reply) {
  const Json& flush = reply.at("flush_seconds");
  return fmt::format("flush={}, fsync={}, keep={}",
                     flush.is_null() ? "never"
                     : flush == 0    ? "now"
                                     : FormatPeriod(flush),
                     reply.at("fsync").get<std::string>(), reply.at("keep").get<uint32_t>());
}

std::string WhenFlushed(const Json& reply) {
  const bool is_open = reply.at("being_written");
  if (reply.value("passed_over", false))
    return "never: `latest` has passed it over, and will discard it; `tierfs pin` keeps it";
  if (reply.at("tier") == "ram" && !reply.at("pending")) return "never";
  if (!reply.at("held_back").is_null())
    return "when a complete version replaces it, or at `tierfs flush-now --force`";
  if (!reply.at("pending")) return is_open ? "after it is closed" : "none needed";
  const Json& next = reply.at("next_flush_seconds");
  if (next.is_null())
    return reply.at("tier") == "ram" ? "never" : "at `tierfs flush-now` or unmount";
  return next == 0 ? "due; waiting for its job's save to end" : "in " + FormatSeconds(next);
}

}  // namespace

std::string ExplainText(const Json& reply) {
  Rows rows = {{"Where", WhereText(reply)}};
  if (const Json& copy = reply.at("cold_path"); !copy.is_null())
    rows.push_back({"Cold copy", copy});
  if (reply.at("cold_present") == false && reply.at("on_disk") == "cold")
    rows.push_back({"", "The cold disk is ABSENT; attach it to read this copy."});
  // A daemon that was started before an upgrade may lack these two keys.
  if (const Json age = reply.value("disk_age_seconds", Json()); !age.is_null())
    rows.push_back({"Disk copy", FormatSeconds(age) + " old"});
  if (reply.contains("job")) rows.push_back({"Job", reply.at("job")});
  if (reply.at("being_written")) rows.push_back({"Being written", "a save is still open"});
  if (const Json& reason = reply.at("held_back"); !reason.is_null())
    rows.push_back({"HELD BACK", reason});
  AddRuleRows(reply.at("rules"), rows);
  rows.push_back({"Tier", TierText(reply.at("tier"))});
  if (reply.at("tier") != "ram") rows.push_back({"Policy", PolicyText(reply)});
  rows.push_back({"Next flush", WhenFlushed(reply)});
  if (const Json& demote = reply.at("demote_seconds"); !demote.is_null()) {
    rows.push_back(
        {"Demotion", demote < 1 ? "due" : "in " + FormatSeconds(demote) + ", if it stays unused"});
  }
  const std::string path = reply.at("path");
  return fmt::format("{}{}\n{}", path.empty() ? "." : path,
                     reply.at("type") == "folder" ? " (a folder)" : "", FormatRows(rows));
}

}  // namespace tierfs

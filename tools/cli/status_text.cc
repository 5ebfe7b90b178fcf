#include "tools/cli/status_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "tiering/base/text.h"

namespace tierfs {
namespace {

std::string WrittenToDisk(const Json& status) {
  const uint64_t spilled = status.at("spilled_bytes");
  return fmt::format(
      "{} in {}{}", FormatSize(status.at("flushed_bytes")),
      Count(status.at("flushes"), "flush", "flushes"),
      spilled == 0 ? "" : "; " + FormatSize(spilled) + " of it spilled for lack of RAM");
}

std::string AtRisk(const Json& status) {
  if (status.at("dirty_files") == 0) return "nothing";
  return fmt::format("{} in {}, the oldest from {} ago", FormatSize(status.at("dirty_bytes")),
                     Count(status.at("dirty_files"), "file", "files"),
                     FormatSeconds(status.at("oldest_dirty_seconds")));
}

std::string NextFlush(const Json& status) {
  if (status.at("flushing")) {
    return fmt::format("running: {} of {}", FormatSize(status.at("flush_done_bytes")),
                       FormatSize(status.at("flush_total_bytes")));
  }
  if (status.at("dirty_files") == 0) return "none needed";
  const Json& next = status.at("next_flush_seconds");
  if (status.value("waiting_for_budget", false)) {
    if (next.is_null()) return "over the budget; at `tierfs flush-now` or unmount";
    return "in " + FormatSeconds(next) + "; waiting for the budget";
  }
  if (next.is_null()) return "at `tierfs flush-now` or unmount";
  return next == 0 ? "due; waiting for a pause in saving" : "in " + FormatSeconds(next);
}

std::string BudgetText(const Json& status) {
  const Json& age = status.at("budget_age_seconds");
  const std::string spent =
      fmt::format("{} of {} in 24h", FormatSize(status.at("budget_spent_bytes")),
                  FormatSize(status.at("budget_bytes")));
  if (age.is_null()) return spent + "; the next flush is larger than all of it";
  return age < 1 ? spent : spent + "; allows a flush every " + FormatSeconds(age);
}

std::string ColdState(const Json& status) {
  if (!status.at("cold").at("present")) return "ABSENT; its files cannot be read";
  const Json demote = status.value("demote_seconds", Json());
  return demote.is_null() ? "present" : "takes files unused for " + FormatPeriod(demote);
}

std::string MirrorState(const Json& mirror) {
  const Json& behind = mirror.at("behind_seconds");
  const std::string lag = behind.is_null() ? "" : FormatSeconds(behind) + " behind";
  if (!mirror.at("present")) return lag.empty() ? "ABSENT" : "ABSENT, " + lag;
  if (mirror.at("ahead")) return "AHEAD of the failing main disk";
  return lag.empty() ? "up to date" : lag;
}

// The path comes last, since the live view cuts a long row.
std::string VolumeText(const Json& volume, const std::string& state) {
  return fmt::format("{}; {} written to {}", state, FormatSize(volume.at("written_bytes")),
                     volume.at("path").get<std::string>());
}

std::string OnFlushText(const Json& command) {
  const Json& behind = command.at("behind_seconds");
  const Json& success = command.at("last_success_seconds");
  const std::string program = command.at("command").front();
  if (behind.is_null())
    return program + (success.is_null()
                          ? " waits for a flush"
                          : " is up to date, since " + FormatSeconds(success) + " ago");
  return fmt::format("{} is {} behind{}", program, FormatSeconds(behind),
                     command.at("running") ? ", and running" : "");
}

std::string JobText(const Json& job) {
  const Json& savepoint = job.at("savepoint_seconds");
  const Json& disk = job.at("disk_age_seconds");
  std::string text = job.at("path").get<std::string>() + ": ";
  text +=
      savepoint.is_null() ? "no savepoint yet" : "savepoint " + FormatSeconds(savepoint) + " ago";
  if (!disk.is_null()) {
    text += ", on disk as of " + FormatSeconds(disk) + " ago";
  } else if (job.at("pending")) {
    text += ", not flushed yet";
  }
  if (!job.at("pending")) text += "; nothing to flush";
  if (const std::string waits = job.at("waits"); !waits.empty()) text += "; waits: " + waits;
  if (job.at("never_pauses")) text += "; never pauses, so its longest gap ends a save";
  return text;
}

}  // namespace

std::string StatusTitle(const Json& status) {
  const std::string point = status.at("mountpoint");
  const std::string source = status.at("source");
  return fmt::format("{} ({}{}pid {})", point, source == point ? "" : "from " + source + ", ",
                     status.at("read_only") ? "read-only, " : "", status.at("pid").get<int>());
}

Rows AlarmRows(const Json& status) {
  Rows rows;
  for (const Json& error : status.at("errors")) rows.push_back({"ERROR", error});
  if (const Json command = status.value("on_flush", Json());
      !command.is_null() && !command.at("error").is_null()) {
    const Json& retry = command.at("retry_seconds");
    rows.push_back({"ERROR", "on_flush: " + command.at("error").get<std::string>() +
                                 (retry.is_null() ? "" : "; next try in " + FormatSeconds(retry))});
  }
  for (const Json& held : status.at("held_back")) {
    rows.push_back({"HELD BACK", held.at("path").get<std::string>() + ": " +
                                     held.at("reason").get<std::string>()});
  }
  return rows;
}

std::string WrittenByPrograms(const Json& status) {
  const uint64_t direct = status.value("direct_saves", uint64_t{0});
  return fmt::format("{} in {}{}", FormatSize(status.at("written_bytes")),
                     Count(status.at("saves"), "save", "saves"),
                     direct > 0 ? fmt::format(", {} of them direct", direct) : "");
}

Rows FigureRows(const Json& status) {
  Rows rows = {{"Written by programs", WrittenByPrograms(status)},
               {"Written to disk", WrittenToDisk(status)},
               {"Saved", SavedText(status.at("written_bytes"), status.at("flushed_bytes"),
                                   status.at("dirty_bytes"))},
               {"At risk", AtRisk(status)},
               {"Next flush", NextFlush(status)}};
  // A daemon that was started before an upgrade may lack the key.
  if (!status.value("budget_bytes", Json()).is_null())
    rows.push_back({"Budget", BudgetText(status)});
  if (const Json cold = status.value("cold", Json()); !cold.is_null())
    rows.push_back({"Cold tier", VolumeText(cold, ColdState(status))});
  if (const Json mirror = status.value("mirror", Json()); !mirror.is_null())
    rows.push_back({"Mirror", VolumeText(mirror, MirrorState(mirror))});
  if (const Json command = status.value("on_flush", Json()); !command.is_null())
    rows.push_back({"On flush", OnFlushText(command)});
  const uint64_t passed_over = status.value("passed_over_bytes", uint64_t{0});
  if (const uint64_t gone = status.value("discarded_bytes", uint64_t{0}); gone + passed_over > 0) {
    rows.push_back({"Passed over", fmt::format("{} is only in RAM, and {} has been discarded",
                                               FormatSize(passed_over), FormatSize(gone))});
  }
  if (const int rules = status.value("rules", 0); rules > 0)
    rows.push_back({"Rules", fmt::format("{}; see `tierfs explain PATH`", rules)});
  if (const int restarts = status.value("restarts", 0); restarts > 0)
    rows.push_back({"Restarts", fmt::format("{}; the log says why the daemon died", restarts)});
  return rows;
}

std::string RamText(const Json& status) {
  const uint64_t history = status.value("history_bytes", uint64_t{0});
  return fmt::format("{} of {}{}", FormatSize(status.at("ram_bytes")),
                     FormatSize(status.at("ram_limit_bytes")),
                     history < kMiB ? "" : "; " + FormatSize(history) + " is history");
}

Rows JobRows(const Json& status) {
  std::vector<Json> jobs = status.value("jobs", Json::array());
  std::ranges::stable_sort(jobs, {}, [](const Json& job) {
    return std::pair(job.at("waits").get<std::string>().empty(), !job.at("pending").get<bool>());
  });
  Rows rows;
  for (const Json& job : jobs) rows.push_back({"Job", JobText(job)});
  return rows;
}

std::vector<std::string> SeriesHints(const Json& status) {
  std::vector<std::string> hints;
  for (const Json& series : status.value("series", Json::array())) {
    hints.push_back(fmt::format(
        "-o '{}' would have saved {}: it flushes only the newest, and discards the others",
        series.at("option").get<std::string>(), FormatSize(series.at("would_save_bytes"))));
  }
  return hints;
}

Rows NoticeRows(const Json& status) {
  Rows rows;
  for (const Json& path : status.at("being_written")) rows.push_back({"Being written", path});
  for (const Json& warning : status.at("warnings")) rows.push_back({"Warning", warning});
  for (const std::string& hint : SeriesHints(status)) rows.push_back({"Hint", hint});
  return rows;
}

std::string PolicyLine(const Json& status) {
  const auto period = [&](const char* key) {
    return status.at(key).is_null() ? "never" : FormatPeriod(status.at(key));
  };
  const Json& budget = status.at("budget_bytes");
  std::string line =
      fmt::format("flush={}, idle={}, fsync={}, keep={}, budget={}", period("flush_seconds"),
                  period("idle_seconds"), status.at("fsync").get<std::string>(),
                  status.at("keep").get<uint32_t>(), budget.is_null() ? "off" : FormatSize(budget));
  if (!status.value("demote_seconds", Json()).is_null())
    line += ", demote=" + period("demote_seconds");
  if (const uint32_t history = status.value("history", 3); history != 3)
    line += fmt::format(", history={}", history);
  for (const std::string pattern : status.value("latest", Json::array()))
    line += ", latest=" + pattern;
  if (const int rules = status.value("rules", 0); rules > 0)
    line += ", " + Count(rules, "rule", "rules");
  return line;
}

}  // namespace tierfs

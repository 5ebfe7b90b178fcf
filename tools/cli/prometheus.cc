#include "tools/cli/prometheus.h"

#include <fmt/core.h>

#include <array>
#include <nlohmann/json.hpp>

namespace tierfs {
namespace {

struct Metric {
  const char* key;        // In the status, with a slash if nested. A list gives its length.
  std::string_view name;  // By Prometheus's convention, counters and only they end in _total.
  const char* help;
};

constexpr auto kMetrics = std::to_array<Metric>({
    {"errors", "errors", "Errors that the status lists."},
    {"held_back", "held_back_files", "Files that are held back, up to 100."},
    {"warnings", "warnings", "Warnings that the status lists."},
    {"being_written", "being_written_files", "Saves that are still open, up to 100."},
    {"written_bytes", "written_bytes_total", "Bytes that programs wrote since the mount."},
    {"flushed_bytes", "flushed_bytes_total", "File data written to disk since the mount."},
    {"spilled_bytes", "spilled_bytes_total", "The part of it spilled for lack of RAM."},
    {"saves", "saves_total", "Saves since the mount."},
    {"direct_saves", "direct_saves_total", "Those of them that went straight into the RAM tier."},
    {"flushes", "flushes_total", "Flushes since the mount."},
    {"restarts", "restarts_total", "Deaths of the daemon that the mount has outlived."},
    {"lifetime_written_bytes", "lifetime_written_bytes_total", "Bytes that programs ever wrote."},
    {"lifetime_flushed_bytes", "lifetime_flushed_bytes_total", "File data ever written to disk."},
    {"lifetime_seconds", "lifetime_mounted_seconds_total", "Time mounted, over all mounts."},
    {"dirty_bytes", "dirty_bytes", "Bytes that a power cut now would lose."},
    {"dirty_files", "dirty_files", "Files with changes that a power cut now would lose."},
    {"oldest_dirty_seconds", "oldest_dirty_seconds", "Age of the oldest unflushed change."},
    {"next_flush_seconds", "next_flush_seconds", "Time until the next flush is due."},
    {"last_flush_seconds", "last_flush_seconds", "Time since the last flush."},
    {"flushing", "flushing", "1 while a flush runs."},
    {"jobs/pending", "pending_jobs", "Jobs with changes that are not on disk, up to 100."},
    {"jobs/waiting", "waiting_jobs", "Jobs whose flush waits for something."},
    {"jobs/never_pausing", "never_pausing_jobs", "Jobs that never pause in saving."},
    {"jobs/oldest_disk", "oldest_job_on_disk_seconds",
     "Age of the oldest savepoint on disk, among the pending jobs."},
    {"ram_bytes", "ram_bytes", "Size of the RAM tier."},
    {"ram_limit_bytes", "ram_limit_bytes", "Limit of the RAM tier."},
    {"direct_slot_bytes", "direct_slot_bytes", "The part of the RAM tier for direct saves."},
    {"history_bytes", "history_bytes", "The part of the RAM tier that only history holds."},
    {"passed_over_bytes", "passed_over_bytes", "Members of a series that will not be flushed."},
    {"discarded_bytes", "discarded_bytes_total", "Members of a series that were discarded."},
    {"pinned", "pinned_savepoints", "Savepoints that are pinned, since NaNs followed them."},
    {"on_flush/behind_seconds", "on_flush_behind_seconds",
     "Age of the oldest flush that on_flush has yet to succeed on."},
    {"budget_bytes", "budget_bytes", "Most bytes to flush in any 24 hours."},
    {"budget_spent_bytes", "budget_spent_bytes", "Bytes flushed in the last 24 hours."},
    {"budget_age_seconds", "budget_age_seconds", "Time between flushes that the budget implies."},
    {"waiting_for_budget", "waiting_for_budget", "1 while a flush waits for the budget."},
    {"rules", "rules", "Rules in force."},
    {"demote_seconds", "demote_seconds", "Time after which an unused file is demoted."},
    {"cold/present", "cold_present", "1 while the cold disk is there."},
    {"cold/written_bytes", "cold_written_bytes_total",
     "Bytes written to the cold tier since the mount."},
    {"cold/lifetime_written_bytes", "cold_lifetime_written_bytes_total",
     "Bytes ever written to the cold tier."},
    {"mirror/present", "mirror_present", "1 while the mirror's disk is there."},
    {"mirror/written_bytes", "mirror_written_bytes_total", "Bytes mirrored since the mount."},
    {"mirror/lifetime_written_bytes", "mirror_lifetime_written_bytes_total",
     "Bytes ever mirrored."},
    {"mirror/behind_seconds", "mirror_behind_seconds", "How far the mirror lags; 0 if up to date."},
    {"mirror/ahead", "mirror_ahead",
     "1 while the mirror has saves that the main disk failed to take."},
});

// A label for each job would start a new series with each new folder.
Json SumUpJobs(const Json& jobs) {
  int pending = 0;
  int waiting = 0;
  int never_pausing = 0;
  Json oldest;  // Null is less than any number.
  for (const Json& job : jobs) {
    if (!job.at("waits").get<std::string>().empty()) ++waiting;
    if (job.at("never_pauses")) ++never_pausing;
    if (!job.at("pending")) continue;
    ++pending;
    oldest = std::max(oldest, job.at("disk_age_seconds"));
  }
  return {{"pending", pending},
          {"waiting", waiting},
          {"never_pausing", never_pausing},
          {"oldest_disk", oldest}};
}

Json SampleOf(const Json& status, const std::string& key) {
  const Json::json_pointer pointer("/" + key);
  if (!status.contains(pointer)) return {};
  const Json& value = status.at(pointer);
  return value.is_null() && key == "mirror/behind_seconds" ? Json(0) : value;
}

std::string SampleValue(const Json& value) {
  if (value.is_array()) return std::to_string(value.size());
  if (value.is_boolean()) return value ? "1" : "0";
  return value.dump();
}

}  // namespace

std::string PrometheusText(const Json& status) {
  // The name is printable, so JSON escapes just what a label must: the quote and the backslash.
  const std::string label = status.at("mountpoint").dump();
  Json figures = status;
  if (status.contains("jobs")) figures["jobs"] = SumUpJobs(status.at("jobs"));
  std::string text;
  for (const auto& [key, name, help] : kMetrics) {
    const Json value = SampleOf(figures, key);
    if (value.is_null()) continue;  // Any number would be read as a measurement.
    text += fmt::format(
        "# HELP tierfs_{0} {1}\n# TYPE tierfs_{0} {2}\ntierfs_{0}{{mountpoint={3}}} {4}\n", name,
        help, name.ends_with("_total") ? "counter" : "gauge", label, SampleValue(value));
  }
  return text;
}

}  // namespace tierfs

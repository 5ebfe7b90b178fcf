#include "fs/replies.h"

#include <nlohmann/json.hpp>

namespace tierfs {
namespace {

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json VolumeToJson(const std::optional<VolumeStatus>& volume) {
  if (!volume) return nullptr;
  return {{"path", Printable(volume->path)},
          {"present", volume->device.has_value()},
          {"device", volume->device ? Json(DeviceName(*volume->device)) : Json()},
          {"written_bytes", volume->written_bytes},
          {"lifetime_written_bytes", volume->lifetime_bytes}};
}

Json JobsToJson(const std::vector<JobStatus>& jobs) {
  Json list = Json::array();
  for (const JobStatus& job : jobs) {
    list.push_back({{"path", Printable(job.path.empty() ? "." : job.path)},
                    {"savepoint_seconds", Seconds(job.savepoint_age)},
                    {"disk_age_seconds", Seconds(job.disk_age)},
                    {"pending", job.pending},
                    {"never_pauses", job.never_pauses},
                    {"waits", job.waits}});
  }
  return list;
}

}  // namespace

const char* NameOfMode(FsyncMode mode) { return mode == FsyncMode::kRam ? "ram" : "disk"; }

Json Failure(const std::string& message) { return {{"error", message}}; }

Json Seconds(std::optional<Duration> duration) {
  if (!duration) return nullptr;
  return static_cast<double>(*duration / std::chrono::milliseconds(1)) / 1000;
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
          {"stranded", report->stranded},
          {"mirrored_bytes", OrNull(report->mirrored_bytes)},
          {"mirror_error", OrNull(report->mirror_failure)},
          {"main_error", OrNull(report->main_failure)}};
}

Json ToJson(const Result<Restored>& undone) {
  if (!undone) return Failure(undone.error().Message());
  Json paths = Json::array();
  for (const EarlierSet::File& file : undone->set.files) paths.push_back(Printable(file.path));
  return {
      {"files", paths}, {"fragments_in", undone->fragments_in}, {"dropped", undone->is_dropped}};
}

Json StatusOf(Engine& engine, const Mount& mount) {
  EngineStatus status = engine.GetStatus();
  const Settings settings = engine.GetSettings();
  Json busiest = Json::array();
  for (const auto& [path, bytes] : status.busiest)
    busiest.push_back({{"path", Printable(path)}, {"written_bytes", bytes}});
  Json latest = Json::array();
  for (const Pattern& pattern : settings.latest) latest.push_back(Printable(pattern.text()));
  Json series = Json::array();
  for (const auto& [pattern, bytes] : status.series)
    series.push_back({{"option", "latest=" + pattern}, {"would_save_bytes", bytes}});
  Json pinned = Json::array();
  for (const PinnedPoint& pin : status.pinned) {
    pinned.push_back({{"job", Printable(pin.job.empty() ? "." : pin.job)},
                      {"nans_in", Printable(pin.culprit)},
                      {"saved_at", ToTimespec(pin.saved_at).tv_sec},
                      {"on_disk", pin.is_on_disk}});
  }
  Json mirror = VolumeToJson(status.mirror);
  if (status.mirror)
    mirror.update(
        {{"behind_seconds", Seconds(status.mirror_behind)}, {"ahead", status.mirror_ahead}});
  for (std::string& path : status.being_written) path = Printable(path);
  return {{"mountpoint", Printable(mount.point)},
          {"source", Printable(mount.source)},
          {"pid", getpid()},
          {"read_only", settings.read_only},
          {"flush_seconds", Seconds(settings.flush)},
          {"idle_seconds", Seconds(settings.idle)},
          {"fsync", NameOfMode(settings.fsync)},
          {"keep", settings.keep},
          {"idle_follows_saves", settings.idle_follows},
          {"history", settings.history},
          {"latest", latest},
          {"disk_device", DeviceName(engine.disk_device())},
          {"written_bytes", status.written_bytes},
          {"flushed_bytes", status.flushed_bytes},
          {"spilled_bytes", status.spilled_bytes},
          {"saves", status.saves},
          {"direct_saves", status.direct_saves},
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
          {"history_bytes", status.history_bytes},
          {"passed_over_bytes", status.passed_over_bytes},
          {"discarded_bytes", status.discarded_bytes},
          {"ram_limit_bytes", status.ram_limit_bytes},
          {"ram_path", Printable(engine.ram_path())},
          {"budget_bytes", OrNull(settings.budget)},
          {"budget_spent_bytes", status.budget_spent_bytes},
          {"budget_age_seconds", Seconds(status.budget_age)},
          {"waiting_for_budget", status.waiting_for_budget},
          {"lifetime_written_bytes", status.lifetime.written_bytes},
          {"lifetime_flushed_bytes", status.lifetime.flushed_bytes},
          {"lifetime_seconds", Seconds(status.lifetime.mounted)},
          {"counting_since", ToTimespec(status.lifetime.since).tv_sec},
          {"demote_seconds", Seconds(settings.demote)},
          {"rules", settings.rules.size()},
          {"cold", VolumeToJson(status.cold)},
          {"mirror", mirror},
          {"jobs", JobsToJson(status.jobs)},
          {"series", series},
          {"pinned", pinned},
          {"busiest", busiest},
          {"being_written", status.being_written},
          {"held_back", ToJson(status.held_back)},
          {"errors", status.errors},
          {"warnings", status.warnings}};
}

}  // namespace tierfs

#include "tests/tiering/crash/job_history.h"

#include <fmt/core.h>

#include "tiering/disk/disk_util.h"

namespace tierfs {

std::string Fingerprint(std::string_view bytes) {
  const size_t stamp = std::min(bytes.find('<'), bytes.size());
  return fmt::format("{}{}#{:x}", bytes.substr(stamp, bytes.find('>', stamp) + 1 - stamp),
                     bytes.size(), std::hash<std::string_view>()(bytes) >> 32);
}

JobFiles ReadJob(Disk& disk, const std::string& folder) {
  JobFiles files;
  if (IsMissing(disk.GetStat(folder))) return files;
  Must(Walk(disk, folder, [&](const std::string& path, const DirEntry& entry) {
    if (path.ends_with(".log")) return false;
    files[path.substr(folder.size() + 1)] =
        S_ISDIR(entry.type) ? "/" : Fingerprint(Must(ReadSmallFile(disk, path)));
    return true;
  }));
  return files;
}

size_t JobHistory::LastMoment(Instant by) const {
  size_t index = last();
  while (index > 0 && moments_[index].at > by) --index;
  return index;
}

size_t JobHistory::LastEnd(Instant by) const {
  size_t index = LastMoment(by);
  while (!moments_[index].ends_a_save) --index;
  return index;
}

void JobHistory::Change(Instant at, const std::function<void(JobFiles&)>& change) {
  moments_.push_back({now(), at, false, moments_.back().last_checkpoint});
  change(moments_.back().files);
}

void JobHistory::EndSave(Instant at, const std::string& checkpoint) {
  Moment& moment = moments_.back();
  std::tie(moment.at, moment.ends_a_save, moment.last_checkpoint) =
      std::tuple(at, true, checkpoint);
}

void JobHistory::GiveUp(const std::string& path) {
  if (const auto file = now().find(path); file != now().end()) given_up_.insert(*file);
}

bool JobHistory::MayLack(const Moment& moment, const JobFiles::value_type& file) const {
  return given_up_.contains(file) &&
         (moment.last_checkpoint.empty() || !IsWithin(file.first, moment.last_checkpoint));
}

std::optional<size_t> JobHistory::Find(const JobFiles& found, size_t oldest,
                                       const Leeway& leeway) const {
  for (size_t index = oldest; index < moments_.size(); ++index) {
    const Moment& moment = moments_[index];
    if (!moment.ends_a_save && !leeway.any_moment) continue;
    if (moment.files == found) return index;
    const auto is_accounted_for = [&](const auto& file) {
      return found.contains(file.first) || MayLack(moment, file);
    };
    if (leeway.full_disk && std::ranges::includes(moment.files, found) &&
        std::ranges::all_of(moment.files, is_accounted_for))
      return index;
  }
  return std::nullopt;
}

bool JobHistory::HasEachFile(const JobFiles& found, size_t oldest, const Leeway& leeway) const {
  const std::span<const Moment> since = std::span(moments_).subspan(oldest);
  const auto was_there = [&](const auto& file) {
    return std::ranges::any_of(since, [&](const Moment& moment) {
      const auto then = moment.files.find(file.first);
      return then != moment.files.end() && then->second == file.second;
    });
  };
  const auto is_accounted_for = [&](const auto& file) {
    const auto lacks_it = [&](const Moment& moment) { return !moment.files.contains(file.first); };
    return found.contains(file.first) || std::ranges::any_of(since, lacks_it) ||
           (leeway.full_disk && MayLack(since.front(), file));
  };
  return std::ranges::all_of(found, was_there) &&
         std::ranges::all_of(since.front().files, is_accounted_for);
}

std::string JobHistory::Describe(size_t oldest) const {
  std::string text;
  for (size_t index = oldest; index < moments_.size(); ++index) {
    if (!moments_[index].ends_a_save && index != oldest && index != last()) continue;
    text += fmt::format("{} {}:{}\n", moments_[index].ends_a_save ? "end" : "mid", index,
                        tierfs::Describe(moments_[index].files));
  }
  return text;
}

std::string Describe(const JobFiles& files) {
  std::string text;
  for (const auto& [path, bytes] : files) text += fmt::format(" {}={}", path, bytes);
  return text;
}

}  // namespace tierfs

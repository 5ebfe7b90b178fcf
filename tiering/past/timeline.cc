#include "tiering/past/timeline.h"

#include <fmt/core.h>

namespace tierfs {
namespace {

using PastJob = std::pair<const std::string, Past::Saves>;

std::string Spelled(const std::string& path) { return path.empty() ? "." : Printable(path); }

// Empty if that save, or a later one, cannot be undone.
std::optional<Picture> UndoFrom(const Past::Saves& saves, size_t first) {
  Picture undo;
  for (size_t index = saves.size(); index-- > first;) {
    if (!saves[index].can_be_undone) return std::nullopt;
    Overlay(undo, saves[index].before);
  }
  return undo;
}

std::optional<PastPoint> PointOf(const Model& model, const PastJob& job, size_t back) {
  const Past::Saves& saves = job.second;
  if (back > std::min<size_t>(Past::Counted(saves), model.settings().history)) return std::nullopt;
  const size_t first = Past::Counted(saves) - back;
  std::optional<Picture> undo = UndoFrom(saves, first);
  if (!undo) return std::nullopt;
  return PastPoint{job.first, back, TimeBefore(saves, first), std::move(*undo),
                   first > 0 ? saves[first - 1].after : Picture()};
}

std::vector<const PastJob*> JobsAt(Model& model, const std::string& path) {
  const auto has_saved_it = [&](const PastSave& save) {
    return TopOver(save.before, path) != nullptr;
  };
  std::vector<const PastJob*> jobs;
  for (const PastJob& job : model.past().jobs()) {
    if (IsWithin(job.first, path) && PointOf(model, job, 1)) jobs.push_back(&job);
  }
  if (!jobs.empty()) return jobs;
  for (const PastJob& job : model.past().jobs()) {
    if (std::ranges::any_of(job.second, has_saved_it) && PointOf(model, job, 1)) jobs = {&job};
  }
  return jobs;
}

uint64_t LargestOf(const PastJob* job) {
  return std::ranges::max_element(job->second, {}, &PastSave::largest_size)->largest_size;
}

bool GoTogether(const PastJob& one, const PastJob& other) {
  const PastSave& last = one.second[Past::Counted(one.second) - 1];
  return &one == &other ||
         std::ranges::count(last.companions, other.first, &PastSave::Companion::job) > 0;
}

// Previews and the like, in a folder of their own, are not what the user means.
Result<const PastJob*> ChooseJob(std::vector<const PastJob*> jobs, const std::string& path) {
  const Rhythm rhythm{.largest = LargestOf(std::ranges::max(jobs, {}, LargestOf))};
  std::erase_if(jobs, [&](const PastJob* job) { return !rhythm.IsLarge(LargestOf(job)); });
  const auto other = std::ranges::find_if(
      jobs, [&](const PastJob* job) { return !GoTogether(*jobs.front(), *job); });
  if (other == jobs.end() || jobs.front()->first == path) return jobs.front();
  return Refuse(fmt::format("{} has several jobs, such as {} and {}; name one", Spelled(path),
                            Spelled(jobs.front()->first), Spelled((*other)->first)));
}

}  // namespace

std::string MemberOf(const std::string& job, const std::string& path) {
  return path.substr(0, path.find('/', job.size() + 1));
}

FileTime TimeBefore(const Past::Saves& saves, size_t index) {
  if (index > 0) return saves[index - 1].at;
  FileTime newest = 0;
  for (const auto& [path, state] : saves[index].before) newest = std::max(newest, state.mtime);
  return newest;
}

Result<Picture> UndoCompanions(Model& model, const Past::Saves& saves, size_t first,
                               const std::string& path) {
  std::map<std::string, PastSave::Companion> companions;
  for (size_t index = first; index < saves.size(); ++index) {
    for (const PastSave::Companion& next : saves[index].companions) {
      if (!IsWithin(next.job, path)) continue;
      companions.try_emplace(next.job, next).first->second.is_large |= next.is_large;
    }
  }
  Picture all;
  for (const auto& [job, companion] : companions) {
    const auto row = model.past().jobs().find(job);
    const Past::Saves none;
    const Past::Saves& own = row != model.past().jobs().end() ? row->second : none;
    const auto part = std::ranges::upper_bound(own, companion.seal, {}, &PastSave::id);
    const bool has_it = part != own.end() && part->seal <= companion.seal;
    if (has_it && part->is_first) continue;
    const std::optional<Picture> undo = has_it ? UndoFrom(own, part - own.begin()) : std::nullopt;
    if (undo) Overlay(all, *undo);
    if (!undo && companion.is_large)
      return Refuse(fmt::format("{} was saved together with {}, which cannot go back as far",
                                Spelled(saves[first].job), Spelled(job)));
  }
  return all;
}

std::vector<PastPoint> PointsAt(Model& model, const std::string& path) {
  std::vector<PastPoint> points;
  for (const PastJob* job : JobsAt(model, path)) {
    for (size_t back = 1; auto point = PointOf(model, *job, back); ++back)
      points.push_back(std::move(*point));
  }
  return points;
}

Result<PastPoint> ChoosePoint(Model& model, const std::string& path, size_t back) {
  const std::vector<const PastJob*> jobs = JobsAt(model, path);
  if (jobs.empty())
    return Refuse(
        fmt::format("RAM has no earlier savepoint of {}; `tierfs history` lists what "
                    "the disk has",
                    Spelled(path)));
  TRY_VALUE(job, ChooseJob(jobs, path));
  std::optional<PastPoint> point = PointOf(model, *job, back);
  if (!point)
    return Refuse(
        fmt::format("RAM has no savepoint of {} from {} saves ago; `tierfs history` lists "
                    "what there is",
                    Spelled(job->first), back));
  const size_t first = Past::Counted(job->second) - back;
  TRY_VALUE(undo, UndoCompanions(model, job->second, first, path));
  Overlay(undo, point->undo);
  point->undo = std::move(undo);
  return std::move(*point);
}

}  // namespace tierfs

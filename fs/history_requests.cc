#include "fs/history_requests.h"

#include <nlohmann/json.hpp>

namespace tierfs {
namespace {

Json Describe(const EarlierSet& set, size_t number) {
  uint64_t size = 0;
  FileTime newest = INT64_MIN;
  Json paths = Json::array();
  for (const EarlierSet::File& file : set.files) {
    size += file.size;
    newest = std::max(newest, file.mtime);
    paths.push_back(Printable(file.path));
  }
  return {{"number", number},
          {"size_bytes", size},
          {"saved_at", ToTimespec(newest).tv_sec},
          {"files", paths},
          {"removed", set.removed}};
}

Json Describe(const PastPoint& point) {
  Picture shown = point.written;
  Overlay(shown, point.undo);
  uint64_t size = 0;
  Json paths = Json::array();
  for (const auto& [path, state] : shown) {
    if (!state.IsFile()) continue;
    size += state.size;
    paths.push_back(Printable(path));
  }
  const bool has_nans = std::ranges::any_of(
      point.written, [](const auto& named) { return named.second.has_nans.value_or(false); });
  return {{"kind", point.back == 0 ? "pinned" : "savepoint"},
          {"back", point.back == 0 ? Json() : Json(point.back)},
          {"job", Printable(point.job.empty() ? "." : point.job)},
          {"size_bytes", size},
          {"saved_at", ToTimespec(point.saved_at).tv_sec},
          {"files", paths},
          {"has_nans", has_nans}};
}

Result<Json> ListHistory(Engine& engine, const std::string& path) {
  std::multimap<FileTime, Json, std::greater<>> by_time;
  for (const PastPoint& point : engine.rewinder().List(path))
    by_time.emplace(point.saved_at, Describe(point));
  const Result<std::vector<EarlierSet>> sets = engine.history().List(path);
  if (by_time.empty() || !IsMissing(sets)) TRY(sets);
  size_t number = 0;
  for (const EarlierSet& set : sets.value_or(std::vector<EarlierSet>())) {
    Json version = {{"kind", "version"}};
    version.update(Describe(set, ++number));
    by_time.emplace(std::ranges::max(set.files, {}, &EarlierSet::File::mtime).mtime, version);
  }
  Json all = Json::array();
  for (const auto& [time, entry] : by_time) all.push_back(entry);
  return Json{{"history", all}};
}

}  // namespace

Result<Json> AnswerHistory(Engine& engine, const Json& request,
                           const History::OnChanged& on_changed) {
  TRY_VALUE(path, PathFromJson(request.at("path")));
  History& history = engine.history();
  const std::string command = request.at("command");
  if (command == "history") return ListHistory(engine, path);
  if (command == "pin") return engine.Pin(path).map([] { return Json::object(); });
  if (command == "unpin") {
    TRY_VALUE(pins, engine.rewinder().Unpin(path));
    return Json{{"unpinned", pins.size()}};
  }
  if (command == "go_back") {
    const size_t back = request.at("back");
    TRY_VALUE(point, back == 0 ? engine.rewinder().GoToLastGood(path, on_changed)
                               : engine.rewinder().GoBack(path, back, on_changed));
    return Json{{"restored", Describe(point)}};
  }
  if (command == "restore") {
    const size_t number = request.at("number");
    TRY_VALUE(restored, history.Restore(path, number - 1, on_changed));
    return Json{{"restored", Describe(restored.set, number)},
                {"fragments_in", restored.fragments_in},
                {"taken_back", restored.is_taken_back},
                {"dropped", restored.is_dropped}};
  }
  TRY_VALUE(sets, history.List(path));
  Json versions = Json::array();
  for (const EarlierSet& set : sets) versions.push_back(Describe(set, versions.size() + 1));
  return Json{{"versions", versions}};
}

}  // namespace tierfs

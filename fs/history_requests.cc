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

}  // namespace

Result<Json> AnswerHistory(History& history, const Json& request,
                           const History::OnChanged& on_changed) {
  TRY_VALUE(path, PathFromJson(request.at("path")));
  if (request.at("command") == "restore") {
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

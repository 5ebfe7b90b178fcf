#include "fs/tier_requests.h"

#include <nlohmann/json.hpp>

#include "fs/replies.h"

namespace tierfs {
namespace {

const char* NameOfType(mode_t type) {
  return type == 0 ? "absent" : S_ISREG(type) ? "file" : S_ISDIR(type) ? "folder" : "other";
}

Json ExplanationToJson(const std::string& path, const Explanation& found) {
  constexpr std::array kTierNames = {"auto", "ram", "disk", "cold"};
  const Treatment& treatment = found.treatment;
  const bool is_cold = !found.cold_path.empty();
  Json rules = Json::array();
  for (const Rule& rule : found.rules)
    rules.push_back({{"match", Printable(rule.match.text())}, {"line", rule.line}});
  return {{"path", Printable(path.empty() ? "." : path)},
          {"type", NameOfType(found.type)},
          {"in_ram", found.in_ram},
          {"on_disk", found.on_disk ? Json(is_cold ? "cold" : "main") : Json()},
          {"cold_path", is_cold ? Json(Printable(found.cold_path)) : Json()},
          {"cold_present", is_cold ? Json(found.cold_present) : Json()},
          {"disk_age_seconds", Seconds(found.disk_age)},
          {"job", Printable(found.job.empty() ? "." : found.job)},
          {"pending", found.pending},
          {"being_written", found.being_written},
          {"held_back", found.held_back != nullptr ? Json(found.held_back) : Json()},
          {"tier", kTierNames.at(static_cast<size_t>(treatment.tier))},
          {"flush_seconds", treatment.flush == Duration::max() ? Json() : Seconds(treatment.flush)},
          {"fsync", NameOfMode(treatment.fsync)},
          {"keep", treatment.keep},
          {"rules", rules},
          {"passed_over", found.passed_over},
          {"next_flush_seconds", Seconds(found.next_flush)},
          {"demote_seconds", Seconds(found.demoted_in)}};
}

}  // namespace

Result<Json> AnswerAboutTiers(Engine& engine, const Json& request) {
  TRY_VALUE(path, PathFromJson(request.at("path")));
  if (request.at("command") == "explain") {
    TRY_VALUE(explanation, engine.Explain(path));
    return ExplanationToJson(path, explanation);
  }
  TRY_VALUE(report, engine.tiers().MoveByHand(path, request.at("command") == "demote"));
  return Json{
      {"moved_files", report.files}, {"moved_bytes", report.bytes}, {"left", ToJson(report.left)}};
}

}  // namespace tierfs

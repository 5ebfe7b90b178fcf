// tierfs wear: gathers the figures into the object that --json prints.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tiering/base/text.h"
#include "tools/cli/block_devices.h"
#include "tools/cli/commands.h"
#include "tools/cli/endurance.h"
#include "tools/cli/lifetime.h"
#include "tools/cli/smart.h"
#include "tools/cli/wear_text.h"

namespace tierfs {
namespace {

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json CounterReports(const std::vector<WriteCounter>& counters) {
  Json reports = Json::array();
  for (const WriteCounter& counter : counters) {
    reports.push_back({{"source", counter.source},
                       {"name", counter.name},
                       {"count", counter.count},
                       {"bytes", counter.unit_is_known ? Json(counter.Bytes()) : Json()}});
  }
  return reports;
}

Json DisagreementReport(const WrittenByDrive& written) {
  if (written.disagreement.empty()) return {};
  return {{"text", written.disagreement},
          {"explained", written.is_settled},
          {"most_bytes", written.most_bytes}};
}

Json DriveReport(const Drive& drive) {
  const SmartReading smart = ReadSmart(drive);
  const std::string& model = smart.model.empty() ? drive.model : smart.model;
  const Json fallback = drive.written_bytes ? Json("kernel") : Json();
  return {{"device", Printable(drive.node)},
          {"model", model.empty() ? Json() : Json(Printable(model))},
          {"written_bytes",
           OrNull(smart.written ? smart.written->believed.Bytes() : drive.written_bytes)},
          {"source", smart.written ? Json(smart.written->believed.source) : fallback},
          {"why_no_smart", smart.written ? Json() : Json(smart.written.error().Message())},
          {"counters", CounterReports(smart.counters)},
          {"disagreement", smart.written ? DisagreementReport(*smart.written) : Json()},
          {"percentage_used", OrNull(smart.percentage_used)},
          {"hard_disk", smart.spins}};
}

// How an array shares writes among its drives is not known, so the most worn one gets them all.
Json EnduranceReport(const Lifetime& lifetime, const Json& drives, uint64_t rating) {
  uint64_t used = 0;
  bool past_known = !drives.empty();
  for (const Json& drive : drives) {
    const Json& doubt = drive.at("disagreement");
    const Json& written = doubt.is_null() ? drive.at("written_bytes") : doubt.at("most_bytes");
    if (!written.is_null()) used = std::max(used, written.get<uint64_t>());
    past_known = past_known && drive.at("why_no_smart").is_null() &&
                 (doubt.is_null() || doubt.at("explained") == true);
  }
  const uint64_t remaining = rating - std::min(rating, used);
  const auto years = [&](uint64_t bytes) {
    return OrNull(YearsLeft(remaining, bytes, lifetime.mounted_seconds));
  };
  return {{"tbw_bytes", rating},
          {"remaining_bytes", remaining},
          {"past_writes_known", past_known},
          {"years_with_tierfs", years(lifetime.flushed_bytes)},
          {"years_without_tierfs", years(lifetime.written_bytes)}};
}

Json DiskReport(const DiskTotal& disk) {
  Result<std::vector<Drive>> found =
      Refuse(disk.present ? "its device is not known" : "the disk is absent");
  if (disk.present && !disk.device.empty()) found = FindDrives(disk.device, disk.directory);
  Json drives = Json::array();
  for (const Drive& drive : found.value_or(std::vector<Drive>()))
    drives.push_back(DriveReport(drive));
  return {
      {"role", disk.role},       {"directory", disk.shown_as},
      {"present", disk.present}, {"flushed_bytes", disk.flushed_bytes},
      {"drives", drives},        {"why_no_drives", found ? Json() : Json(found.error().Message())},
      {"endurance", nullptr}};
}

Json DiskReports(const Lifetime& lifetime, std::optional<uint64_t> rating) {
  Json main = DiskReport({.role = "main",
                          .directory = lifetime.directory,
                          .shown_as = Printable(lifetime.directory),
                          .present = true,
                          .device = lifetime.device,
                          .flushed_bytes = lifetime.flushed_bytes});
  if (rating) main["endurance"] = EnduranceReport(lifetime, main.at("drives"), *rating);
  Json disks = Json::array({main});
  for (const DiskTotal& other : lifetime.others) disks.push_back(DiskReport(other));
  return disks;
}

}  // namespace

Status ShowWear(const std::string& path, bool as_json, std::optional<uint64_t> rating) {
  TRY_VALUE(lifetime, FindLifetime(path));
  const Json wear = {{"directory", Printable(lifetime.directory)},
                     {"mounted", lifetime.mounted},
                     {"counting_since", lifetime.since == 0 ? Json() : Json(lifetime.since)},
                     {"mounted_seconds", lifetime.mounted_seconds},
                     {"written_bytes", lifetime.written_bytes},
                     {"dirty_bytes", lifetime.dirty_bytes},
                     {"disks", DiskReports(lifetime, rating)}};
  fmt::print("{}", as_json ? wear.dump(2) + '\n' : WearText(wear));
  return {};
}

}  // namespace tierfs

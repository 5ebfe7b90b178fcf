#include "tools/cli/smart.h"

#include <fmt/core.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "fs/protocol/control_socket.h"
#include "fs/subprocess.h"
#include "tiering/base/text.h"

namespace tierfs {
namespace {

constexpr std::chrono::seconds kSmartctlLimit{5};

// Which fields there are depends on the drive and on smartctl's version, so any may be missing.
const Json& FieldOf(const Json& object, const char* key) {
  static const Json kMissing;
  return object.contains(key) ? object.at(key) : kMissing;
}

std::optional<uint64_t> NumberIn(const Json& object, const char* key) {
  const Json& field = FieldOf(object, key);
  return field.is_number_unsigned() ? std::optional(field.get<uint64_t>()) : std::nullopt;
}

std::string TextIn(const Json& object, const char* key) {
  const Json& field = FieldOf(object, key);
  return field.is_string() ? field.get<std::string>() : "";
}

Result<Json> RunSmartctl(const std::string& node) {
  Result<Captured> output;
  // A normal user's PATH often lacks the sbin folders.
  for (const char* program : {"smartctl", "/usr/sbin/smartctl", "/usr/local/sbin/smartctl"}) {
    output = Capture(
        {program, "--json", "--nocheck=standby", "--info", "--attributes", "--log=devstat", node},
        STDOUT_FILENO, kSmartctlLimit);
    if (!FailedWith(output, ENOENT) && !FailedWith(output, EACCES)) break;
  }
  if (FailedWith(output, ENOENT)) return Refuse("smartctl is not installed; install smartmontools");
  if (FailedWith(output, ETIMEDOUT))
    return Refuse("smartctl did not answer within " + FormatDuration(kSmartctlLimit));
  TRY(output);
  // Its exit status also reports the drive's health, so only the output tells whether it worked.
  Json report = Json::parse(output->output, nullptr, false);
  if (!report.is_object()) return Refuse("smartctl printed no JSON, which needs version 7.0");
  return report;
}

std::optional<uint64_t> DeviceStatistic(const Json& report, uint64_t page_number,
                                        const char* name) {
  for (const Json& page : FieldOf(FieldOf(report, "ata_device_statistics"), "pages")) {
    if (NumberIn(page, "number") != page_number) continue;
    for (const Json& entry : FieldOf(page, "table")) {
      if (TextIn(entry, "name") == name && FieldOf(FieldOf(entry, "flags"), "valid") != false)
        return NumberIn(entry, "value");
    }
  }
  return std::nullopt;
}

// Whole names, since others with a unit in them count something else, as SLC_Writes_32MiB does.
std::optional<uint64_t> AttributeUnit(const Json& report, const std::string& name) {
  if (name == "Host_Writes_MiB") return kMiB;
  if (name == "Host_Writes_32MiB") return 32 * kMiB;
  if (name == "Host_Writes_GiB" || name == "Lifetime_Writes_GiB" || name == "Total_Writes_GiB")
    return kGiB;
  // smartctl calls attribute 241 Total_LBAs_Written on any drive that it does not know.
  if (name == "Total_Host_Sector_Write" || name == "Total_Host_LBA_Written" ||
      name == "Write_Sectors_Tot_Ct" ||
      (name == "Total_LBAs_Written" && FieldOf(report, "in_smartctl_database") == true)) {
    return NumberIn(report, "logical_block_size");
  }
  return std::nullopt;
}

// For a count of the host's writes whose name leaves the unit open.
std::optional<uint64_t> LeastUnit(const std::string& name) {
  if (name == "Total_Writes_GB") return 1'000'000'000;
  if (name == "Total_LBAs_Written" || name == "Host_Writes") return 512;
  return std::nullopt;
}

std::vector<WriteCounter> CountersIn(const Json& report, const Json& nvme_log) {
  constexpr uint64_t kNvmeUnit = 512000;
  std::vector<WriteCounter> counters;
  if (const auto units = NumberIn(nvme_log, "data_units_written"))
    counters.push_back({"nvme", "Data Units Written", *units, kNvmeUnit});

  const char* statistic = "Logical Sectors Written";
  const auto sectors = DeviceStatistic(report, 1, statistic);
  const auto sector_bytes = NumberIn(report, "logical_block_size");
  if (sectors && sector_bytes)
    counters.push_back({"sata_statistics", statistic, *sectors, *sector_bytes});

  for (const Json& attribute : FieldOf(FieldOf(report, "ata_smart_attributes"), "table")) {
    const std::string name = TextIn(attribute, "name");
    const auto count = NumberIn(FieldOf(attribute, "raw"), "value");
    const auto known = AttributeUnit(report, name);
    const auto unit = known ? known : LeastUnit(name);
    if (!count || !unit) continue;
    counters.push_back(
        {"sata_attribute",
         fmt::format("attribute {} ({})", NumberIn(attribute, "id").value_or(0), name), *count,
         *unit, known.has_value()});
  }
  return counters;
}

bool IsImpossible(const WriteCounter& counter) {
  constexpr uint64_t kMostBySata = 200'000'000'000'000'000;  // Ten years at the bus's full speed.
  const uint64_t most = counter.source == "nvme" ? UINT64_MAX : kMostBySata;
  return counter.unit == 0 || counter.count > most / counter.unit;
}

std::string WhyNoCounter(const Json& report) {
  for (const Json& attribute : FieldOf(FieldOf(report, "ata_smart_attributes"), "table")) {
    const uint64_t id = NumberIn(attribute, "id").value_or(0);
    const auto count = NumberIn(FieldOf(attribute, "raw"), "value");
    if ((id != 241 && id != 246) || !count) continue;
    return fmt::format("attribute {} ({}) is {}, but its meaning on this drive is not known", id,
                       Printable(TextIn(attribute, "name")), *count);
  }
  for (const Json& message : FieldOf(FieldOf(report, "smartctl"), "messages")) {
    const std::string text = Printable(TextIn(message, "string"));
    if (text.starts_with("Device is in ")) return "the drive is asleep, and was not woken";
    if (text.ends_with("Permission denied")) return "smartctl needs root; run this with sudo";
    if (TextIn(message, "severity") == "error") return "smartctl says: " + text;
  }
  return "the drive reports no count of its writes";
}

}  // namespace

SmartReading ReadSmart(const Drive& drive) {
  const Result<Json> report = RunSmartctl(drive.node);
  if (!report) return {.written = Fail(report.error())};
  const Json& nvme_log = FieldOf(*report, "nvme_smart_health_information_log");
  std::vector<WriteCounter> counters = CountersIn(*report, nvme_log);
  const bool had_impossible = std::erase_if(counters, IsImpossible) > 0;
  Result<WrittenByDrive> written = Refuse(
      had_impossible ? "the drive reports an impossible count of writes" : WhyNoCounter(*report));
  if (auto compared = CompareCounters(counters, drive.written_bytes))
    written = std::move(*compared);
  return {
      .counters = std::move(counters),
      .written = std::move(written),
      .model = TextIn(*report, "model_name"),
      .percentage_used = nvme_log.is_null()
                             ? DeviceStatistic(*report, 7, "Percentage Used Endurance Indicator")
                             : NumberIn(nvme_log, "percentage_used"),
      .spins = NumberIn(*report, "rotation_rate").value_or(0) > 0};
}

}  // namespace tierfs

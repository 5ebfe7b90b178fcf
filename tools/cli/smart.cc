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
  if (name == "Total_Host_Sector_Write" ||
      (name == "Total_LBAs_Written" && FieldOf(report, "in_smartctl_database") == true)) {
    return NumberIn(report, "logical_block_size");
  }
  return std::nullopt;
}

Result<SmartCounter> InBytes(uint64_t count, uint64_t unit, const char* source) {
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(count, unit, &bytes))
    return Refuse("the drive reports an impossible count of writes");
  return SmartCounter{bytes, source};
}

std::string WhyNoCounter(const Json& report) {
  for (const Json& message : FieldOf(FieldOf(report, "smartctl"), "messages")) {
    const std::string text = Printable(TextIn(message, "string"));
    if (text.starts_with("Device is in ")) return "the drive is asleep, and was not woken";
    if (text.ends_with("Permission denied")) return "smartctl needs root; run this with sudo";
    if (TextIn(message, "severity") == "error") return "smartctl says: " + text;
  }
  return "the drive reports no count of its writes";
}

Result<SmartCounter> WrittenBy(const Json& report, const Json& nvme_log) {
  constexpr uint64_t kNvmeUnit = 512000;
  if (const auto units = NumberIn(nvme_log, "data_units_written"))
    return InBytes(*units, kNvmeUnit, "nvme");

  const auto sectors = DeviceStatistic(report, 1, "Logical Sectors Written");
  const auto sector_bytes = NumberIn(report, "logical_block_size");
  if (sectors && sector_bytes) return InBytes(*sectors, *sector_bytes, "sata_statistics");

  std::string unclear;
  for (const Json& attribute : FieldOf(FieldOf(report, "ata_smart_attributes"), "table")) {
    const uint64_t id = NumberIn(attribute, "id").value_or(0);
    const auto count = NumberIn(FieldOf(attribute, "raw"), "value");
    if ((id != 241 && id != 246) || !count) continue;
    const std::string name = TextIn(attribute, "name");
    if (const auto unit = AttributeUnit(report, name))
      return InBytes(*count, *unit, "sata_attribute");
    if (unclear.empty()) {
      unclear = fmt::format("attribute {} ({}) is {}, but its meaning on this drive is not known",
                            id, Printable(name), *count);
    }
  }
  return Refuse(unclear.empty() ? WhyNoCounter(report) : unclear);
}

}  // namespace

SmartReading ReadSmart(const std::string& node) {
  const Result<Json> report = RunSmartctl(node);
  if (!report) return {.written = Fail(report.error())};
  const Json& nvme_log = FieldOf(*report, "nvme_smart_health_information_log");
  return {
      .written = WrittenBy(*report, nvme_log),
      .model = TextIn(*report, "model_name"),
      .percentage_used = nvme_log.is_null()
                             ? DeviceStatistic(*report, 7, "Percentage Used Endurance Indicator")
                             : NumberIn(nvme_log, "percentage_used"),
      .spins = NumberIn(*report, "rotation_rate").value_or(0) > 0};
}

}  // namespace tierfs

#include "tools/cli/wear_text.h"

#include <fmt/chrono.h>

#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "tiering/base/text.h"
#include "tools/cli/endurance.h"
#include "tools/cli/rows.h"

namespace tierfs {
namespace {

void AddDriveRows(const Json& drive, Rows& rows) {
  std::string name = drive.at("device");
  if (!drive.at("model").is_null()) name += ", " + drive.at("model").get<std::string>();
  rows.push_back({"Drive", name + (drive.at("hard_disk") ? " (a hard disk)" : "")});
  const Json& written = drive.at("written_bytes");
  if (drive.at("why_no_smart").is_null()) {
    rows.push_back({"SMART", FormatDecimalSize(written) + " written in its life, by everything"});
  } else {
    rows.push_back({"No SMART count", drive.at("why_no_smart")});
  }
  if (const Json& doubt = drive.at("disagreement"); !doubt.is_null()) {
    const char* label = "Counters disagree";
    std::istringstream figures(doubt.at("text").get<std::string>());
    for (std::string figure; std::getline(figures >> std::ws, figure, ';');)
      rows.push_back({std::exchange(label, ""), figure});
  }
  if (drive.at("source") == "kernel") {
    rows.push_back({"Kernel's count", FormatDecimalSize(written) + " written, by everything,"});
    rows.push_back({"", "only since the boot or since it was attached."});
    rows.push_back({"", "In a virtual machine this is the virtual disk."});
  }
  if (const Json& used = drive.at("percentage_used"); !used.is_null())
    rows.push_back({"Worn", fmt::format("{}%, by its own estimate", used.get<uint64_t>())});
}

std::string YearsText(const Json& years, bool past_known, const char* why_none) {
  if (years.is_null()) return fmt::format("not known: {}", why_none);
  const double value = years;
  const char* bound = past_known ? "" : "at most ";
  if (value > 1000) return past_known ? "over 1000 years" : "perhaps over 1000 years";
  if (value < 0.1) return fmt::format("{}{:.1f} days", bound, value * 365.25);
  return fmt::format("{}{:.{}f} years", bound, value, value < 10 ? 1 : 0);
}

void AddEnduranceRows(const Json& wear, const Json& disk, Rows& rows) {
  const Json& endurance = disk.at("endurance");
  const bool past_known = endurance.at("past_writes_known");
  const uint64_t remaining = endurance.at("remaining_bytes");
  rows.push_back({"Rated for", FormatDecimalSize(endurance.at("tbw_bytes")) +
                                   " (powers of 1000, as drive makers count)"});
  if (remaining == 0) {
    rows.push_back({"Left of that", "nothing: the drive is past its rating"});
    return;
  }
  rows.push_back({"Left of that", past_known ? FormatDecimalSize(remaining)
                                             : "at most " + FormatDecimalSize(remaining) +
                                                   ": its past writes are not known"});
  rows.push_back({"With tierfs", YearsText(endurance.at("years_with_tierfs"), past_known,
                                           "nothing has reached the disk yet")});
  rows.push_back({"Without tierfs", YearsText(endurance.at("years_without_tierfs"), past_known,
                                              "programs have written nothing yet")});
  rows.push_back({"", "Both at the rate while mounted, kept up day and night."});
  rows.push_back({"", "Metadata and writes outside this directory come on top."});
  if (disk.at("drives").size() > 1)
    rows.push_back({"", "Both as if the most worn drive took every write."});
  if (wear.at("mounted_seconds") < 3600) {
    rows.push_back({"", fmt::format("A rate taken over only {} says little.",
                                    FormatSeconds(wear.at("mounted_seconds")))});
  }
}

Rows LifetimeRows(const Json& wear) {
  const Json& since = wear.at("counting_since");
  Rows rows = {
      {"Counted", since.is_null() ? "nothing yet"
                                  : fmt::format("since {:%Y-%m-%d}, over {} mounted",
                                                fmt::localtime(since.get<time_t>()),
                                                FormatSeconds(wear.at("mounted_seconds")))},
      {"Written by programs", FormatSize(wear.at("written_bytes"))}};
  if (wear.at("dirty_bytes") != 0)
    rows.push_back({"Not yet flushed", FormatSize(wear.at("dirty_bytes"))});
  return rows;
}

Rows DiskRows(const Json& wear, const Json& disk) {
  Rows rows = {{"Written to disk", FormatSize(disk.at("flushed_bytes")) + " of file data"}};
  if (disk.at("role") == "main") {
    rows.push_back({"Saved", SavedText(wear.at("written_bytes"), disk.at("flushed_bytes"),
                                       wear.at("dirty_bytes"))});
  } else {
    rows.insert(rows.begin(), {"Folder", disk.at("directory")});
  }
  for (const Json& drive : disk.at("drives")) AddDriveRows(drive, rows);
  if (const Json& why = disk.at("why_no_drives"); !why.is_null())
    rows.push_back({"Drive", "not known: " + why.get<std::string>()});
  if (!disk.at("endurance").is_null()) AddEnduranceRows(wear, disk, rows);
  return rows;
}

}  // namespace

std::string WearText(const Json& wear) {
  std::string text =
      fmt::format("{}{}\n{}", wear.at("directory").get<std::string>(),
                  wear.at("mounted") ? "" : " (not mounted)", FormatRows(LifetimeRows(wear)));
  for (const Json& disk : wear.at("disks")) {
    text += fmt::format("The {} disk\n{}", disk.at("role").get<std::string>(),
                        FormatRows(DiskRows(wear, disk)));
  }
  return text;
}

}  // namespace tierfs

#include "tools/cli/write_counters.h"

#include <fmt/format.h>

#include <algorithm>

#include "tiering/base/text.h"
#include "tools/cli/endurance.h"

namespace tierfs {
namespace {

// Counters round to their unit, and are brought up to date at different times.
bool Exceeds(double bytes, double other, double unit) { return bytes > other * 1.02 + 2 * unit; }

bool Exceeds(const WriteCounter& one, const WriteCounter& other) {
  return Exceeds(static_cast<double>(one.Bytes()), static_cast<double>(other.Bytes()),
                 static_cast<double>(std::max(one.unit, other.unit)));
}

// The known fault that would make `low` fall short of `high`. Empty if there is none.
std::string FaultOf(const WriteCounter& low, const WriteCounter& high) {
  if (!high.unit_is_known || !Exceeds(high, low)) return "";
  for (const uint64_t unit : {kMiB, 32 * kMiB, kGiB}) {
    if (low.count == 0 || low.count > UINT64_MAX / unit) continue;
    const WriteCounter scaled{.count = low.count, .unit = unit};
    if (!Exceeds(high, scaled) && !Exceeds(scaled, high))
      return "seems to count in units of " + FormatSize(unit);
  }
  const bool has_wrapped = low.count <= UINT32_MAX && high.Bytes() / low.unit > UINT32_MAX;
  return has_wrapped ? "seems to have wrapped at 32 bits" : "";
}

std::string Describe(const WriteCounter& counter, const std::string& fault) {
  return fmt::format("{} gives {}{}{}", counter.name, counter.unit_is_known ? "" : "at least ",
                     FormatDecimalSize(counter.Bytes()), fault.empty() ? "" : ", and " + fault);
}

}  // namespace

std::optional<WrittenByDrive> CompareCounters(const std::vector<WriteCounter>& counters,
                                              std::optional<uint64_t> since_boot) {
  const auto first = std::ranges::find(counters, true, &WriteCounter::unit_is_known);
  if (first == counters.end()) return std::nullopt;
  WrittenByDrive written{.believed = *first};
  WriteCounter& believed = written.believed;
  for (const WriteCounter& other : counters) {
    if (!FaultOf(believed, other).empty()) believed = other;
  }

  // The kernel's count is a lower bound, like one whose unit is not known.
  std::vector<WriteCounter> others = counters;
  others.push_back({.name = "the kernel, since the boot,",
                    .count = since_boot.value_or(0),
                    .unit = 1,
                    .unit_is_known = false});
  std::vector<std::string> figures = {Describe(believed, "")};
  written.most_bytes = believed.Bytes();
  for (const WriteCounter& other : others) {
    if (!Exceeds(other, believed) && !(other.unit_is_known && Exceeds(believed, other))) continue;
    const std::string fault = FaultOf(other, believed);
    figures.push_back(Describe(other, fault));
    written.is_settled = written.is_settled && !fault.empty();
    written.most_bytes = std::max(written.most_bytes, other.Bytes());
  }
  if (figures.size() > 1) written.disagreement = fmt::format("{}", fmt::join(figures, "; "));
  return written;
}

}  // namespace tierfs

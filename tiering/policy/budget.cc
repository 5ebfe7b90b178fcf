#include "tiering/policy/budget.h"

#include <algorithm>

namespace tierfs {
namespace {

constexpr FileTime kDay = Duration(std::chrono::hours(24)).count();
constexpr FileTime kMergedWithin = Duration(std::chrono::minutes(2)).count();

}  // namespace

void Spend(Spendings& spent, FileTime now, uint64_t bytes) {
  std::erase_if(spent, [&](const Spending& old) { return old.at <= now - kDay; });
  for (Spending& old : spent) old.at = std::min(old.at, now);
  if (bytes == 0) return;
  if (spent.empty() || spent.back().at / kMergedWithin != now / kMergedWithin) spent.emplace_back();
  spent.back() = {now, spent.back().bytes + bytes};
}

uint64_t SpentInLastDay(const Spendings& spent, FileTime now) {
  uint64_t total = 0;
  for (const auto& [at, bytes] : spent) total += at > now - kDay ? bytes : 0;
  return total;
}

std::optional<Duration> Spacing(uint64_t budget, uint64_t bytes) {
  if (bytes > budget) return std::nullopt;
  return Duration(bytes == 0 ? 0 : kDay / (budget / bytes));
}

std::optional<Duration> BudgetDelay(const Spendings& spent, uint64_t budget, uint64_t bytes,
                                    FileTime now) {
  if (bytes > budget) return std::nullopt;
  if (bytes == 0) return Duration::zero();
  FileTime paid_until = INT64_MIN;
  FileTime fits_from = now;
  uint64_t in_day = SpentInLastDay(spent, now);
  for (const auto& [at, amount] : spent) {
    if (at <= now - kDay) continue;
    // A flush that overrode the budget is paid for by a longer wait, but by no more than a day.
    const FileTime spacing = Spacing(budget, amount).value_or(Duration(kDay)).count();
    paid_until = std::min(std::max(paid_until, at) + spacing, at + kDay);
    if (in_day + bytes <= budget) continue;
    in_day -= amount;
    fits_from = at + kDay;
  }
  return Duration(std::max(paid_until, fits_from) - now);
}

}  // namespace tierfs

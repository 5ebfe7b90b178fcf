#include "tiering/flush/suspects.h"

#include <fmt/core.h>
#include "tiering/rules/treatment.h"
#include "tiering/tree/checksums.h"
#include "tiering/tree/vetting.h"

namespace tierfs {

Status CheckCrcs(State& state, Lock& lock, const Cut& cut) {
  // The names are those at the cut: a later save may take them away.
  std::vector<std::pair<Version*, std::string>> saves;
  for (const CutNode& taken : cut.nodes) {
    if (taken.version && taken.version->crc)
      saves.emplace_back(taken.version.get(), PathNow(*taken.node));
  }
  bool all_match = true;
  for (const auto& [version, path] : saves)
    all_match = CheckCrc(state, lock, *version, path) && all_match;
  if (all_match) return {};
  return Fail(Error{.code = kCorrupt, .explanation = "one save after another is corrupt"});
}

void WarnOfShrinking(State& state, const Cut& cut) {
  for (const CutNode& taken : cut.nodes) {
    if (!taken.version || taken.version->finding.verdict != Verdict::kComplete) continue;
    for (const Node* old : Predecessors(*taken.node)) {
      if (old->disk.size < kMiB || taken.version->size >= old->disk.size / 2) continue;
      state.ReportWarning(fmt::format("{} has shrunk from {} to {}",
                                      Printable(PathNow(*taken.node)), FormatSize(old->disk.size),
                                      FormatSize(taken.version->size)));
    }
  }
}

std::vector<Left> ListHeldBack(const State& state) {
  std::vector<Left> held;
  for (const Node* node : state.journal.Tracked()) {
    if (!node->IsFile() || !node->HasName() || held.size() == Cut::kMostLeft) continue;
    const char* reason = HoldReason(*node);
    if (reason != nullptr && !IsScratch(state.settings, *node))
      held.push_back({PathNow(*node), reason});
  }
  return held;
}

}  // namespace tierfs

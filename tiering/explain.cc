#include "tiering/explain.h"

#include "tiering/flush/backlog.h"
#include "tiering/rules/treatment.h"
#include "tiering/tree/loader.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

std::optional<Duration> NextFlushOf(State& state, const Treatment& treatment) {
  const Activity& activity = state.activity;
  const Instant own =
      std::min(DueFor(state.settings, activity, treatment.flush), activity.pressure_since);
  const Instant due = std::max(own, DueWindow(state).due);
  const Instant now = state.clock.Now();
  return due == kNever ? std::nullopt : std::optional(std::max(due, now) - now);
}

std::optional<Duration> DemotionOf(State& state, const Node& node, Tier tier) {
  const std::optional<Duration> demote = state.settings.demote;
  if (!demote || tier != Tier::kAuto || !node.IsFile() || node.attr.size < kSmallestDemoted ||
      node.attr.nlink > 1)
    return std::nullopt;
  const FileTime now = state.clock.Wall();
  const FileTime used = LastUse(state.usage, node.disk.inode, node.attr.atime, node.attr.mtime);
  return *demote - Duration(now - std::clamp(used, now - demote->count(), now));
}

}  // namespace

Result<Explanation> ExplainPath(State& state, const std::string& path) {
  Lock lock(state.mutex);
  const Tree::Hold hold(state.tree);
  const Result<Node*> found = LoadPath(state, lock, path);
  if (!IsMissing(found)) TRY(found);
  const bool is_folder = found && (*found)->IsFolder();
  Explanation explanation{.treatment = state.settings.For(path, is_folder)};
  for (const Rule& rule : state.settings.rules) {
    if (rule.match.Matches(path, is_folder)) explanation.rules.push_back(rule);
  }
  if (!found) return explanation;

  Node& node = **found;
  const Tier ruled = explanation.treatment.tier;
  if (IsRuled(state.settings, node, Tier::kDisk)) explanation.treatment.tier = Tier::kDisk;
  explanation.type = node.attr.mode & S_IFMT;
  explanation.in_ram = node.HasBytesInRam();
  explanation.being_written = node.draft() != nullptr;
  if (!IsScratch(state.settings, node)) {
    explanation.pending = node.Pending() || PathOnDisk(node) != PathNow(node);
    explanation.held_back = node.IsFile() ? HoldReason(node) : nullptr;
  }
  if (explanation.pending) explanation.next_flush = NextFlushOf(state, explanation.treatment);
  // A save that was renamed into place has its last flushed version in the file that it replaces.
  const std::vector<Node*> earlier = node.IsFile() ? Predecessors(node) : std::vector<Node*>();
  Node* flushed = node.OnDisk() ? &node : earlier.empty() ? nullptr : earlier.front();
  explanation.on_disk = flushed != nullptr;
  if (flushed == nullptr || state.cold == nullptr || !IsElsewhere(flushed->disk.inode)) {
    explanation.demoted_in = DemotionOf(state, node, ruled);
    return explanation;
  }

  TRY(WaitUntilThawed(state, lock, *flushed));
  const Lease lease(state, *flushed);
  const Unlocked unlocked(lock);
  TRY_VALUE(link, state.cold->Find(lease.path()));
  if (link.link) explanation.cold_path = JoinPath(state.cold->volume().path(), link.link->path);
  explanation.cold_present = state.disk.Open(lease.path(), OpenMode::kRead).has_value();
  return explanation;
}

}  // namespace tierfs

#include "tiering/explain.h"

#include "tiering/flush/backlog.h"
#include "tiering/flush/suspects.h"
#include "tiering/model/loader.h"
#include "tiering/model/series.h"
#include "tiering/tree/treatment.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

std::optional<Duration> NextFlushOf(Model& model, const Treatment& treatment) {
  const Activity& activity = model.activity();
  const Instant own =
      std::min(DueFor(model.settings(), activity, treatment.flush), activity.pressure_since);
  const Instant due = std::max(own, NextFlushAt(model));
  const Instant now = model.clock().Now();
  return due == kNever ? std::nullopt : std::optional(std::max(due, now) - now);
}

}  // namespace

Result<Explanation> ExplainPath(Core& core, const Tiers& tiers, const std::string& path) {
  ModelLock lock(core);
  const Tree::Hold hold(lock->tree());
  const Result<Node*> found = LoadPath(lock, path);
  if (!IsMissing(found)) TRY(found);
  const bool is_folder = found && (*found)->IsFolder();
  Explanation explanation{.treatment = lock->settings().For(path, is_folder)};
  for (const Rule& rule : lock->settings().rules) {
    if (rule.match.Matches(path, is_folder)) explanation.rules.push_back(rule);
  }
  if (!found) return explanation;

  Node& node = **found;
  const Tier ruled = explanation.treatment.tier;
  if (IsRuled(lock->settings(), node, Tier::kDisk)) explanation.treatment.tier = Tier::kDisk;
  const Node* folder = node.IsFolder() ? &node : Parent(node);
  // A checkpoint's folder is part of the job above it, also once it is on disk.
  while (folder->folder->is_step) folder = Parent(*folder);
  explanation.job = PathNow(JobFolderOf(Layer::kNow, *folder));
  explanation.type = node.attr.mode & S_IFMT;
  explanation.in_ram = node.HasBytesInRam();
  explanation.being_written = node.draft() != nullptr;
  ReviewSeries(*lock);
  explanation.passed_over = node.passed_over;
  if (!node.passed_over && !IsScratch(lock->settings(), node)) {
    explanation.pending = node.Pending() || PathOnDisk(node) != PathNow(node);
    explanation.held_back = WhyHeldBack(node);
  }
  if (explanation.pending) explanation.next_flush = NextFlushOf(*lock, explanation.treatment);
  // A save that was renamed into place has its last flushed version in the file that it replaces.
  const std::vector<Node*> earlier = node.IsFile() ? Predecessors(node) : std::vector<Node*>();
  Node* flushed = node.OnDisk() ? &node : earlier.empty() ? nullptr : earlier.front();
  explanation.on_disk = flushed != nullptr;
  if (flushed != nullptr && flushed->IsFile())
    explanation.disk_age = std::max(
        Duration(core.clock.Wall() - std::max<FileTime>(flushed->disk.mtime, 0)), Duration::zero());
  if (flushed == nullptr || core.cold == nullptr || !IsElsewhere(flushed->disk.inode)) {
    if (ruled == Tier::kAuto) explanation.demoted_in = tiers.TimeToDemotion(lock, node);
    return explanation;
  }

  TRY(WaitUntilThawed(lock, *flushed));
  const Lease lease(*lock, *flushed);
  const Unlocked unlocked(lock);
  TRY_VALUE(link, core.cold->Find(lease.path()));
  if (link.link) explanation.cold_path = JoinPath(core.cold->volume().path(), link.link->path);
  explanation.cold_present = core.disk.Open(lease.path(), OpenMode::kRead).has_value();
  return explanation;
}

}  // namespace tierfs

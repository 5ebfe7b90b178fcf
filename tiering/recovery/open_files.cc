#include "tiering/recovery/open_files.h"

#include "tiering/flush/set_aside.h"
#include "tiering/model/drafts.h"
#include "tiering/tree/treatment.h"
#include "tiering/tree/vetting.h"

namespace tierfs {

Worth OpenFiles::WorthBeneath(Node& node) {
  std::vector<Node*> on_disk = Predecessors(node);
  if (node.OnDisk()) on_disk.push_back(&node);
  Worth most = Worth::kNone;
  for (Node* old : on_disk) {
    if (old->disk.size == 0) continue;
    const auto finding =
        model_.core().disk.Open(PathOnDisk(*old), OpenMode::kRead).and_then([&](const auto& file) {
          return CheckDiskFile(*file, PromisedFormat(*old));
        });
    if (finding) old->disk_verdict = WorthOf(*finding);
    most = std::max(most, old->disk_verdict.value_or(Worth::kComplete));
  }
  return std::max(most, WorthBeneathDraft(node));
}

void OpenFiles::Note(const Node& node, std::shared_ptr<Version> version, bool is_finished) {
  if (version && version->size > 0 && node.HasName() && !IsScratch(model_.settings(), node))
    aside_.push_back({PathNow(node), std::move(version), is_finished});
}

bool OpenFiles::TakesItsPlace(Node& node, const std::shared_ptr<Version>& draft, Closing closing) {
  const bool displaces = node.version || node.OnDisk() || !Predecessors(node).empty() ||
                         (node.HasName() && (node.names.front().on_disk != nullptr ||
                                             node.names.front().sealed != nullptr));
  // A shell closes a descriptor to a redirected file before anything is written to it.
  if (displaces && draft->size == 0) return false;
  if (closing == Closing::kClosed ||
      IsVouchedFor(node, closing, FindingOf(*draft, PromisedFormat(node))))
    return true;

  const bool overtakes = WorthBeneath(node) <= MostToOvertake(node);
  // An edit began with the finished version's bytes.
  if (!overtakes || !draft->edited) Note(node, overtakes ? LastComplete(node) : draft, overtakes);
  return overtakes;
}

Status OpenFiles::SetAside(const std::string& stamp) {
  SyncBatch batch(model_.core().disk);
  const auto put = [&](const Item& item, const std::string& spill) -> Status {
    const std::string top =
        HeldFolder(stamp, item.is_finished ? kCompleteEnding : kUnfinishedEnding);
    Status written = item.version
                         ? WriteAside(model_.core().disk, top, item.path, *item.version, batch)
                         : MoveAside(model_.core().disk, top, item.path, spill, batch);
    // A full disk must still mount.
    if (!written && !IsDiskFull(written) && !IsRefused(written) && !FailedWith(written, EEXIST))
      return written;
    model_.ReportWarning(Printable(item.path) +
                         " was still being written when the daemon died, and " +
                         (item.is_finished ? "what it replaced " : "") +
                         (written ? "is in " + top : "is lost: " + written.error().Message()));
    return {};
  };
  for (const Item& item : std::exchange(aside_, {})) TRY(put(item, ""));
  TRY_VALUE(unclaimed, model_.core().spills.ListUnclaimed());
  for (const auto& [spill, path] : unclaimed) TRY(put({path}, spill));
  return batch.Commit();
}

}  // namespace tierfs

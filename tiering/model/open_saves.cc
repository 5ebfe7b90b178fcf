#include "tiering/model/open_saves.h"

#include "tiering/tree/logs.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

constexpr Duration kLatestRelease = std::chrono::seconds(5);

bool HasClosedDraft(Model& model, Closing least, const std::function<bool(const Job&)>& among) {
  return std::ranges::any_of(model.open_saves().drafts, [&](NodeId id) {
    const Node& node = model.tree().Get(id);
    return node.job != nullptr && node.draft()->closing() >= least && (!among || among(*node.job));
  });
}

}  // namespace

bool IsOverdue(const Model& model, const Draft& draft) {
  const Instant now = model.clock().Now();
  // A short grace must not turn a large save that is making headway into a log.
  const bool streaming = draft.written >= kMiB && now - draft.last_write < kStalled;
  return now - draft.started >= (streaming ? Settings::kLongestGrace : model.settings().Grace());
}

bool IsOpenSave(const Model& model, const Node& node) {
  if (!node.open || !node.HasName() || HasLogName(node)) return false;
  const Instant now = model.clock().Now();
  const Draft* draft = node.draft();
  if (draft == nullptr) {
    return node.open->reopeners > 0 && node.version_dirty && !node.version->IsLog() &&
           now - node.version->finished_at < model.settings().Grace();
  }
  if (!IsOverdue(model, *draft)) return true;
  // A file that is of no use unfinished gets longer, but must not keep all beside it off the disk.
  const Format format = PromisedFormat(node);
  if (format == Format::kUnknown || format == Format::kHdf5 || !draft->is_save || draft->Mappable())
    return false;
  return now - draft->last_write < model.settings().LongestSet() &&
         now - draft->started < std::chrono::minutes(30);
}

bool HoldsUpRemovals(const Model& model, const Job& job, const Node& node) {
  const Draft* draft = node.draft();
  if (draft == nullptr || !node.HasName() || HasLogName(node)) return false;
  return IsOpenSave(model, node) || (job.burst && draft->started >= job.burst->began);
}

void RecordReservations(Model& model) {
  std::set<NodeId> folders;
  for (const auto& [began, destination] : model.open_saves().reservations) {
    if (!destination.is_reached) folders.insert(destination.folder);
  }
  model.journal().RecordReservations({folders.begin(), folders.end()});
}

void JournalReservations(Model& model) {
  RecordReservations(model);
  model.journal().Commit();
}

bool MayBeFor(const Model& model, NodeId folder, const Job& job) {
  const Node* in = model.tree().Find(folder);
  return folder == 0 || (in != nullptr && model.jobs().Find(*in) == &job);
}

std::vector<NodeId> ReservedIn(const Model& model, const Job& job) {
  std::vector<NodeId> folders;
  for (const auto& [began, destination] : model.open_saves().reservations) {
    const NodeId id = destination.folder;
    if (model.clock().Now() - began < model.settings().LongestSet() && MayBeFor(model, id, job))
      folders.push_back(id);
  }
  return folders;
}

const char* WhyBusy(Model& model, Job& job, const Node* except) {
  std::erase_if(job.open, [&](NodeId id) {
    const Node* node = model.tree().Find(id);
    return node == nullptr || !node->open ||
           (node->draft() == nullptr && node->open->reopeners == 0);
  });
  if (!job.marks.empty()) return "a marked save is under way";
  const bool is_save = !job.burst || job.burst->IsSave();
  const auto is_open = [&](NodeId id) {
    const Node& node = model.tree().Get(id);
    return &node != except &&
           (IsOpenSave(model, node) || (!is_save && HoldsUpRemovals(model, job, node)));
  };
  // A direct save has no name until its rename.
  const size_t own_slots = except != nullptr && !except->HasName() ? 1 : 0;
  const bool any =
      std::ranges::any_of(job.open, is_open) || ReservedIn(model, job).size() > own_slots;
  return any ? "a save is open" : nullptr;
}

bool IsReleaseDue(Model& model, const Job& job) {
  return HasClosedDraft(model, Closing::kPerhaps, [&](const Job& any) { return &any == &job; }) &&
         model.core().has_queued_release(/*will_wait=*/false);
}

void AwaitQueuedReleases(ModelLock& lock, const std::function<bool()>& is_awaited) {
  const Instant deadline = std::chrono::steady_clock::now() + kLatestRelease;
  while ((is_awaited ? is_awaited() : HasClosedDraft(*lock, Closing::kPerhaps, {})) &&
         lock.core().has_queued_release(/*will_wait=*/true) &&
         std::chrono::steady_clock::now() < deadline)
    lock->thawed().wait_for(lock, std::chrono::milliseconds(1));
}

void AwaitReleases(ModelLock& lock, const std::function<bool(const Job&)>& among) {
  // It never comes while another process has the descriptor.
  lock->thawed().wait_for(lock, kLookAgain,
                          [&] { return !HasClosedDraft(*lock, Closing::kClosed, among); });
  AwaitQueuedReleases(lock, [&] { return HasClosedDraft(*lock, Closing::kPerhaps, among); });
}

}  // namespace tierfs

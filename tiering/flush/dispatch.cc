#include "tiering/flush/dispatch.h"

#include <fmt/core.h>

#include "tiering/flush/readiness.h"
#include "tiering/flush/room.h"
#include "tiering/flush/suspects.h"
#include "tiering/model/change.h"
#include "tiering/model/loader.h"
#include "tiering/model/series.h"

namespace tierfs {
namespace {

// A cut is taken again without what was corrupt: a version, then perhaps its fallback.
constexpr int kMostCuts = 3;
// If the disk refuses this many cuts, the fault is hardly that of a few jobs.
constexpr int kMostRefusedCuts = 64;

constexpr uint64_t kRoomForRecords = 32 * kKiB;

auto Among(std::set<NodeId> folders) {
  return [folders = std::move(folders)](const Savepoint& one) { return one.HasAnyOf(folders); };
}

std::vector<Node*> NodesOf(const Cut& cut) {
  std::vector<Node*> nodes(cut.nodes.size());
  std::ranges::transform(cut.nodes, nodes.begin(), &CutNode::node);
  return nodes;
}

// The folders of the savepoints that can go in one cut.
std::set<NodeId> Going(const std::vector<Savepoint>& savepoints, bool without_those_below) {
  std::set<NodeId> going;
  for (const Savepoint& one : savepoints) {
    if (one.is_whole) going.insert(one.folders.begin(), one.folders.end());
  }
  const auto goes = [&](NodeId id) { return going.contains(id); };
  for (size_t before = 0;
       !without_those_below && std::exchange(before, going.size()) != going.size();) {
    for (const Savepoint& one : savepoints) {
      if (std::ranges::all_of(one.new_below, goes)) continue;
      for (const NodeId id : one.folders) going.erase(id);
    }
  }
  return going;
}

}  // namespace

std::vector<Savepoint> Dispatch::Savepoints(const Wanted& wanted) const {
  std::vector<Savepoint> savepoints = SavepointsOf(*lock_);
  std::erase_if(savepoints, std::not_fn(wanted));
  return savepoints;
}

bool Dispatch::IsOneJobsFault(const Status& status) const {
  return !publisher_.is_stuck() &&
         (IsDiskFull(status) || IsRefused(status) || FailedWith(status, kCorrupt));
}

// A new folder is one job until it is on disk, while those in it may have become jobs of their own.
void Dispatch::NoteWaiting(const Node& node, const Wait& wait) {
  const Node& folder = node.IsFolder() ? node : *AnyEntry(node)->folder;
  for (const Node* job : {&SealedJobOf(node), &JobFolderOf(Layer::kNow, folder)}) {
    Wait& known = waiting_[AnyPath(*job)];
    if (known.reason.empty() || wait.is_stopped) known = wait;
  }
}

Status Dispatch::PublishAllBut(const std::set<NodeId>& folders) {
  return PublishEach(std::not_fn(Among(folders)));
}

Status Dispatch::PublishOnly(const std::set<NodeId>& folders) {
  if (folders.empty()) return {};
  // A job that has waited for a new one below it goes with that.
  return PublishEach([&](const Savepoint& one) {
    return one.HasAnyOf(folders) ||
           std::ranges::any_of(one.new_below, [&](NodeId id) { return folders.contains(id); });
  });
}

Status Dispatch::PublishEach(const Wanted& wanted) {
  Status outcome = PublishTogether(wanted);
  if (!IsOneJobsFault(outcome)) return outcome;
  std::vector<NodeId> jobs;
  for (const Savepoint& one : Savepoints(wanted)) jobs.push_back(*one.folders.begin());
  if (jobs.empty()) return outcome;
  if (attempts_ > kMostRefusedCuts) return Stop(wanted, outcome);
  if (jobs.size() == 1) return PublishAlone(jobs.front(), outcome);
  const auto middle = jobs.begin() + std::ssize(jobs) / 2;
  TRY(PublishEach(Among({jobs.begin(), middle})));
  return PublishEach(Among({middle, jobs.end()}));
}

// `outcome` is the failure of the last attempt.
Status Dispatch::PublishAlone(NodeId folder, Status outcome) {
  const Wanted it = Among({folder});
  while (IsDiskFull(outcome) && attempts_ <= kMostRefusedCuts) {
    const std::vector<Savepoint> found = Savepoints(it);
    if (found.empty()) return {};
    const std::unordered_set<const Node*> own(found.front().nodes.begin(),
                                              found.front().nodes.end());
    TRY_VALUE(made,
              MakeRoom([&](const Node& node) { return own.contains(&node); }, found.front().bytes));
    if (!made) break;
    outcome = PublishTogether(it);
  }
  return IsOneJobsFault(outcome) ? Stop(it, outcome) : outcome;
}

Status Dispatch::Stop(const Wanted& wanted, const Status& outcome) {
  for (const Savepoint& one : Savepoints(wanted)) {
    Error error = outcome.error();
    if (IsDiskFull(outcome))
      error.explanation =
          fmt::format("{} (the flush needs {})", error.Message(), FormatSize(one.bytes));
    for (const Node* node : one.nodes) NoteWaiting(*node, {error.Message(), true});
    for (const NodeId id : one.folders) stopped_[id] = error;
  }
  return {};
}

Status Dispatch::PublishTogether(const Wanted& wanted) {
  for (int corrupt_cuts = 0;;) {
    TRY(LoadUnseenLinks(lock_));
    const std::vector<Savepoint> savepoints = Savepoints(wanted);
    const std::set<NodeId> going = Going(savepoints, request_.kind == FlushRequest::kPublish);
    std::vector<Node*> nodes;
    for (const Savepoint& one : savepoints) {
      if (one.HasAnyOf(going)) {
        nodes.insert(nodes.end(), one.nodes.begin(), one.nodes.end());
        continue;
      }
      if (!one.is_whole) lock_->activity().hurry_until = core_.clock.Now();
      const Wait wait{
          one.is_whole ? "a new folder in it is not on disk yet"
                       : "room ran short, so it waits for the end of the save that is under way"};
      for (const Node* node : one.nodes) NoteWaiting(*node, wait);
    }
    Status published = PublishNodes(nodes);
    if (FailedWith(published, kOvertaken)) continue;
    if (!FailedWith(published, kCorrupt) || ++corrupt_cuts == kMostCuts) return published;
  }
}

Status Dispatch::PublishNodes(const std::vector<Node*>& nodes) {
  ++attempts_;
  Cut cut = TakeCut(nodes, RulesFor(*lock_, request_, nodes));
  for (const Node* node : cut.waiting) NoteWaiting(*node, {});
  WantWhatIsNamed(*lock_, NodesOf(cut));
  for (Left& left : cut.left) {
    if (std::ranges::count(report_.left, left.path, &Left::path) == 0)
      report_.left.push_back(std::move(left));
  }
  WarnOfShrinking(*lock_, cut);
  return publisher_.Publish(lock_, std::move(cut));
}

Status Dispatch::PublishNamed() {
  for (;;) {
    TRY(LoadUnseenLinks(lock_));
    std::vector<Node*> nodes = NamedBy(*lock_, request_);
    const bool alone = StandAlone(nodes);
    std::erase_if(nodes, std::not_fn(&Node::AwaitsFlush));
    std::set<NodeId> jobs;
    for (const Node* node : nodes) jobs.insert(SealedJobOf(*node).id);
    Status published = alone ? PublishNodes(nodes) : PublishTogether(Among(jobs));
    if (FailedWith(published, kOvertaken)) continue;
    if (!IsDiskFull(published) || publisher_.is_stuck()) return published;
    TRY_VALUE(made, MakeRoom([](const Node&) { return false; }, 0));
    if (!made) return published;
  }
}

Result<bool> Dispatch::MakeRoomFor(const Node& file) {
  const bool is_saving = file.draft() != nullptr && file.draft()->is_save && file.job != nullptr;
  const uint64_t needed = is_saving && !file.draft()->bytes->spill ? file.draft()->stored : 0;
  return MakeRoom([&](const Node& node) { return is_saving && node.job == file.job; },
                  needed + kMiB);
}

Result<bool> Dispatch::MakeRoom(const std::function<bool(const Node&)>& is_own, uint64_t needed) {
  TRY_VALUE(space, WithoutLock(lock_, [&] { return core_.disk.GetSpace(); }));
  const uint64_t room = (core_.daemon_uid == 0 ? space.f_bfree : space.f_bavail) * space.f_frsize;
  // Where the disk claims to have room, as under a quota, nothing says how much would help.
  std::optional<uint64_t> missing;
  if (room < needed + needed / 16 + kMiB)
    missing = needed + kRoomForRecords - std::min(needed, room);
  // A file that is rewritten takes these over from the one on disk.
  for (Node* node : lock_->journal().Tracked()) {
    if (!node->HasName() || !node->OnDisk() || !node->HasBytesInRam() || !is_own(*node)) continue;
    TRY_VALUE(xattrs, LoadXattrs(lock_, *node));
    if (node->earlier && !node->earlier->xattrs) node->earlier->xattrs = *xattrs;
  }
  Cut cut = ChooseRoom(lock_->journal().Tracked(), {is_own, missing, request_.force});
  if (cut.empty()) return false;
  for (const CutEntry& taken : cut.entries) {
    Node& node = *taken.entry->on_disk;
    if (!node.seals.empty() && !node.SealedVersion()) Change(*lock_).DropSealed(node);
  }
  const Status removed = publisher_.Publish(lock_, std::move(cut));
  if (!IsOneJobsFault(removed)) TRY(removed);
  return removed.has_value();
}

}  // namespace tierfs

#include "tiering/flush/readiness.h"

#include <algorithm>

#include "tiering/cold/placement.h"
#include "tiering/flush/backlog.h"
#include "tiering/flush/lost_saves.h"
#include "tiering/flush/open_drafts.h"
#include "tiering/flush/resting.h"
#include "tiering/rules/treatment.h"
#include "tiering/tree/loader.h"
#include "tiering/tree/logs.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

constexpr const char* kBeingWritten = "it is still being written";

std::vector<Node*> ToPublish(State& state, const FlushRequest& request) {
  std::vector<Node*> nodes;
  for (const auto& [folder_id, name] : request.publish) {
    const Node* folder = state.tree.Find(folder_id);
    if (Node* node = folder != nullptr ? Tree::Child(*folder, name) : nullptr)
      nodes.push_back(node);
  }
  return nodes;
}

void PassAsIs(State& state, Node& node) {
  if (!node.version_dirty || std::exchange(node.version->as_is, true)) return;
  state.journal.RecordEdit(node, 0, 0);
  state.journal.Commit();
}

std::vector<Node*> WithUnseenLinks(const State& state) {
  std::vector<Node*> nodes = state.journal.Tracked();
  std::erase_if(nodes, [](const Node* node) {
    const bool changed = node->version_dirty || (node->names.empty() && node->dirt.Any());
    return node->unseen_links == 0 || node->links_searched || !changed;
  });
  return nodes;
}

// The published nodes and the folders above them, if that much can go without the rest.
std::optional<std::unordered_set<const Node*>> StandsAlone(State& state,
                                                           const FlushRequest& request) {
  for (const auto& [folder_id, name] : request.publish) {
    const Node* folder = state.tree.Find(folder_id);
    const Entry* entry = folder != nullptr ? Tree::FindEntry(*folder, name) : nullptr;
    if (entry != nullptr && entry->Pending() && entry->on_disk != nullptr) return std::nullopt;
  }
  std::unordered_set<const Node*> only;
  for (std::vector<Node*> open = ToPublish(state, request); !open.empty();) {
    const Node& node = *open.back();
    open.pop_back();
    if (node.IsFile() && !node.OnDisk() && !node.version_dirty) continue;  // An unfinished save.
    if (!only.insert(&node).second) continue;
    if (node.OnDisk() && node.NamesPending()) return std::nullopt;
    for (const Entry& entry : node.names) {
      if (entry.Pending() && entry.on_disk != nullptr) return std::nullopt;
      open.push_back(entry.folder);
    }
  }
  return only;
}

// A new folder may be one save of many files: it is young, it was born in the present burst of
// saves, and nothing in it has been rewritten. So may its parent, if they were born together.
void LeaveOutFolders(State& state, Node* innermost, Instant born_since, CutRules& rules) {
  born_since = std::max(
      {born_since, state.activity.burst_started, state.clock.Now() - state.settings.LongestSet()});
  for (Node* node = innermost; node != nullptr && !node->OnDisk(); node = Parent(*node)) {
    const Folder& folder = *node->folder;
    if (folder.reused || folder.born < born_since) break;
    rules.left_out.emplace(node, kBeingWritten);
    born_since = std::max(born_since, folder.born - kQuiet);
  }
}

// Half a folder must not take the place of a whole one.
void LeaveOutReplacements(const Node* folder, CutRules& rules) {
  for (; folder != nullptr && !folder->OnDisk() && folder->HasName(); folder = Parent(*folder)) {
    const Node* old = folder->names.front().on_disk;
    if (old != nullptr && !old->HasName()) rules.left_out.emplace(folder, kBeingWritten);
  }
}

void AddWhatIsUnfinished(State& state, const FlushRequest& request, Decision::Kind moment,
                         const std::vector<Node*>& tracked, CutRules& rules) {
  const bool on_demand = request.kind == FlushRequest::kOnDemand;
  const bool may_leave_folders = on_demand || request.kind == FlushRequest::kScheduled;
  // All that was finished before `flush-now` must go, unless a save beside it was open even then.
  const Instant after_the_call = on_demand ? request.asked_at : Instant::min();
  for (const NodeId id : state.drafts) {
    Node& node = state.tree.Get(id);
    if (!node.HasName()) continue;
    const Draft& draft = *node.draft();
    // A temporary file is often ruled as scratch, and yet it becomes a save by its rename.
    if (IsOverdue(state, draft) && IsScratch(state.settings, node)) continue;
    // One that has long been rewriting its own name is no stand-in for anything else.
    rules.holding = rules.holding || !IsOverdue(state, draft) || Predecessors(node).empty();
    if (may_leave_folders && !HasLogName(node)) {
      LeaveOutFolders(state, Parent(node),
                      draft.started <= request.asked_at ? Instant::min() : after_the_call, rules);
    }
  }
  rules.holding = rules.holding || (!state.reservations.empty() && !request.IsLast());
  if (moment != Decision::kUneasy) return;
  // Removals and renames that fill the journal cannot wait for anything.
  const auto removals = std::ranges::count_if(
      tracked, [](const Node* node) { return node->OnDisk() && node->NamesPending(); });
  rules.holding = rules.holding || request.kind != FlushRequest::kJournalFull ||
                  4 * removals < std::ssize(tracked);
  // Nothing says for which folder a slot is reserved.
  const Duration reserved_for =
      state.reservations.empty() ? 0s : state.clock.Now() - *state.reservations.begin();
  const FileTime lately = state.clock.Wall() - (reserved_for + kStalled).count();
  for (Node* node : tracked) {
    if (!node->IsFolder() || node->attr.ctime < lately) continue;
    if (may_leave_folders) LeaveOutFolders(state, node, after_the_call, rules);
    if (request.cut_off) LeaveOutReplacements(node, rules);
  }
}

}  // namespace

Decision DecideOn(State& state, const FlushRequest& request) {
  const Instant now = state.clock.Now();
  const bool on_demand = request.kind == FlushRequest::kOnDemand;
  if (request.kind == FlushRequest::kJournalFull && !state.journal.NearlyFull()) return {};
  if (!on_demand && request.kind != FlushRequest::kScheduled) {
    // These two come at no time of the trainer's choosing.
    const bool unasked =
        request.kind == FlushRequest::kJournalFull || request.kind == FlushRequest::kPublish;
    const bool uneasy = request.cut_off || (unasked && now - state.activity.last_save < kMoment);
    return {uneasy ? Decision::kUneasy : Decision::kCalm, now};
  }

  std::optional<Instant> open_until;
  for (const NodeId id : state.drafts) {
    const Node& node = state.tree.Get(id);
    if (!node.HasName() || HasLogName(node)) continue;
    Instant until = node.draft()->started + state.settings.Grace();
    if (on_demand) until = std::min(until, node.draft()->last_write + kStalled);
    open_until = std::max(open_until.value_or(until), until);
  }
  if (!state.reservations.empty()) {
    const Instant until = *state.reservations.rbegin() + state.settings.LongestSet();
    open_until = std::max(open_until.value_or(until), until);
  }
  const Window window = on_demand ? OnDemandWindow(request.asked_at) : DueWindow(state);
  return Decide(window, state.activity.last_save, open_until, now);
}

Status PrepareCut(State& state, Lock& lock, const FlushRequest& request) {
  ResolveDrafts(state, lock, request, ToPublish(state, request));
  if (auto lost = SyncColdWrites(state, lock)) state.lost_edits = std::move(lost);
  for (const Node* node : ToPublish(state, request)) {
    if (!HasUnsafeSpill(*node)) continue;
    return Fail(Error{.code = ENOMEDIUM,
                      .explanation = "cannot flush " + Printable(PathNow(*node)) + ": " +
                                     WhySpillIsUnsafe(*node)});
  }
  // Programs go on meanwhile. What is still unexamined after a few rounds is held back for now.
  for (int round = 0; round < 3; ++round) {
    bool read_disk = false;
    for (const Node* node : state.journal.Tracked()) {
      read_disk = ExaminePredecessors(state, lock, *node) || read_disk;
    }
    if (!read_disk) break;
  }
  // This comes last, since a version that is written without its other names splits a hard link.
  for (std::vector<Node*> linked; !(linked = WithUnseenLinks(state)).empty();) {
    TRY(LoadOtherLinks(state, lock, linked));
  }
  return {};
}

CutRules RulesFor(State& state, const FlushRequest& request, Decision::Kind moment,
                  bool removals_only) {
  const std::vector<Node*> tracked = state.journal.Tracked();
  CutRules rules{.is_last = request.IsLast(),
                 .removals_only = removals_only,
                 .can_link = [&](const Node& node) { return state.CanLink(node); }};
  rules.spare_removed = state.lost_edits.has_value();
  for (const Node* node : tracked) {
    if (!HasUnsafeSpill(*node)) continue;
    rules.left_out.emplace(node, WhySpillIsUnsafe(*node));
    rules.holding = rules.successor_waits = true;
  }
  if (request.force) {
    for (Node* node : tracked) PassAsIs(state, *node);
    rules.ignore_holds = true;
    if (!removals_only) {
      LeaveResting(state, tracked, Duration::max(), {}, rules);
      LeaveOutCorruptSets(state, tracked, request.newest_direct_save, rules);
    }
    return rules;
  }
  const std::vector<Node*> published = ToPublish(state, request);
  for (Node* node : published) PassAsIs(state, *node);
  if (request.kind == FlushRequest::kPublish) rules.only = StandsAlone(state, request);
  if (!rules.only) {
    LeaveResting(state, tracked, request.interval, published, rules);
    AddWhatIsUnfinished(state, request, moment, tracked, rules);
    LeaveOutCorruptSets(state, tracked, request.newest_direct_save, rules);
    GuardOrphans(state, tracked, rules);
  }
  // A database cannot be left under an old name, or beside the side files of another.
  for (const auto& [folder_id, name] : request.publish) {
    const Node* folder = state.tree.Find(folder_id);
    if (const Entry* entry = folder != nullptr ? Tree::FindEntry(*folder, name) : nullptr) {
      rules.must_go.insert(entry);
    }
  }
  for (const Node* node : published) {
    for (; node != nullptr; node = Parent(*node)) {
      for (const Entry& name : node->names) rules.must_go.insert(&name);
      for (const Entry& place : node->places) rules.must_go.insert(&place);
    }
  }
  return rules;
}

}  // namespace tierfs

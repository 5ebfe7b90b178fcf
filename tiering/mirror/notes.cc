#include "tiering/mirror/notes.h"

#include "tiering/disk/layout.h"

namespace tierfs {

void NoteForMirror(State& state, const Plan& plan, const std::unordered_set<NodeId>& edited,
                   bool and_unknown_others) {
  MirrorFeed& feed = *state.for_mirror;
  MirrorBacklog& backlog = feed.backlog;
  backlog.everything = backlog.everything || and_unknown_others;
  const auto add = [&](const std::string& path, Noted noted) {
    if (!IsWithin(path, layout::kOwn)) backlog.Add(path, noted);
  };
  const Intent& intent = plan.intent;
  for (const std::vector<Move>* moves : {&intent.parks, &intent.placements}) {
    for (const Move& move : *moves) {
      add(move.from, Noted::kReplaced);
      add(move.to, Noted::kReplaced);
    }
  }
  for (const Removal& removal : intent.removals) add(removal.path, Noted::kReplaced);

  const auto add_places = [&](const Node& node, Noted noted) {
    if (node.id == kRootId) add("", noted);
    for (const Entry& place : node.places) add(PathOnDisk(place), noted);
    // Its other names have changed too.
    backlog.everything = backlog.everything || (node.unseen_links > 0 && !node.links_searched);
  };
  for (const Update& update : intent.updates)
    add_places(state.tree.Get(update.expected.node), Noted::kAttributes);
  for (const NodeId id : edited) {
    Node* node = state.tree.Find(id);
    backlog.everything = backlog.everything || node == nullptr;
    if (node == nullptr) continue;
    add_places(*node, node->IsFolder()    ? Noted::kAttributes
                      : node->overwritten ? Noted::kEdited
                                          : Noted::kAppended);
    node->overwritten = false;
  }
  feed.EndCut();
  if (!backlog.empty()) feed.behind_since = std::min(feed.behind_since, state.clock.Now());
}

}  // namespace tierfs

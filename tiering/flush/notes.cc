#include "tiering/flush/notes.h"

#include "tiering/disk/layout.h"

namespace tierfs {

void NoteChangedPaths(Model& model, const Plan& plan, const std::unordered_set<NodeId>& edited,
                      bool and_unknown_others) {
  bool anywhere = and_unknown_others;
  const auto add = [&](const std::string& path, Noted noted) {
    if (!IsWithin(path, layout::kOwn)) model.Tell(&Follower::Changed, path, noted);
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
    anywhere = anywhere || (node.unseen_links > 0 && !node.links_searched);
  };
  for (const Update& update : intent.updates)
    add_places(model.tree().Get(update.expected.node), Noted::kAttributes);
  for (const NodeId id : edited) {
    Node* node = model.tree().Find(id);
    anywhere = anywhere || node == nullptr;
    if (node == nullptr) continue;
    add_places(*node, node->IsFolder()    ? Noted::kAttributes
                      : node->overwritten ? Noted::kEdited
                                          : Noted::kAppended);
    node->overwritten = false;
  }
  if (anywhere) model.Tell(&Follower::ChangedAnywhere);
}

}  // namespace tierfs

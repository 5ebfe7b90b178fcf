// Choosing and planning a flush, on a tree alone: no disk, no RAM tier and no lock.
#include "tiering/flush/plan.h"

#include <gtest/gtest.h>

#include "tiering/flush/savepoints.h"
#include "tiering/tree/tree.h"

namespace tierfs {
namespace {

class Planning : public testing::Test {
 protected:
  using Steps = std::vector<std::string>;

  // A node that each of these layers has under that name.
  Node& Add(Node& folder, const char* name, mode_t type, std::initializer_list<Layer> layers) {
    Node& node = *nodes_.emplace_back(&tree_.Create({.mode = type | 0644}));
    for (const Layer layer : layers) Put(layer, folder, name, &node);
    node.disk.size = node.OnDisk() ? 1 : 0;
    if (node.IsFile() && !node.OnDisk()) Rewrite(node);
    return node;
  }
  Node& AddSettled(Node& folder, const char* name, mode_t type) {
    return Add(folder, name, type, {Layer::kNow, Layer::kSealed, Layer::kOnDisk});
  }
  void Put(Layer layer, Node& folder, const char* name, Node* node) {
    Entry& entry = Tree::EnsureEntry(folder, name);
    if (layer == Layer::kNow) tree_.SetNow(entry, node);
    if (layer == Layer::kSealed) tree_.SetSealed(entry, node);
    if (layer == Layer::kOnDisk) tree_.SetOnDisk(entry, node);
  }
  static void Rewrite(Node& file) {
    file.version = std::make_shared<Version>();
    file.version_dirty = true;
  }

  Steps Plan() {
    Cut cut = TakeCut(nodes_, rules_);
    const Intent intent =
        MakePlan(cut, {"stamp", [](auto) { return true; }, rules_.can_link}).intent;
    Steps steps;
    for (const Move& move : intent.parks) steps.push_back("park " + move.from);
    for (const Move& move : intent.placements)
      steps.push_back((move.keep ? "replace " : "place ") + move.to);
    for (const Removal& removal : intent.removals) steps.push_back("remove " + removal.path);
    return steps;
  }

  Board board_;
  Tree tree_{board_};
  Node& root_ = tree_.Create({.mode = S_IFDIR}, kRootId);
  std::vector<Node*> nodes_;
  CutRules rules_{.can_link = [](const Node& node) { return !node.IsFolder(); }};
};

TEST_F(Planning, ItGoesByTheSavepointAndNotByWhatProgramsSee) {
  Add(root_, "sealed", S_IFREG, {Layer::kSealed});
  Add(root_, "unsealed", S_IFREG, {Layer::kNow});
  Add(root_, "removed-since", S_IFREG, {Layer::kSealed, Layer::kOnDisk});
  Add(root_, "removed", S_IFREG, {Layer::kOnDisk});
  EXPECT_EQ(Plan(), (Steps{"place sealed", "remove removed"}));
}

TEST_F(Planning, ANewFolderArrivesInOneStep) {
  Node& folder = Add(root_, "checkpoint-2", S_IFDIR, {Layer::kNow, Layer::kSealed});
  for (const char* name : {"model", "state"})
    Add(folder, name, S_IFREG, {Layer::kNow, Layer::kSealed});
  EXPECT_EQ(Plan(), Steps{"place checkpoint-2"});
}

TEST_F(Planning, FoldersThatSwapNamesAreParkedFirst) {
  Node& one = AddSettled(root_, "a", S_IFDIR);
  Node& other = AddSettled(root_, "b", S_IFDIR);
  Put(Layer::kSealed, root_, "a", &other);
  Put(Layer::kSealed, root_, "b", &one);
  Steps steps = Plan();
  std::ranges::sort(steps);
  EXPECT_EQ(steps, (Steps{"park a", "park b", "place a", "place b"}));
}

TEST_F(Planning, AnUnfitFileKeepsBackItsSaveAndNoOther) {
  Node& model = AddSettled(root_, "model", S_IFREG);
  Node& state = AddSettled(root_, "state", S_IFREG);
  Node& notes = AddSettled(root_, "notes", S_IFREG);
  for (Node* file : {&model, &state, &notes}) Rewrite(*file);
  model.save = state.save = Add(root_, "old", S_IFREG, {Layer::kOnDisk}).save = 1;
  notes.save = 2;
  rules_.unfit[&model] = "it is corrupt";
  EXPECT_EQ(Plan(), Steps{"replace notes"});
}

TEST_F(Planning, JobsAreApartUntilAFileMovesBetweenThem) {
  Node& one = AddSettled(root_, "a", S_IFDIR);
  Node& other = AddSettled(root_, "b", S_IFDIR);
  Node& file = AddSettled(one, "model", S_IFREG);
  Rewrite(file);
  Add(other, "state", S_IFREG, {Layer::kNow, Layer::kSealed});
  Add(root_, "c", S_IFDIR, {Layer::kNow, Layer::kSealed});
  Add(one, "checkpoint-1", S_IFDIR, {Layer::kNow, Layer::kSealed});
  EXPECT_EQ(SavepointsAmong(nodes_).size(), 3U);
  Put(Layer::kSealed, one, "model", nullptr);
  Put(Layer::kSealed, other, "model", &file);
  EXPECT_EQ(SavepointsAmong(nodes_).size(), 2U);
}

}  // namespace
}  // namespace tierfs

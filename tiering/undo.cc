#include "tiering/undo.h"

#include "tiering/flush/set_aside.h"
#include "tiering/model/failed_saves.h"
#include "tiering/model/saves.h"
#include "tiering/model/sealing.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

using VersionsByPath = std::map<std::string, std::shared_ptr<Version>>;

// Sealing a job is what sorts out its failed saves.
std::vector<Node*> FindFailed(Model& model, const IsChosen& is_chosen) {
  for (const NodeId id : model.jobs().Folders()) {
    Job* job = model.jobs().At(id);
    if (job != nullptr && job->failed_save != 0 && WhyBusy(model, *job) == nullptr)
      Seal(model, *job);
  }
  std::vector<Node*> nodes = model.journal().Tracked();
  std::erase_if(nodes, [&, without = JobsWithoutSavepoint(model)](const Node* node) {
    return !(node->held || node->abandoned) || without.contains(node->job) || !IsHeldBack(*node) ||
           !is_chosen(model, *node);
  });
  return nodes;
}

// Otherwise one is held back by a check, which may be wrong about it.
bool HaveAllDied(const std::vector<Node*>& nodes) {
  const auto has_died = [](const Node* node) { return node->abandoned; };
  return std::ranges::any_of(nodes, has_died) && std::ranges::all_of(nodes, [&](const Node* node) {
           return has_died(node) || !node->IsFile() || !node->HasName() ||
                  HoldReason(*node) == nullptr;
         });
}

// What rolling them back would discard.
struct Discarded {
  VersionsByPath latest;
  VersionsByPath hidden;  // Complete versions that were saved before those, and never sealed.

  bool operator==(const Discarded&) const = default;
};

Discarded BytesOf(Model& model, const std::vector<Node*>& nodes) {
  Discarded bytes;
  for (const Node* node : ScopeOfRollBack(model, nodes).nodes) {
    if (!node->HasName()) continue;
    const std::shared_ptr<Version> sealed = node->seals.empty() ? nullptr : node->SealedVersion();
    if (node->version_dirty && node->version != sealed)
      bytes.latest[PathNow(*node)] = node->version;
    if (node->fallback && node->fallback != sealed) bytes.hidden[PathNow(*node)] = node->fallback;
  }
  return bytes;
}

Status WriteAll(Disk& disk, const std::string& top, const VersionsByPath& versions) {
  SyncBatch batch(disk);
  Status written;
  for (const auto& [path, version] : versions) {
    if (written) written = WriteAside(disk, top, path, *version, batch);
  }
  if (written) written = batch.Commit();
  if (!written) std::ignore = RemoveTree(disk, top);
  return written;
}

// Returns where the latest versions are. What a dead writer left must not keep its job from going
// on, so it is dropped if there is no room for it.
Result<std::string> Keep(Core& core, Kept& kept, const Discarded& bytes, bool has_died) {
  const std::string stamp = FormatStamp(core.clock.Wall());
  const auto write = [&](const std::string& top, const VersionsByPath& versions) {
    Status written = WriteAll(core.disk, top, versions);
    if (!IsDiskFull(written)) return written;
    kept.DropAll();
    return WriteAll(core.disk, top, versions);
  };
  TRY(write(HeldFolder(stamp, kCompleteEnding), bytes.hidden));
  const std::string top = HeldFolder(stamp, has_died ? kFailedEnding : "");
  const Status written = write(top, bytes.latest);
  if (!has_died || !IsDiskFull(written)) TRY(written);
  return written && !bytes.latest.empty() ? top : "";
}

}  // namespace

Result<Restored> UndoFailedSaves(Core& core, Flusher& flusher, const IsChosen& is_chosen,
                                 const History::OnChanged& on_changed) {
  Restored undone;
  std::vector<std::pair<NodeId, records::Name>> changed;
  {
    ModelLock lock(core);
    AwaitReleases(lock, [](const Job&) { return true; });  // One of them may need a flush.
    lock.unlock();
    const Lock no_flush = flusher.Exclude();
    lock.lock();
    const Tree::Hold hold(lock->tree());
    const std::vector<Node*> nodes = FindFailed(*lock, is_chosen);
    if (nodes.empty()) return undone;
    const Discarded bytes = BytesOf(*lock, nodes);
    const bool has_died = HaveAllDied(nodes);
    TRY_VALUE(top, WithoutLock(lock, [&] { return Keep(core, flusher.kept(), bytes, has_died); }));
    undone.fragments_in = top;
    undone.is_dropped = top.empty() && !bytes.latest.empty();
    TRY(lock->CheckWritable(lock->tree().Get(kRootId)));
    std::set<std::string> paths;
    for (const Node* node : nodes) paths.insert(AnyPath(*node));
    for (const auto& [path, version] : bytes.latest) paths.insert(path);
    std::vector<records::Name> names;
    if (FindFailed(*lock, is_chosen) == nodes && BytesOf(*lock, nodes) == bytes)
      names = RollBack(*lock, ScopeOfRollBack(*lock, nodes));
    if (names.empty())
      return Refuse("cannot take back " + Printable(*paths.begin()) +
                    ": it is being written, or RAM had no room for what it replaced");
    undone.is_taken_back = true;
    std::map<std::string, Attributes> back;
    for (const Node* node : nodes) {
      if (node->HasName() && node->IsFile()) back[PathNow(*node)] = node->attr;
    }
    for (const std::string& path : paths)
      undone.set.files.push_back({path, back[path].size, back[path].mtime});
    for (records::Name& name : names) {
      const Node* node = Tree::Child(lock->tree().Get(name.folder), name.name);
      changed.emplace_back(node != nullptr ? node->id : 0, std::move(name));
    }
  }
  for (const auto& [node, name] : changed) {
    on_changed(node, name.folder, name.name);
    if (node != 0) on_changed(node, 0, "");
  }
  return undone;
}

}  // namespace tierfs

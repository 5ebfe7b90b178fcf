#include "tiering/past/imposing.h"

#include "tiering/model/drafts.h"
#include "tiering/model/loader.h"
#include "tiering/model/saves.h"
#include "tiering/model/sealing.h"
#include "tiering/tree/logs.h"

namespace tierfs {
namespace {

Status LoadBelow(ModelLock& lock, Node& node) {
  TRY_VALUE(listing, node.IsFolder() ? ListFolder(lock, node) : std::vector<DirEntry>());
  for (const DirEntry& entry : listing) {
    TRY_VALUE(child, LoadChild(lock, node, entry.name));
    if (child != nullptr) TRY(LoadBelow(lock, *child));
  }
  return {};
}

// It works on what is loaded, within one hold of the lock.
class Imposition {
 public:
  Imposition(Model& model, Names& names, const Picture& picture)
      : model_(model), names_(names), picture_(picture) {}

  Status Check(const std::string& top) {
    Node* node = &model_.tree().Get(kRootId);
    for (std::string_view rest = top; node != nullptr && !rest.empty();) {
      if (!node->IsFolder())
        return Refuse(Printable(PathNow(*node)) + " is no longer a folder; move it away first");
      TRY(model_.CheckWritable(*node));
      const std::string_view name = rest.substr(0, rest.find('/'));
      rest.remove_prefix(std::min(rest.size(), name.size() + 1));
      Job* job = rest.empty() ? model_.jobs().Find(*node) : nullptr;
      if (job != nullptr && job->burst && job->burst->has_large &&
          (job->burst->saves_large || WhyBusy(model_, *job) != nullptr))
        return IsBeingSaved(top);
      node = Tree::Child(*node, name);
    }
    return node != nullptr ? CheckBelow(*node, top) : Status();
  }

  std::vector<EntryName> Make(const std::vector<std::string>& tops) {
    {
      Change change(model_);
      for (const std::string& top : tops) {
        if (Node* folder = FolderAt(change, FolderOf(top), false))
          Clear(change, *folder, top, true);
      }
      for (const auto& [path, state] : picture_) {
        if (state.mode != 0) Add(change, *FolderAt(change, FolderOf(path), true), path, state);
      }
    }
    Job* job = nullptr;
    for (const Node* node : changed_) {
      if (node->job != nullptr)
        job = job != nullptr ? &model_.jobs().Join(*job, *node->job) : node->job;
    }
    if (job != nullptr) Seal(model_, *job, {.restored = &picture_});
    return std::move(stale_);
  }

 private:
  static Status IsBeingSaved(const std::string& path) {
    return Refuse(Printable(path) + " is being saved; stop that program first");
  }

  Status CheckBelow(const Node& node, const std::string& path) {
    // No flush has taken it, so it would be lost.
    const bool is_unsealed = node.Unsealed() && (node.version_dirty || node.marked);
    if ((node.draft() != nullptr || is_unsealed) && !IsSurelyLog(node)) return IsBeingSaved(path);
    TRY(model_.CheckWritable(node));
    if (!node.IsFolder()) return {};
    for (const auto& [name, entry] : node.folder->entries) {
      if (entry.now != nullptr) TRY(CheckBelow(*entry.now, JoinPath(path, name)));
    }
    return {};
  }

  Node* FolderAt(Change& change, std::string_view path, bool makes_it) {
    if (path.empty()) return &model_.tree().Get(kRootId);
    Node* above = FolderAt(change, FolderOf(path), makes_it);
    Node* folder = above != nullptr ? Tree::Child(*above, NameOf(path)) : nullptr;
    if (folder != nullptr || !makes_it) return folder;
    return Add(change, *above, path, {above->attr.mode, above->attr.uid, above->attr.gid});
  }

  // A log stays only where its folder does: what is left of a checkpoint would be taken for one.
  void Clear(Change& change, Node& folder, const std::string& path, bool folder_stays) {
    const std::string name(NameOf(path));
    Node* node = Tree::Child(folder, name);
    if (node == nullptr) return;
    const auto wanted = picture_.find(path);
    const uint32_t type = wanted != picture_.end() ? wanted->second.mode & S_IFMT : 0;
    const bool stays = folder_stays && (node->IsFolder() ? type == S_IFDIR
                                                         : type != S_IFDIR && IsSureLogName(name));
    std::vector<std::string> below;
    if (node->IsFolder()) {
      for (const auto& named : node->folder->entries) below.push_back(JoinPath(path, named.first));
    }
    for (const std::string& child : below) Clear(change, *node, child, stays);
    if (stays) return;
    node->save = 0;
    names_.Remove(change, folder, name);
    changed_.push_back(node);
    if (folder_stays) stale_.push_back({folder.id, name});
  }

  Node* Add(Change& change, Node& folder, std::string_view path, const FileState& state) {
    const std::string name(NameOf(path));
    if (Node* staying = Tree::Child(folder, name)) return staying;
    Node& node = names_.Add(
        change, folder, name,
        {state.mode, {state.uid, state.gid}, 0, S_ISLNK(state.mode) ? state.source : ""});
    if (!node.IsFolder()) node.attr.mtime = state.mtime;
    if (state.version) {
      node.attr.size = state.size;
      InstallVersion(change, node, state.version);
    }
    changed_.push_back(&node);
    if (folder.lookups > 0 || folder.id == kRootId) stale_.push_back({folder.id, name});
    return &node;
  }

  Model& model_;
  Names& names_;
  const Picture& picture_;
  std::vector<const Node*> changed_;
  std::vector<EntryName> stale_;
};

}  // namespace

Result<std::vector<EntryName>> Impose(ModelLock& lock, Names& names, const Picture& picture,
                                      const std::function<Status(Model&)>& may_go_on) {
  const Tree::Hold hold(lock->tree());
  std::vector<std::string> tops;
  for (const auto& [path, state] : picture) {
    if (TopOver(picture, path) != &path) continue;
    tops.push_back(path);
    const Result<Node*> node = LoadPath(lock, path);
    if (!IsMissing(node)) TRY(node.and_then([&](Node* top) { return LoadBelow(lock, *top); }));
  }
  TRY(may_go_on(*lock));
  Imposition imposition(*lock, names, picture);
  for (const std::string& top : tops) TRY(imposition.Check(top));
  lock->NoteSave();
  return imposition.Make(tops);
}

}  // namespace tierfs

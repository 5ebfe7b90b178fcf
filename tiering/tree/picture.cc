#include "tiering/tree/picture.h"

#include "tiering/base/text.h"

namespace tierfs {

FileState FileState::Of(const Attributes& attr) {
  return {attr.mode, attr.uid, attr.gid, attr.size, attr.mtime};
}

FileState FileState::Sealed(const Node& node) {
  FileState state = Of(node.SealedAttributes());
  if (S_ISLNK(state.mode)) {
    state.source = node.extras->target;
  } else if (const std::shared_ptr<Version> version = node.SealedVersion()) {
    state.size = version->size;
    if (node.earlier) state.mtime = version->mtime;
    state.has_tensors = TraitsOf(version->finding.format).has_tensors;
    if (!version->spill) state.version = version;
  } else if (node.OnDisk() && !node.IsDropped()) {
    state.source = PathOnDisk(node);
    state.disk = node.disk;
    if (state.IsFile()) state.size = node.disk.size;
  }
  return state;
}

bool PastSave::IsChecked() const {
  return std::ranges::none_of(after, [](const auto& named) { return named.second.AwaitsCheck(); });
}

bool PastSave::ReplacesAny() const {
  return std::ranges::any_of(before, [](const auto& named) { return named.second.IsFile(); });
}

const std::string* TopOver(const Picture& picture, std::string_view path) {
  const std::string* top = nullptr;
  for (; !path.empty(); path = FolderOf(path)) {
    if (const auto found = picture.find(path); found != picture.end()) top = &found->first;
  }
  return top;
}

void Overlay(Picture& picture, const Picture& top) {
  for (const auto& [path, state] : top)
    picture.erase(picture.lower_bound(path + '/'), picture.lower_bound(path + char('/' + 1)));
  for (const auto& [path, state] : top) picture[path] = state;
}

}  // namespace tierfs

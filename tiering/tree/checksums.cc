#include "tiering/tree/checksums.h"

#include "tiering/change.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

// The version may have been replaced, renamed or removed meanwhile.
void MarkCorrupt(State& state, Version& version) {
  const Tree::Hold hold(state.tree);
  version.corrupt = true;
  const auto is_it = [&](const std::shared_ptr<Version>& other) {
    return other && other->serial == version.serial;
  };
  std::erase_if(state.unlinked, [&](const Unlinked& old) { return is_it(old.version); });
  for (Node* node : state.journal.Tracked()) {
    const bool is_latest = node->version_dirty && is_it(node->version);
    if (!is_latest && !is_it(node->fallback)) continue;
    Change change(state);
    if (is_it(node->fallback)) change.SetFallback(*node, nullptr);
    if (is_latest) {
      node->version->corrupt = true;
      state.journal.RecordEdit(*node, 0, 0);
    }
    if (IsCorrupt(*node) && !node->fallback && Predecessors(*node).empty())
      state.NoteLostSave(node->version->finished_at);
  }
}

}  // namespace

bool CheckCrc(State& state, Lock& lock, Version& version, const std::string& path) {
  if (!version.AwaitsCrcCheck()) return !version.corrupt;
  const uint32_t expected = *version.crc;
  if (WithoutLock(lock, [&] { return Crc32Of(version.ram); }) == expected) {
    return version.crc_matched = true;
  }
  MarkCorrupt(state, version);
  state.ReportError("a save of " + Printable(path) +
                    " does not match the checksum taken at its source, and is held back. "
                    "Either the program changed the data while it was saved, or the GPU, its bus "
                    "or the RAM is faulty.");
  return false;
}

Status CheckCrcBeforeUse(State& state, Lock& lock, const Node& node) {
  if (node.draft() != nullptr || !node.version_dirty) return {};
  const std::shared_ptr<Version> version = node.version;
  if (version->corrupt) return Fail(EIO);
  if (!version->crc || version->crc_matched || CheckCrc(state, lock, *version, PathNow(node)))
    return {};
  return Fail(EIO);
}

void AcceptKnownCorruption(State& state) {
  Change change(state);
  for (Node* node : state.journal.Tracked()) {
    if (!IsCorrupt(*node)) continue;
    auto accepted = std::make_shared<Version>(*node->version);
    accepted->crc.reset();
    accepted->corrupt = false;
    change.SetVersion(*node, std::move(accepted));
  }
}

}  // namespace tierfs

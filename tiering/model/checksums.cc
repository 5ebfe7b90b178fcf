#include "tiering/model/checksums.h"

#include "tiering/base/crc.h"
#include "tiering/model/change.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

// The version may have been replaced, renamed or removed meanwhile.
void MarkCorrupt(Model& model, Version& version) {
  const Tree::Hold hold(model.tree());
  version.corrupt = true;
  const auto is_it = [&](const std::shared_ptr<Version>& other) {
    return other && other->serial == version.serial;
  };
  std::erase_if(model.spares().unlinked, [&](const Unlinked& old) { return is_it(old.version); });
  const std::vector<Node*> tracked = model.journal().Tracked();
  for (Node* node : tracked) {
    const bool is_latest = node->version_dirty && is_it(node->version);
    const std::shared_ptr<Version> sealed = node->SealedVersion();
    if (!is_latest && !is_it(node->fallback) && !is_it(sealed)) continue;
    Change change(model);
    if (is_it(node->fallback)) change.SetFallback(*node, nullptr);
    if (is_latest) {
      node->version->corrupt = true;
      model.journal().RecordEdit(*node, 0, 0);
    }
    if (!is_it(sealed) || node->Preserve() == nullptr) continue;
    sealed->corrupt = true;
    const auto is_mate = [&](const Node* other) {
      return other != node && other->SaveIn(Layer::kSealed) == node->SaveIn(Layer::kSealed) &&
             !other->seals.empty() && other->SealedVersion() && !other->SealedVersion()->IsLog();
    };
    // Its last complete version is of another save than the files that it was sealed with.
    const bool falls_back = is_latest && node->fallback && std::ranges::none_of(tracked, is_mate);
    change.SetSealedVersion(*node, falls_back ? node->fallback : sealed);
    change.Touch(*node);
  }
}

}  // namespace

bool CheckCrc(ModelLock& lock, Version& version, const std::string& path, int most_threads) {
  if (!version.AwaitsCrcCheck()) return !version.corrupt;
  const uint32_t expected = *version.crc;
  if (WithoutLock(lock, [&] { return Crc32Of(version.ram, most_threads); }) == expected) {
    return version.crc_matched = true;
  }
  MarkCorrupt(*lock, version);
  lock->ReportError("a save of " + Printable(path) +
                    " does not match the checksum taken at its source, and is held back. "
                    "Either the program changed the data while it was saved, or the GPU, its bus "
                    "or the RAM is faulty.");
  return false;
}

Status CheckCrcBeforeUse(ModelLock& lock, const Node& node) {
  if (node.draft() != nullptr || !node.version_dirty) return {};
  const std::shared_ptr<Version> version = node.version;
  if (version->corrupt) return Fail(EIO);
  if (!version->crc || version->crc_matched ||
      CheckCrc(lock, *version, PathNow(node), kMostReaders))
    return {};
  return Fail(EIO);
}

void AcceptKnownCorruption(Model& model) {
  Change change(model);
  for (Node* node : model.journal().Tracked()) {
    if (!IsCorrupt(*node)) continue;
    auto accepted = std::make_shared<Version>(*node->version);
    accepted->crc.reset();
    accepted->corrupt = false;
    change.SetVersion(*node, std::move(accepted));
  }
}

}  // namespace tierfs

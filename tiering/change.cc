#include "tiering/change.h"

#include <algorithm>

namespace tierfs {

Change::~Change() {
  for (Node* node : touched_) {
    state_.journal.Record(*node);
    // A folder's times go with whatever changed them.
    const bool counts =
        !node->IsFolder() || node->NamesPending() || node->dirt.access || node->dirt.xattrs;
    if (!state_.settings.rules.empty() && counts && node->Pending())
      state_.NoteInterval(*node, state_.clock.Now());
  }
  state_.journal.Commit();
  if (state_.journal.failure()) state_.NotePressure();
  state_.tree.Collect();
}

void Change::Touch(Node& node) {
  if (std::ranges::find(touched_, &node) == touched_.end()) touched_.push_back(&node);
}

void Change::TouchFolder(Node& folder) {
  folder.attr.mtime = folder.attr.ctime = now_;
  folder.dirt.times = true;
  Touch(folder);
}

void Change::ExpectEditOnDisk(Node& node) {
  if (!node.tracked || !(node.version_dirty || node.NamesPending())) return;
  node.disk.mtime = Identity::kChanging;
  Touch(node);
}

void Change::SetVersion(Node& node, std::shared_ptr<Version> version) {
  node.version_dirty = version != nullptr;
  state_.journal.Record(node, records::Role::kCurrent, version.get());
  retired_versions_.push_back(std::exchange(node.version, std::move(version)));
  Touch(node);
}

void Change::SetFallback(Node& node, std::shared_ptr<Version> version) {
  if (node.fallback == version) return;
  state_.journal.Record(node, records::Role::kFallback, version.get());
  retired_versions_.push_back(std::exchange(node.fallback, std::move(version)));
  Touch(node);
}

}  // namespace tierfs

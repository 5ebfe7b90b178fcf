#include "tiering/model/change.h"

#include <algorithm>

#include "tiering/model/saves.h"

namespace tierfs {

Change::~Change() {
  for (Node* node : touched_) {
    NoteChanged(model_, *node);
    model_.journal().Record(*node);
    model_.tree().PostTraits(*node);
    if (!model_.settings().rules.empty() && node->Pending())
      model_.NoteInterval(*node, model_.clock().Now());
  }
  model_.journal().Commit();
  if (model_.journal().failure()) model_.NotePressure();
  model_.tree().Collect();
}

void Change::Touch(Node& node) {
  // A node that is listed twice is only journalled twice, so a large change need not search all.
  const auto lately = std::span(touched_).last(std::min<size_t>(touched_.size(), 8));
  if (std::ranges::count(lately, &node) == 0) touched_.push_back(&node);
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

void Change::Retire(std::shared_ptr<Version> version) {
  if (version) retired_versions_.push_back(std::move(version));
}

void Change::SetSealedVersion(Node& node, std::shared_ptr<Version> version) {
  model_.journal().Record(node, records::Role::kSealed, version.get());
  node.earlier->has_own_bytes = true;
  Retire(std::exchange(node.earlier->version, std::move(version)));
}

void Change::DropSealed(Node& node) {
  node.Preserve()->dropped = true;
  SetSealedVersion(node, nullptr);
  model_.journal().RecordSeal(node);
  if (node.job != nullptr) node.job->has_dropped = true;
}

void Change::DropVersion(Node& node) {
  if (node.earlier && node.earlier->has_own_bytes) SetSealedVersion(node, nullptr);
  node.version_dirty = false;
  model_.journal().Record(node, records::Role::kCurrent, nullptr);
  Retire(std::exchange(node.version, nullptr));
  Touch(node);
}

void Change::Supersede(Node& node) {
  SetFallback(node, nullptr);
  if (!node.version) return;
  node.superseded = node.version_dirty;
  SetVersion(node, nullptr);
}

void Change::SetVersion(Node& node, std::shared_ptr<Version> version) {
  if (const Earlier* earlier = node.Preserve(); earlier != nullptr && !earlier->has_own_bytes)
    SetSealedVersion(node, node.SealedVersion());
  node.version_dirty = version != nullptr;
  model_.journal().Record(node, records::Role::kCurrent, version.get());
  retired_versions_.push_back(std::exchange(node.version, std::move(version)));
  Touch(node);
}

void Change::SetFallback(Node& node, std::shared_ptr<Version> version) {
  if (node.fallback == version) return;
  model_.journal().Record(node, records::Role::kFallback, version.get());
  retired_versions_.push_back(std::exchange(node.fallback, std::move(version)));
  Touch(node);
}

}  // namespace tierfs

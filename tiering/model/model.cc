#include "tiering/model/model.h"

#include <unistd.h>

#include <algorithm>

#include "tiering/base/log.h"
#include "tiering/tree/treatment.h"

namespace tierfs {
namespace {

constexpr size_t kMostMessages = 50;
constexpr size_t kMostEditedNodes = 4096;
constexpr size_t kMostLatelyRead = 64;
// Long enough for the flush that a shortage brings on, which is what frees slots.
constexpr Duration kShortageTime = std::chrono::minutes(5);

void Remember(std::deque<std::string>& messages, std::string message) {
  std::erase(messages, message);
  if (messages.size() == kMostMessages) messages.pop_front();
  messages.push_back(std::move(message));
}

}  // namespace

Core::Core(const Settings& settings, const Disks& disks, Clock& the_clock, int ram_folder,
           std::unique_ptr<SlotPool> the_pool)
    : mounted_with(settings),
      daemon_uid(geteuid()),
      album(ram_folder),
      disk(disks.disk, [this](uint64_t key) { views.NoteLost(key); }),
      cold(disks.cold),
      mirror(disks.mirror),
      clock(the_clock),
      pool(std::move(the_pool)),
      direct_slots(ram_folder, *pool),
      spills(disk, cold),
      disk_files(disk),
      views(album, disk),
      model_(*this, settings, ram_folder) {}

Model::Model(Core& core, const Settings& settings, int ram_folder)
    : core_(core),
      clock_(core.clock),
      mounted_at_(clock_.Now()),
      settings_(settings),
      tree_(core.board),
      journal_(ram_folder, tree_, settings.JournalShare()),
      past_(core.album) {
  past_.SetDepth(settings.history);
  spares_.short_of_ram_until = activity_.last_save = activity_.not_before = mounted_at_;
}

void Model::SetPolicy(const Settings& changed) {
  settings_.SetPolicy(changed);
  journal_.set_share(settings_.JournalShare());
  past_.SetDepth(settings_.history);
  Tell(&Follower::PolicyChanged);
  schedule_.notify_all();
  flushed_.notify_all();
}

void Model::NoteChange() {
  if (activity_.oldest_change != kNever) return;
  activity_.oldest_change = clock_.Now();
  schedule_.notify_all();
}

void Model::NoteSave() {
  NoteChange();
  activity_.last_save = clock_.Now();
}

void Model::NoteSavepoint(Instant since) {
  activity_.has_savepoint = true;
  const Activity before = {.oldest_change = activity_.oldest_change,
                           .pressure_since = activity_.pressure_since};
  activity_.oldest_change = std::min(activity_.oldest_change, since);
  if (since <= activity_.hurry_until)
    activity_.pressure_since = std::min(activity_.pressure_since, clock_.Now());
  if (activity_.oldest_change != before.oldest_change ||
      activity_.pressure_since != before.pressure_since)
    schedule_.notify_all();
}

void Model::NotePressure() {
  NoteChange();
  activity_.hurry_until = clock_.Now();
  if (activity_.has_savepoint) NoteSavepoint(activity_.hurry_until);
}

void Model::NoteShortage() {
  spares_.short_of_ram_until = clock_.Now() + kShortageTime;
  NotePressure();
}

void Model::NoteEditOnDisk(const Node& node) {
  edits_.too_many = edits_.too_many || edits_.nodes.size() == kMostEditedNodes;
  if (!edits_.too_many) edits_.nodes.insert(node.id);
  if (!IsCopied()) return;
  NoteChange();
  NoteInterval(node, clock_.Now());
}

void Model::NoteMoved(const std::optional<std::string>& from, const std::string& to) {
  if (settings_.HasRuleFor(Tier::kCold) || settings_.HasRuleFor(Tier::kDisk))
    Tell(&Follower::Moved, from, to);
}

void Model::NoteRhythm(const Rhythm& rhythm) {
  activity_.next_save_by = std::max(activity_.next_save_by, NextSaveBy(settings_, rhythm));
}

void Model::NoteInterval(const Node& node, Instant since) {
  // A folder's times go with whatever changed them.
  const bool counts =
      !node.IsFolder() || node.NamesPending() || node.dirt.access || node.dirt.xattrs;
  if (!settings_.HasFlushRules() || !counts || IsScratch(settings_, node)) return;
  const Duration interval = TreatmentOf(settings_, node).flush;
  // It goes with the rest of its save, unless that is slow to end.
  if (interval == kNoDelay && node.Unsealed()) {
    if (node.draft() != nullptr || node.held) return;
    since = clock_.Now() + kQuiet;
  }
  Instant& oldest = activity_.by_interval.try_emplace(interval, kNever).first->second;
  if (since >= oldest) return;
  oldest = since;
  schedule_.notify_all();
}

void Model::NoteRead(const Node& node) {
  if (node.attr.size < kSmallestClone) return;
  std::erase(spares_.lately_read, node.id);
  if (spares_.lately_read.size() == kMostLatelyRead) spares_.lately_read.pop_front();
  spares_.lately_read.push_back(node.id);
}

void Model::CountWritten(Node& node, uint64_t bytes) {
  core_.counters.written_bytes += bytes;
  node.written_bytes += bytes;
}

void Model::ReportError(std::string message) {
  LogError(message);
  Remember(errors_, std::move(message));
}

void Model::ReportWarning(std::string message) {
  LogWarning(message);
  Remember(warnings_, std::move(message));
}

void Model::InheritMessages(const std::vector<std::string>& errors,
                            const std::vector<std::string>& warnings) {
  for (const std::string& message : errors) Remember(errors_, message);
  for (const std::string& message : warnings) Remember(warnings_, message);
}

Ledger Model::LedgerNow() const {
  Ledger now = ledger_;
  now.written_bytes += core_.counters.written_bytes;
  now.flushed_bytes += core_.counters.flushed_bytes;
  now.cold_bytes += core_.counters.cold_bytes;
  now.mirror_bytes += core_.counters.mirror_bytes;
  now.mounted += clock_.Now() - mounted_at_;
  return now;
}

bool Model::DropExpendable() {
  const bool any = !spares_.clean_copies.empty() || !spares_.unlinked.empty();
  for (const NodeId id : std::exchange(spares_.clean_copies, {})) {
    Node* node = tree_.Find(id);
    if (node != nullptr && !node->version_dirty) node->version.reset();
  }
  spares_.unlinked.clear();
  return any;
}

// With fs.protected_hardlinks, the default, a user may not link to the files of others.
bool Model::CanLink(const Node& node) const {
  return core_.disk.traits().hard_links && !node.IsFolder() &&
         (core_.daemon_uid == 0 || node.attr.uid == core_.daemon_uid);
}

bool Model::CanChange(const Node& folder) const {
  if (core_.daemon_uid == 0 || folder.attr.uid == core_.daemon_uid) return true;
  const bool member = folder.attr.gid == getegid() || group_member(folder.attr.gid) != 0;
  return (folder.attr.mode & (member ? S_IWGRP : S_IWOTH)) != 0;
}

Status Model::CheckWritable(const Node& node) const {
  if (is_ending_ || settings_.read_only || node.foreign) return Fail(EROFS);
  return {};
}

}  // namespace tierfs

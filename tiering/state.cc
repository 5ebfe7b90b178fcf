#include "tiering/state.h"

#include <unistd.h>

#include <algorithm>

#include "tiering/base/log.h"
#include "tiering/rules/treatment.h"

namespace tierfs {
namespace {

constexpr size_t kMostMessages = 50;
constexpr size_t kMostEditedNodes = 4096;
constexpr size_t kMostMoves = 100'000;  // The hourly sweep finds the rest.
constexpr size_t kMostLatelyRead = 64;
// Long enough for the flush that a shortage brings on, which is what frees slots.
constexpr Duration kShortageTime = std::chrono::minutes(5);

void Remember(std::deque<std::string>& messages, std::string message) {
  std::erase(messages, message);
  if (messages.size() == kMostMessages) messages.pop_front();
  messages.push_back(std::move(message));
}

}  // namespace

State::State(const Settings& chosen, const Disks& disks, Clock& the_clock, int ram_folder,
             std::unique_ptr<SlotPool> the_pool)
    : daemon_uid(geteuid()),
      disk(disks.disk),
      cold(disks.cold),
      mirror(disks.mirror),
      clock(the_clock),
      pool(std::move(the_pool)),
      direct_slots(ram_folder, *pool),
      spills(disk, cold),
      disk_files(disk),
      settings(chosen),
      mounted_at(clock.Now()),
      journal(ram_folder, tree, chosen.JournalShare()) {
  short_of_ram_until = activity.last_save = activity.burst_started = activity.not_before =
      clock.Now() - kQuiet;
  if (mirror != nullptr) for_mirror.emplace();
}

void State::NoteChange() {
  ++changes;
  if (activity.oldest_change != kNever) return;
  activity.oldest_change = clock.Now();
  schedule.notify_all();
}

void State::NoteSave() {
  NoteChange();
  const Instant now = clock.Now();
  const bool save_was_open = std::ranges::any_of(drafts, [&](NodeId id) {
    const Draft& draft = *tree.Get(id).draft();
    return draft.started < now - kQuiet && draft.last_write >= now - kQuiet;
  });
  const bool slot_was_reserved = !reservations.empty() && *reservations.begin() < now - kQuiet;
  if (now - activity.last_save >= kQuiet && !save_was_open && !slot_was_reserved)
    activity.burst_started = now;
  activity.last_save = now;
  if (watchers > 0) schedule.notify_all();
}

void State::NotePressure() {
  NoteChange();
  if (activity.pressure_since != kNever) return;
  activity.pressure_since = clock.Now();
  schedule.notify_all();
}

void State::NoteShortage() {
  short_of_ram_until = clock.Now() + kShortageTime;
  NotePressure();
}

void State::NoteEditOnDisk(const Node& node) {
  too_many_edited = too_many_edited || edited_on_disk.size() == kMostEditedNodes;
  if (!too_many_edited) edited_on_disk.insert(node.id);
  if (!for_mirror) return;
  NoteChange();
  NoteInterval(node, clock.Now());
}

void State::NoteReplacedOnDisk(std::string path) {
  if (for_mirror) for_mirror->backlog.Add(std::move(path), Noted::kReplaced);
}

void State::NoteMoved(std::optional<std::string> from, std::string to) {
  const bool matters = settings.HasRuleFor(Tier::kCold) || settings.HasRuleFor(Tier::kDisk);
  if (matters && !settings.cold.empty() && moved.size() < kMostMoves)
    moved.emplace_back(std::move(from), std::move(to));
}

void State::NoteInterval(const Node& node, Instant since) {
  if (!settings.HasFlushRules() || IsScratch(settings, node)) return;
  const Duration interval = TreatmentOf(settings, node).flush;
  if (activity.by_interval.try_emplace(interval, since).second) schedule.notify_all();
}

void State::NoteFlushEnded(bool worked) {
  ++flushes_ended;
  flushed.notify_all();
  if (!for_mirror) return;
  for_mirror->due = true;
  for_mirror->main_failing = !worked;
  for_mirror->flushes += worked ? 1 : 0;
}

void State::NoteRead(const Node& node) {
  if (node.attr.size < kSmallestClone) return;
  std::erase(lately_read, node.id);
  if (lately_read.size() == kMostLatelyRead) lately_read.pop_front();
  lately_read.push_back(node.id);
}

void State::NoteUse(const Node& node) {
  if (settings.cold.empty() || node.disk.inode == 0 || node.attr.size < kSmallestDemoted) return;
  usage[node.disk.inode] = clock.Wall();
  usage_changed = true;
}

void State::NoteLostSave(Instant at) {
  last_lost_save = at = std::max(at, last_lost_save.value_or(at));
  for (const Node* node : journal.Tracked()) {
    if (node->IsFile() && node->OnDisk() && !node->HasName()) orphaned[node->id] = at;
  }
  JournalDirectSaves();
}

void State::NoteRemoval(const Node& node) {
  if (!last_lost_save || clock.Now() - *last_lost_save > settings.LongestSet()) return;
  if (!node.IsFile() || !node.OnDisk() || node.HasName()) return;
  orphaned[node.id] = *last_lost_save;
  journal.RecordDirectSave(true);
}

void State::JournalDirectSaves() {
  std::erase_if(orphaned, [&](const auto& removed) {
    const Node* node = tree.Find(removed.first);
    return node == nullptr || !node->OnDisk();
  });
  journal.RecordDirectSave(!reservations.empty() || !orphaned.empty());
  journal.Commit();
}

void State::ReportError(std::string message) {
  LogError(message);
  Remember(errors, std::move(message));
}

void State::ReportWarning(std::string message) {
  LogWarning(message);
  Remember(warnings, std::move(message));
}

Ledger State::LedgerNow() const {
  Ledger now = ledger;
  now.written_bytes += counters.written_bytes;
  now.flushed_bytes += counters.flushed_bytes;
  now.cold_bytes += counters.cold_bytes;
  now.mirror_bytes += counters.mirror_bytes;
  now.mounted += clock.Now() - mounted_at;
  return now;
}

bool State::DropExpendable() {
  const bool any = !clean_copies.empty() || !unlinked.empty();
  for (const NodeId id : std::exchange(clean_copies, {})) {
    Node* node = tree.Find(id);
    if (node != nullptr && !node->version_dirty) node->version.reset();
  }
  unlinked.clear();
  return any;
}

// With fs.protected_hardlinks, the default, a user may not link to the files of others.
bool State::CanLink(const Node& node) const {
  return disk.traits().hard_links && !node.IsFolder() &&
         (daemon_uid == 0 || node.attr.uid == daemon_uid);
}

bool State::CanChange(const Node& folder) const {
  if (daemon_uid == 0 || folder.attr.uid == daemon_uid) return true;
  const bool member = folder.attr.gid == getegid() || group_member(folder.attr.gid) != 0;
  return (folder.attr.mode & (member ? S_IWGRP : S_IWOTH)) != 0;
}

Status State::CheckWritable(const Node& node) const {
  if (sealed || settings.read_only || node.foreign) return Fail(EROFS);
  return {};
}

}  // namespace tierfs

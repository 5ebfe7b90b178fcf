// All that the engine's parts share.
//
// Lock order, outermost first:
//   0. the mutexes of Mirror, Mover and ColdTidy, which no save and no flush takes
//   1. Flusher::flush_mutex_   one flush at a time; held across disk I/O; no save takes it
//   2. OpenFile::io            one file's bytes; never two at once
//   3. State::mutex            everything else; never held across disk I/O
//   4. the mutexes inside DirectSlots, then SlotPool; SpillFolder, FileCache, ColdDisk,
//      Volume and PosixDisk
// A thread may wait for a frozen node while it holds OpenFile::io, so the flusher takes no
// OpenFile::io while anything is frozen.
#pragma once

#include <deque>
#include <set>
#include <unordered_set>

#include "tiering/cold/cold_disk.h"
#include "tiering/cold/usage.h"
#include "tiering/disk/file_cache.h"
#include "tiering/flush/ledger.h"
#include "tiering/flush/policy.h"
#include "tiering/journal/journal.h"
#include "tiering/mirror/backlog.h"
#include "tiering/ram/direct_slots.h"
#include "tiering/settings.h"
#include "tiering/tree/tree.h"

namespace tierfs {

// Sharing the blocks of a smaller file would cost about as many writes as it saves.
constexpr uint64_t kSmallestClone = kMiB;

// The user on whose behalf something is done.
struct Credentials {
  uint32_t uid = 0;
  uint32_t gid = 0;
};

struct Counters {
  uint64_t written_bytes = 0;               // By programs.
  std::atomic<uint64_t> flushed_bytes = 0;  // To the main disk: flushes, edits and spills.
  std::atomic<uint64_t> spilled_bytes = 0;
  std::atomic<uint64_t> cold_bytes = 0;
  std::atomic<uint64_t> mirror_bytes = 0;
  uint64_t saves = 0;
  uint64_t flushes = 0;
};

// A deleted file's last version, kept briefly in case the name is being saved again.
struct Unlinked {
  NodeId folder;
  std::string name;
  std::shared_ptr<Version> version;
  Instant at;
};

// A direct save that waits for its rename. It is in no folder, and yet a lookup of its name finds
// it in any, so that the kernel itself checks the rename and keeps its caches right.
struct Offer {
  std::shared_ptr<Version> version;
  uint32_t mode = 0;
  NodeId node = 0;  // Once it has been looked up.
};

// The disks of a mount. They outlive its State.
struct Disks {
  Disk& disk;  // With the cold tier, if there is one.
  ColdDisk* cold = nullptr;
  Volume* mirror = nullptr;
};

struct State {
  State(const Settings& chosen, const Disks& disks, Clock& the_clock, int ram_folder,
        std::unique_ptr<SlotPool> the_pool);

  // Says that a flush now has something to do.
  void NoteChange();
  // The same, for what also breaks the quiet.
  void NoteSave();
  // Asks for a flush at the next quiet moment.
  void NotePressure();
  // The same, because a save has found no room in RAM. Clients then give back their spare slots.
  void NoteShortage();
  // Says that the disk has bytes or names of this node that the next flush must sync.
  void NoteEditOnDisk(const Node& node);
  // Says that the mirror must look at this path on disk, and all below it, after the next flush.
  void NoteReplacedOnDisk(std::string path);
  // Says that what was at one path on disk is at another, whose rule may ask for another tier.
  // With no `from`, it was written while it was ruled cold.
  void NoteMoved(std::optional<std::string> from, std::string to);
  // Starts the clock of the node's own `flush`, if rules give it one and it is not running.
  void NoteInterval(const Node& node, Instant since);
  // Wakes the mover and the mirror.
  void NoteFlushEnded(bool worked);
  void NoteRead(const Node& node);
  // Says that the file on disk was opened, which puts off its demotion.
  void NoteUse(const Node& node);
  // The counter of the disk that the file with this inode is on.
  std::atomic<uint64_t>& BytesTo(uint64_t inode) {
    return cold != nullptr && IsElsewhere(inode) ? counters.cold_bytes : counters.flushed_bytes;
  }
  void CountWritten(Node& node, uint64_t bytes) {
    counters.written_bytes += bytes;
    node.written_bytes += bytes;
  }
  // A direct save from that time has failed. It may have been the successor of what was removed
  // before it, and of what is removed right after it.
  void NoteLostSave(Instant at);
  void NoteRemoval(const Node& node);
  // Call it when `reservations` or `orphaned` has changed, and after a flush.
  void JournalDirectSaves();
  // Logs a message, and keeps it for `status`.
  void ReportError(std::string message);
  void ReportWarning(std::string message);

  Ledger LedgerNow() const;
  // Frees the RAM that nothing depends on. False if there was none.
  bool DropExpendable();
  // Whether the daemon can give the file on disk another name.
  bool CanLink(const Node& node) const;
  // Whether the daemon can add and remove names in the folder on disk.
  bool CanChange(const Node& folder) const;
  Status CheckWritable(const Node& node) const;

  // These need no lock.
  const uint32_t daemon_uid;
  Disk& disk;
  ColdDisk* const cold;
  Volume* const mirror;
  Clock& clock;
  const std::unique_ptr<SlotPool> pool;
  DirectSlots direct_slots;
  SpillFolder spills;
  FileCache disk_files;  // By node id.

  std::mutex mutex;                  // Guards all below, the atomic counters aside.
  std::condition_variable thawed;    // A node thawed, a lease ended, or a commit got stuck.
  std::condition_variable schedule;  // What the policy decides may have changed.
  std::condition_variable flushed;   // A flush has ended, or the policy has changed.
  Settings settings;                 // Only what SetPolicy() changes needs the lock.
  Ledger ledger;                     // Without what `counters` has, and this mount's time.
  const Instant mounted_at;
  Tree tree;
  Journal journal;
  Activity activity;
  Counters counters;
  std::set<NodeId> drafts;
  std::vector<NodeId> clean_copies;  // Some may be gone or dirty again.
  std::deque<NodeId> lately_read;    // A new file may be a copy of one of them. Some may be gone.
  std::deque<Unlinked> unlinked;
  std::map<std::string, Offer, std::less<>> offers;
  std::multiset<Instant> reservations;  // When each direct save that is under way began.
  std::set<NodeId> with_fallback;       // Of direct saves. Some may be gone, or have none any more.
  // Removed files whose successor may have been a direct save that was lost at that time.
  std::map<NodeId, Instant> orphaned;
  std::optional<Instant> last_lost_save;
  Instant short_of_ram_until;
  std::unordered_set<NodeId> edited_on_disk;
  bool too_many_edited = false;  // To list, so the next flush syncs the whole disk.
  std::optional<MirrorFeed> for_mirror;
  std::vector<std::pair<std::optional<std::string>, std::string>>
      moved;                              // For the mover. See NoteMoved().
  std::optional<std::string> lost_edits;  // On the cold disk, since the last whole flush.
  Usage usage;
  bool usage_changed = false;
  bool policy_changed = false;  // Since the mover last looked.
  uint64_t flushes_ended = 0;
  uint64_t last_serial = 0;
  uint64_t changes = 0;
  int watchers = 0;     // Threads that wait for quiet.
  bool stuck = false;   // A committed flush failed halfway, and its nodes stay frozen.
  bool sealed = false;  // The mount is ending, and takes no more changes.
  std::deque<std::string> errors;
  std::deque<std::string> warnings;
};

}  // namespace tierfs

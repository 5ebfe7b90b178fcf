// The model is all that the daemon knows of the mount's files and jobs. It lies inside the Core,
// where only a ModelLock can reach it. A function that takes a Model runs within one hold of that
// lock; one that takes the ModelLock may drop it for a time.
//
// Locks are taken in this order:
//   1. The Guard's and the followers' (Mirror, Mover, ColdTidy). No save and no flush takes one.
//   2. The Flusher's, for one flush at a time. It is held across disk I/O, and no save needs it.
//   3. OpenFile::io, for one file's bytes. Never two at once.
//   4. Pinboard::changing_, Kept::mutex_, Views::changing_, and a Spill's for syncing.
//   5. The StillDisk's, which is taken inside each call that changes the disk.
//   6. The model's. It is never held across disk I/O.
//   7. All others, such as Past::reading(). DirectSlots' comes before SlotPool's.
// A thread may wait for a frozen node while it holds OpenFile::io, so the flusher takes no
// OpenFile::io while anything is frozen.
#pragma once

#include <deque>
#include <functional>
#include <set>
#include <unordered_set>

#include "tiering/disk/file_cache.h"
#include "tiering/journal/journal.h"
#include "tiering/model/follower.h"
#include "tiering/model/handles.h"
#include "tiering/model/jobs.h"
#include "tiering/model/ledger.h"
#include "tiering/model/past.h"
#include "tiering/model/views.h"
#include "tiering/policy/schedule.h"
#include "tiering/store/direct_slots.h"
#include "tiering/volumes/cold_disk.h"

namespace tierfs {

class Core;

// Sharing the blocks of a smaller file would cost about as many writes as it saves.
constexpr uint64_t kSmallestClone = kMiB;

// The user on whose behalf something is done.
struct Credentials {
  uint32_t uid = 0;
  uint32_t gid = 0;
};

// Where a direct save is going. They are listed by when each began.
struct Destination {
  NodeId folder = 0;        // Or 0, if its client has named none.
  bool is_reached = false;  // Its client takes it as saved, whether or not it gets to say so.
};
using Destinations = std::multimap<Instant, Destination>;

// A direct save that waits for its rename. It is in no folder, and yet a lookup of its name finds
// it in any, so that the kernel itself checks the rename and keeps its caches right.
struct Offer {
  std::shared_ptr<Version> version;
  Destinations::iterator reservation;  // It outlasts the offer.
  uint32_t mode = 0;
  bool in_place = false;  // It stands in for truncating the file and writing it anew.
  NodeId node = 0;        // Once it has been looked up.
};

// What a mark is put around.
enum class Marked {
  kWholeSave,  // The save begins and ends with it.
  kPart,       // The program may save more just before or after it, so the usual pause decides.
};

struct OpenMark {
  NodeId folder = 0;  // Or 0, if it covers processes.
  Marked extent = Marked::kWholeSave;
  std::vector<NodeId> reached;  // A folder in each of the first jobs that it has come to cover.
  bool is_spoiled = false;      // By another mark over its job, which has failed.
  Slip slip;
};

// A direct save that was begun with the last daemon.
struct Orphan {
  Destinations::iterator reservation;
  uint32_t owner = 0;  // Stands for the process that will finish it another way.
  Slip slip;
};

// The saves that have begun, and are in no savepoint yet.
struct OpenSaves {
  std::set<NodeId> drafts;
  std::map<uint64_t, OpenMark> marks;
  Destinations reservations;
  std::vector<Orphan> orphans;
  std::vector<Handle*> stand_ins;  // For writers whose requests are yet to be run again.
  std::map<std::string, Offer, std::less<>> offers;
  std::map<uint32_t, Instant> abandoned_at;  // By save.
  int kills_being_judged = 0;     // Meanwhile, the quiet that a kill leaves ends no save.
  Instant next_sealing = kNever;  // When the schedule will next see whether any has ended.
};

// A deleted file's last version, kept briefly in case the name is being saved again.
struct Unlinked {
  NodeId folder;
  std::string name;
  std::shared_ptr<Version> version;
  Instant at;
};

// What is kept only in case it is of use. Some of the nodes may be gone, or have changed.
struct Spares {
  std::vector<NodeId> clean_copies;
  std::deque<NodeId> lately_read;  // A new file may be a copy of one of them.
  std::deque<Unlinked> unlinked;
  std::set<NodeId> with_fallback;  // Direct saves whose checksums may yet fail.
  Instant short_of_ram_until;      // Until then, clients give back their spare slots.
  bool sheds_files = false;        // The kernel has been made to forget some, with their pages.
};

struct SeriesState {
  bool is_stale = false;            // Node::passed_over may be out of date.
  std::set<NodeId> newest;          // Those with Node::supersedes.
  std::vector<EntryName> vanished;  // Discarded, and the kernel has yet to hear of it.
  uint64_t discarded_bytes = 0;
  std::map<std::string, uint64_t> needless;  // Bytes that `latest` would have saved, by pattern.
};

// What programs have changed on disk past the flush, and the next one must sync.
struct Edits {
  std::unordered_set<NodeId> nodes;
  bool too_many = false;            // To list, so it syncs the whole disk.
  std::optional<std::string> lost;  // A message, if the cold disk has failed to.
};

class Model {
 public:
  Model(Core& core, const Settings& settings, int ram_folder);

  Core& core() const { return core_; }
  Clock& clock() const { return clock_; }
  const Settings& settings() const { return settings_; }
  void SetPolicy(const Settings& changed);

  // What programs see of the tree changes only within a Change, which journals it.
  Tree& tree() { return tree_; }
  const Tree& tree() const { return tree_; }
  Journal& journal() { return journal_; }
  const Journal& journal() const { return journal_; }
  Jobs& jobs() { return jobs_; }
  const Jobs& jobs() const { return jobs_; }
  Past& past() { return past_; }
  SeriesState& series() { return series_; }
  OpenSaves& open_saves() { return open_saves_; }
  const OpenSaves& open_saves() const { return open_saves_; }
  uint64_t NextSerial() { return ++last_serial_; }
  void SkipSerials(uint64_t last) { last_serial_ = std::max(last_serial_, last); }

  // What the schedule goes by.
  Activity& activity() { return activity_; }
  // Says that a flush now has something to do.
  void NoteChange();
  // The same, for what also keeps the mount from being idle.
  void NoteSave();
  // Says that changes from that time on have been sealed.
  void NoteSavepoint(Instant since);
  // Asks for a flush of each savepoint that there is, and of each save that is under way.
  void NotePressure();
  // The same, because a save has found no room in RAM.
  void NoteShortage();
  // Says that a job with this rhythm is expected to save again.
  void NoteRhythm(const Rhythm& rhythm);
  // Starts the clock of the node's own `flush`, if rules give it one and it is not running.
  void NoteInterval(const Node& node, Instant since);

  Edits& edits() { return edits_; }
  void NoteEditOnDisk(const Node& node);
  Spares& spares() { return spares_; }
  void NoteRead(const Node& node);
  // Frees the RAM that nothing depends on. False if there was none.
  bool DropExpendable();

  void AddFollower(Follower& follower) { followers_.push_back(&follower); }
  bool IsCopied() const { return std::ranges::any_of(followers_, &Follower::Copies); }
  void Tell(auto event, const auto&... details) {
    for (Follower* follower : followers_) (follower->*event)(details...);
  }
  // Follower::Moved(), if any rule could make that matter.
  void NoteMoved(const std::optional<std::string>& from, const std::string& to);

  // Without this mount's time, and what the Core's counters have.
  Ledger& ledger() { return ledger_; }
  Ledger LedgerNow() const;
  Slip& standing() { return standing_; }
  void CountWritten(Node& node, uint64_t bytes);
  // These log a message, and keep it for `status`.
  void ReportError(std::string message);
  void ReportWarning(std::string message);
  void InheritMessages(const std::vector<std::string>& errors,
                       const std::vector<std::string>& warnings);
  const std::deque<std::string>& errors() const { return errors_; }
  const std::deque<std::string>& warnings() const { return warnings_; }

  // Whether the daemon can give the file on disk another name.
  bool CanLink(const Node& node) const;
  // Whether the daemon can add and remove names in the folder on disk.
  bool CanChange(const Node& folder) const;
  Status CheckWritable(const Node& node) const;
  // From then on it takes no more changes.
  void End() { is_ending_ = true; }
  bool is_ending() const { return is_ending_; }
  // A committed flush has failed halfway, and its nodes stay frozen.
  void SetStuck(bool is_stuck) { is_stuck_ = is_stuck; }
  bool is_stuck() const { return is_stuck_; }

  // A node has thawed, a lease or a draft has ended, or a flush has got stuck.
  std::condition_variable& thawed() { return thawed_; }
  // What the policy decides may have changed.
  std::condition_variable& schedule() { return schedule_; }
  // The followers have work.
  std::condition_variable& flushed() { return flushed_; }

 private:
  Core& core_;
  Clock& clock_;
  const Instant mounted_at_;
  Settings settings_;
  Tree tree_;
  Journal journal_;
  Jobs jobs_{tree_};
  Past past_;
  SeriesState series_;
  OpenSaves open_saves_;
  uint64_t last_serial_ = 0;
  Activity activity_;
  Edits edits_;
  Spares spares_;
  std::vector<Follower*> followers_;
  Ledger ledger_;
  Slip standing_;
  std::deque<std::string> errors_;
  std::deque<std::string> warnings_;
  bool is_ending_ = false;
  bool is_stuck_ = false;
  std::condition_variable thawed_;
  std::condition_variable schedule_;
  std::condition_variable flushed_;
};

// The disks of a mount. They outlive its Core.
struct Disks {
  Disk& disk;  // With the cold tier, if there is one.
  ColdDisk* cold = nullptr;
  Volume* mirror = nullptr;
};

struct Counters {
  std::atomic<uint64_t> written_bytes = 0;  // By programs.
  std::atomic<uint64_t> flushed_bytes = 0;  // To the main disk: flushes, edits and spills.
  std::atomic<uint64_t> spilled_bytes = 0;
  std::atomic<uint64_t> cold_bytes = 0;
  std::atomic<uint64_t> mirror_bytes = 0;
  std::atomic<uint64_t> saves = 0;
  std::atomic<uint64_t> direct_saves = 0;
  std::atomic<uint64_t> flushes = 0;

  // In the order in which the board has them.
  auto All() {
    return std::array{&written_bytes, &flushed_bytes, &spilled_bytes, &cold_bytes,
                      &mirror_bytes,  &saves,         &direct_saves,  &flushes};
  }
};

// Has a removed file of this node kept open beyond the daemon's death, while the result lives.
using Custody = std::function<std::shared_ptr<DiskFile>(NodeId, std::shared_ptr<DiskFile>)>;

// A mount's disks, RAM tier and clock, which any thread may use without a lock, and its model.
class Core {
 public:
  Core(const Settings& settings, const Disks& disks, Clock& the_clock, int ram_folder,
       std::unique_ptr<SlotPool> the_pool);
  ~Core() { board.Freeze(); }

  // The counter of the disk that the file with this inode is on.
  std::atomic<uint64_t>& BytesTo(uint64_t inode) {
    return cold != nullptr && IsElsewhere(inode) ? counters.cold_bytes : counters.flushed_bytes;
  }

  const Settings mounted_with;  // For what cannot change while mounted.
  const uint32_t daemon_uid;
  const Album album;
  StillDisk disk;
  ColdDisk* const cold;
  Volume* const mirror;
  Clock& clock;
  const std::unique_ptr<SlotPool> pool;
  DirectSlots direct_slots;
  SpillFolder spills;
  FileCache disk_files;  // By node id.
  Views views;
  std::vector<PastSave> inherited_pins;  // From recovery, until the mount serves.
  Counters counters;
  Board board;
  Custody custody = [](NodeId, std::shared_ptr<DiskFile> file) { return file; };
  std::function<bool(uint32_t owner)> is_gone = [](uint32_t) { return true; };  // An Orphan's.
  // Whether a RELEASE that the kernel has sent may be unserved. It takes no lock, and never waits.
  std::function<bool(bool will_wait)> has_queued_release = [](bool /*will_wait*/) { return false; };
  Handles handles;

 private:
  friend class ModelLock;
  std::mutex mutex_;
  Model model_;
};

// Using the model through it while it is dropped ends the daemon.
class ModelLock : public Lock {
 public:
  explicit ModelLock(Core& core) : Lock(core.mutex_), core_(&core) {}

  Core& core() const { return *core_; }
  Model& operator*() const {
    if (!owns_lock()) std::abort();
    return core_->model_;
  }
  Model* operator->() const { return &**this; }

 private:
  Core* core_;
};

}  // namespace tierfs

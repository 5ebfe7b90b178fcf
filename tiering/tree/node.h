// The parts of the tree. The model's lock guards every member unless its comment says otherwise.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

#include "tiering/base/board.h"
#include "tiering/disk/disk.h"
#include "tiering/store/version.h"
#include "tiering/tree/holes.h"

namespace tierfs {

using NodeId = uint64_t;  // Never used twice in one mount.
constexpr NodeId kRootId = 1;
// Files born in RAM have no inode yet. Their numbers lie above those that disks give out.
constexpr uint64_t kFirstOwnNumber = uint64_t{1} << 52;

struct Job;
struct Node;
struct OpenFile;

// The tree is three trees that share their nodes. A change moves from each to the next.
enum class Layer : uint8_t {
  kNow,     // What programs see.
  kSealed,  // What each job had at the end of its last save: its savepoint.
  kOnDisk,
};
constexpr Layer Beneath(Layer layer) { return Layer(static_cast<uint8_t>(layer) + 1); }

// One name in a folder, and the node that it stands for in each layer.
struct Entry {
  Node* folder = nullptr;
  const std::string* name = nullptr;
  Node* now = nullptr;
  Node* sealed = nullptr;
  Node* on_disk = nullptr;
  Entry* next_name = nullptr;   // Of `now`.
  Entry* next_seal = nullptr;   // Of `sealed`.
  Entry* next_place = nullptr;  // Of `on_disk`.
  bool selected = false;        // Belongs to the one Selection that there is at a time.
  bool in_cut = false;          // The running flush is changing it on disk.
  bool vacated = false;         // That flush only removes what is there, to make room.

  Node* In(Layer layer) const {
    return layer == Layer::kNow ? now : layer == Layer::kSealed ? sealed : on_disk;
  }
  // Whether the next layer has yet to follow this one.
  bool IsAhead(Layer layer) const { return In(layer) != In(Beneath(layer)); }
  bool Pending() const { return now != sealed || sealed != on_disk; }
  // What the disk has here after the flush that is being planned.
  Node* Target() const { return !in_cut ? on_disk : vacated ? nullptr : sealed; }
};

// An entry, as it is stored.
struct EntryName {
  NodeId folder = 0;
  std::string name;

  bool operator==(const EntryName&) const = default;
  static auto Fields(auto& self) { return std::tie(self.folder, self.name); }
};

// The entries at which one layer has a node, linked through themselves.
struct Entries {
  Entry* first;
  Entry* Entry::*next;

  Entry& operator*() const { return *first; }
  void operator++() { first = first->*next; }
  bool operator==(const Entries&) const = default;
  Entries begin() const { return *this; }
  Entries end() const { return {nullptr, next}; }
  bool empty() const { return first == nullptr; }
};

template <Entry* Entry::*kNext>
class EntryList {
 public:
  Entries begin() const { return {first_, kNext}; }
  Entries end() const { return {nullptr, kNext}; }
  bool empty() const { return first_ == nullptr; }
  Entry& front() const { return *first_; }

  void Add(Entry& entry) { entry.*kNext = std::exchange(first_, &entry); }
  void Remove(Entry& entry) {
    Entry** link = &first_;
    while (*link != &entry) link = &((*link)->*kNext);
    *link = std::exchange(entry.*kNext, nullptr);
  }

 private:
  Entry* first_ = nullptr;
};

struct Folder {
  std::map<std::string, Entry, std::less<>> entries;
  uint32_t erasures = 0;     // Lets a lookup see that what it read from disk may be stale.
  bool complete = false;     // A name that is not in `entries` is not on disk either.
  bool is_database = false;  // It has been seen to be LevelDB's or RocksDB's.
  bool is_step = false;      // It is named like checkpoint-500, so it is a save and not a job.
};

struct Attributes {
  uint32_t mode = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint32_t nlink = 0;
  uint64_t rdev = 0;
  uint64_t size = 0;
  FileTime atime = 0;
  FileTime mtime = 0;
  FileTime ctime = 0;

  static Attributes Of(const Stat& stat);
  static auto Fields(auto& self) {
    return std::tie(self.mode, self.uid, self.gid, self.nlink, self.rdev, self.size, self.atime,
                    self.mtime, self.ctime);
  }
};

// Which attributes differ from the disk's.
struct Dirt {
  bool access = false;  // Mode or owner.
  bool times = false;
  bool xattrs = false;

  bool Any() const { return access || times || xattrs; }
  void Merge(const Dirt& other) {
    *this = {access || other.access, times || other.times, xattrs || other.xattrs};
  }
  static auto Fields(auto& self) { return std::tie(self.access, self.times, self.xattrs); }
};

// What few nodes need.
struct Extras {
  std::string target;            // Of a symlink.
  std::optional<Xattrs> xattrs;  // Absent until they are read from disk or set.
  std::string stranded_at;       // Where it is on disk, if the disk refused to put it in its place.
};

// What a savepoint has of a node that has changed since.
struct Earlier {
  Attributes attr;
  Dirt dirt;
  std::optional<Xattrs> xattrs;
  uint32_t save = 0;
  bool has_own_bytes = false;        // Otherwise they are still the node's.
  bool dropped = false;              // They were let go for room, so it cannot be flushed.
  std::shared_ptr<Version> version;  // With own bytes: null for those on disk. Stored apart.

  static auto Fields(auto& self) {
    return std::tie(self.attr, self.dirt, self.xattrs, self.save, self.has_own_bytes, self.dropped);
  }
};

// How far a writer is from done. The kernel reports the close of each descriptor, duplicates too,
// and says only later, or never, that the last one is gone. The journal stores these values.
enum class Closing : uint8_t {
  kOpen,     // It has closed nothing since it last wrote.
  kShared,   // It has closed one descriptor, and another is still open.
  kSynced,   // Of a draft in the journal only: its writer has synced, and not written since.
  kPerhaps,  // It has closed one, and nothing shows whether more will be written.
  kClosed,
  kDied,  // Only as an answer about a close: a signal is ending the writer.
};

struct Handle {
  uint64_t id = 0;  // This and the next five never change.
  Node* node = nullptr;
  std::shared_ptr<OpenFile> file;
  bool writable = false;
  bool mappable = false;      // Stores through a mapping may follow its close.
  bool syncs_writes = false;  // Each one, so that an fsync does not mark the end of anything.

  bool in_draft = false;
  bool reopens = false;  // It may go on with a save that was closed.
  Closing closing = Closing::kOpen;
  uint32_t closed_by = 0;    // The writer's thread that last closed a descriptor.
  uint64_t last_writer = 0;  // The descriptor table that last wrote through it, or 0.
  uint64_t written_to = 0;   // Where its last write to a draft ended.
  Slip slip;
};

// A version that is still being written: a save, or an edit of bytes that are in RAM.
struct Draft {
  // Guarded by OpenFile::io. While it is `journalled`, a change needs the model's lock too.
  std::shared_ptr<Version> bytes;
  std::vector<Handle*> writers;
  bool is_save = false;
  bool mutated = false;
  bool looks_like_log = false;
  bool followed = false;        // It looks like a log or was synced, so each change is journalled.
  bool flush_at_close = false;  // Its writer's fsync could not put it in its place on disk.
  bool died = false;            // Its writer did before it had finished.
  bool outlived_save = false;   // It was still in use after the save that it began in had failed.
  std::optional<Closing> journalled;  // If set, the journal has the bytes as they are, and this.
  std::optional<uint64_t> failed_at;  // Where a write failed that has not been repeated.
  Holes holes;
  uint64_t written = 0;
  uint64_t stored = 0;
  uint64_t allocated = 0;  // By fallocate. rsync reads it from st_blocks, to cut the file to size.
  Instant started;
  Instant last_write;
  uint64_t serial = 0;
  uint64_t lineage = 0;  // The serial of the first draft that its writers have had together.
  Slip slip;             // This and the next are guarded by OpenFile::io.
  std::map<uint64_t, Slip> extent_slips;

  // That of the writer that is furthest from done.
  Closing closing() const;
  bool Mappable() const { return std::ranges::any_of(writers, &Handle::mappable); }
  // Its program is done with it, though a forked worker may have the descriptor.
  bool IsClosed() const { return closing() >= (Mappable() ? Closing::kClosed : Closing::kPerhaps); }
  // It has been written and closed, and only the kernel's word on that may be missing.
  bool LooksFinished() const { return mutated && closing() >= Closing::kPerhaps; }
};

// What would be lost with a version.
enum class Worth : uint8_t {
  kNone,        // It is empty, or a fragment.
  kUnknown,     // Nothing is known of its format.
  kRecognised,  // Its format is known, but no check could vouch for it.
  kComplete,
};

// What a file has only while it is open.
struct OpenFile {
  std::shared_mutex io;  // Shared to read the file's bytes, exclusive to change them or move them.
  uint32_t users = 0;
  uint32_t reopeners = 0;
  std::unique_ptr<Draft> draft;        // Set and cleared with `io` held too.
  std::shared_ptr<DiskFile> nameless;  // The disk's copy, after its last name there was removed.
  bool log = false;                    // It goes to disk as it stands, and is edited there.
  bool edited = false;
};

// A file's bytes, as programs see them, are its draft, else its version, else the file on disk.
struct Node {
  NodeId id = 0;
  uint64_t number = 0;  // st_ino, which a flush does not change.
  Attributes attr;
  EntryList<&Entry::next_name> names;    // The entries whose `now` it is.
  EntryList<&Entry::next_seal> seals;    // The entries whose `sealed` it is.
  EntryList<&Entry::next_place> places;  // The entries whose `on_disk` it is.

  Identity disk;
  uint64_t disk_blocks : 44 = 0;
  uint64_t leases : 15 = 0;  // Disk calls in flight that rely on its place.
  uint64_t posted_traits : 5 = 0;
  uint64_t lookups = 0;        // The kernel's references.
  uint64_t written_bytes = 0;  // Since it was loaded, and to the files that it has replaced.

  std::shared_ptr<Version> version;  // The latest finished one. Copied before an edit if shared.
  // The last complete version, if the disk lacks it and `version` is absent or may be a fragment.
  std::shared_ptr<Version> fallback;
  std::shared_ptr<OpenFile> open;
  std::unique_ptr<Folder> folder;
  std::unique_ptr<Extras> extras;

  std::unique_ptr<Earlier> earlier;  // Null while the savepoint has it as it is, or not at all.
  Job* job = nullptr;                // While it differs from the savepoint.
  uint32_t save = 0;                 // The one that changed it last; 0 while that is under way.
  uint32_t writer = 0;               // Stands for the process that wrote it in that save, or is 0.

  uint32_t unseen_links = 0;  // Hard links on disk for which no entry is loaded.
  Cell slip = 0;              // Once the kernel has known it, or something in it. The tree owns it.
  Dirt dirt;
  std::optional<Worth> disk_verdict;  // Of the file on disk, once examined.
  bool version_dirty : 1 = false;     // Otherwise `version` is a clean copy, free to drop.
  bool tracked : 1 = false;           // It is in the journal, and so stays loaded.
  bool frozen : 1 = false;            // The flusher is changing its place or identity.
  bool links_searched : 1 = false;    // Its unseen links are outside the directory.
  bool foreign : 1 = false;           // On another device, where a flush cannot rename.
  bool changed_on_disk : 1 = false;   // A folder in which side files came or went.
  bool cache_is_stale : 1 = false;    // It was written past the kernel's page cache.
  bool flushed : 1 = false;           // A flush has changed it on disk, and so its ctime there.
  bool superseded : 1 = false;        // It has no name, and its latest bytes were dropped.
  bool overwritten : 1 = false;  // An edit on disk was no append, and the mirror has not been told.
  bool guessed : 1 = false;      // Its size was taken while its disk was out of reach.
  bool release_queued : 1 = false;
  bool slip_lags : 1 = false;   // Its names have changed since it was posted.
  bool abandoned : 1 = false;   // Its last change was part of a save that failed.
  bool held : 1 = false;        // The last savepoint passed over it, with a file that is held back.
  bool marked : 1 = false;      // Its last change was under a mark, which has not ended.
  bool gone_first : 1 = false;  // It was removed or truncated before its successor was written.
  bool leads : 1 = false;       // It was its job's first file when it was last changed.
  bool passed_over : 1 = false;  // It is in a member of a series that a newer one supersedes.
  bool supersedes : 1 = false;   // It is such a newer one, and so stays loaded.
  bool wanted : 1 = false;       // A program or a user has asked for it to reach the disk.

  bool IsFile() const { return S_ISREG(attr.mode); }
  bool IsFolder() const { return S_ISDIR(attr.mode); }
  bool OnDisk() const { return id == kRootId || !places.empty(); }
  bool HasName() const { return id == kRootId || !names.empty(); }
  bool IsIn(Layer layer) const { return id == kRootId || !In(layer).empty(); }
  Entries In(Layer layer) const {
    return layer == Layer::kNow      ? names.begin()
           : layer == Layer::kSealed ? seals.begin()
                                     : places.begin();
  }
  Draft* draft() const { return open ? open->draft.get() : nullptr; }
  bool HasBytesInRam() const { return version_dirty || draft() != nullptr; }
  Version* DirtyVersion() const { return version_dirty ? version.get() : nullptr; }
  // The bytes that its savepoint has and the disk lacks, or null.
  std::shared_ptr<Version> SealedVersion() const;
  const Attributes& SealedAttributes() const { return earlier ? earlier->attr : attr; }
  uint32_t SaveIn(Layer layer) const {
    return layer != Layer::kNow && earlier ? earlier->save : save;
  }
  // Whether its savepoint's bytes were let go.
  bool IsDropped() const { return earlier && earlier->dropped; }
  bool IsPassedOver() const { return passed_over && !Unsealed(); }
  // Whether it differs from its savepoint.
  bool Unsealed() const;
  // Makes `earlier`, if a savepoint has the node and that is not there yet. Call it before a
  // change.
  Earlier* Preserve();
  // Whether the layers disagree on its names.
  bool NamesPending() const;
  // Whether its savepoint differs from the disk, and is not passed over.
  bool AwaitsFlush() const;
  // Whether a flush has anything to do for it, now or once it is sealed.
  bool Pending() const;

  // A filesystem that does not count subfolders gives every folder one link.
  void CountSubfolder(int difference) {
    if (attr.nlink > 1) attr.nlink = std::max(2U, attr.nlink + difference);
  }
  Extras& EnsureExtras();
  Stat ToStat() const;
};

// These work on a folder that the layer has all the way up.
std::string PathIn(Layer layer, const Entry& entry);
std::string PathIn(Layer layer, const Node& node);  // For a file with several names, any one.
std::string PathNow(const auto& either) { return PathIn(Layer::kNow, either); }
std::string PathSealed(const auto& either) { return PathIn(Layer::kSealed, either); }
std::string PathOnDisk(const auto& either) { return PathIn(Layer::kOnDisk, either); }
// In the first layer that has the node, or null.
Entry* AnyEntry(const Node& node);
std::string AnyPath(const Node& node);

// The folder above. Null at the top, and for a node that the layer lacks.
inline Node* ParentIn(Layer layer, const Node& node) {
  return node.In(layer).empty() ? nullptr : node.In(layer).first->folder;
}
inline Node* Parent(const Node& node) { return ParentIn(Layer::kNow, node); }
inline Node* ParentOnDisk(const Node& node) { return ParentIn(Layer::kOnDisk, node); }

}  // namespace tierfs

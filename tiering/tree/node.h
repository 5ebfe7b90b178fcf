// The parts of the tree. State::mutex guards every member unless its comment says otherwise.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

#include "tiering/disk/disk.h"
#include "tiering/ram/version.h"
#include "tiering/tree/holes.h"

namespace tierfs {

using NodeId = uint64_t;  // Never used twice in one mount.
constexpr NodeId kRootId = 1;

struct Node;
struct OpenFile;

// One name in a folder: what programs see there, and what the disk has there. While the two
// differ, a create, rename or removal is pending.
struct Entry {
  Node* folder = nullptr;
  const std::string* name = nullptr;
  Node* now = nullptr;
  Node* on_disk = nullptr;
  Entry* next_name = nullptr;   // Of `now`.
  Entry* next_place = nullptr;  // Of `on_disk`.
  bool in_cut = false;          // The running flush is changing it on disk.
  bool has_waited = false;      // A flush has put off its removal.

  bool Pending() const { return now != on_disk; }
  // What the disk has here once the cut is published. Valid while the cut is being taken.
  Node* Target() const { return in_cut ? now : on_disk; }
};

// A node's names or places, linked through its entries.
template <Entry* Entry::*kNext>
class EntryList {
 public:
  struct Iterator {
    Entry* at;
    Entry& operator*() const { return *at; }
    void operator++() { at = at->*kNext; }
    bool operator==(const Iterator&) const = default;
  };

  Iterator begin() const { return {first_}; }
  Iterator end() const { return {nullptr}; }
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
  uint32_t erasures = 0;  // Lets a lookup see that what it read from disk may be stale.
  bool complete = false;  // A name that is not in `entries` is not on disk either.
  // A new folder in which nothing was yet rewritten or removed may be one save of many files.
  bool reused = false;
  bool is_database = false;  // It has been seen to be LevelDB's or RocksDB's.
  Instant born;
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

// How far a writer is from done. The kernel reports the close of each descriptor, duplicates too,
// and says only later, or never, that the last one is gone. The journal stores these values.
enum class Closing : uint8_t {
  kOpen,     // It has closed nothing since it last wrote.
  kShared,   // It has closed one descriptor, and another is still open.
  kSynced,   // Of a draft in the journal only: its writer has synced, and not written since.
  kPerhaps,  // It has closed one, and nothing shows whether more will be written.
  kClosed,
};

struct Handle {
  Node* node = nullptr;  // This and the next four never change.
  std::shared_ptr<OpenFile> file;
  bool writable = false;
  bool mappable = false;      // Stores through a mapping may follow its close.
  bool syncs_writes = false;  // Each one, so that an fsync does not mark the end of anything.

  bool in_draft = false;
  Closing closing = Closing::kOpen;
  uint32_t closed_by = 0;    // The writer's thread that last closed a descriptor.
  uint64_t last_writer = 0;  // The descriptor table that last wrote through it, or 0.
  uint64_t written_to = 0;   // Where its last write to a draft ended.
};

// A version that is still being written: a save, or an edit of bytes that are in RAM.
struct Draft {
  // Guarded by OpenFile::io. While it is `journalled`, a change needs State::mutex too.
  std::shared_ptr<Version> bytes;
  std::vector<Handle*> writers;
  bool is_save = false;
  bool mutated = false;
  bool looks_like_log = false;
  bool followed = false;        // It looks like a log or was synced, so each change is journalled.
  bool flush_at_close = false;  // Its writer's fsync could not put it in its place on disk.
  std::optional<Closing> journalled;  // If set, the journal has the bytes as they are, and this.
  std::optional<uint64_t> failed_at;  // Where a write failed that has not been repeated.
  Holes holes;
  uint64_t written = 0;
  uint64_t stored = 0;
  uint64_t allocated = 0;  // By fallocate. rsync reads it from st_blocks, to cut the file to size.
  Instant started;
  Instant last_write;

  // That of the writer that is furthest from done.
  Closing closing() const;
  bool Mappable() const { return std::ranges::any_of(writers, &Handle::mappable); }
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
  std::unique_ptr<Draft> draft;      // Set and cleared with `io` held too.
  std::shared_ptr<DiskFile> pinned;  // The disk's copy, after its last name there was removed.
  bool log = false;                  // It goes to disk as it stands, and is edited there.
  bool edited = false;
};

// A file's bytes, as programs see them, are its draft, else its version, else the file on disk.
struct Node {
  NodeId id = 0;
  uint64_t number = 0;  // st_ino, which a flush does not change.
  Attributes attr;
  EntryList<&Entry::next_name> names;    // The entries whose `now` it is.
  EntryList<&Entry::next_place> places;  // The entries whose `on_disk` it is.

  Identity disk;
  uint64_t disk_blocks = 0;
  uint32_t unseen_links = 0;   // Hard links on disk for which no entry is loaded.
  uint32_t leases = 0;         // Disk calls in flight that rely on its place.
  uint64_t lookups = 0;        // The kernel's references.
  uint64_t written_bytes = 0;  // Since it was loaded, and to the files that it has replaced.

  std::shared_ptr<Version> version;  // The latest finished one. Copied before an edit if shared.
  // The last complete version, if the disk lacks it and `version` is absent or may be a fragment.
  std::shared_ptr<Version> fallback;
  std::shared_ptr<OpenFile> open;
  std::unique_ptr<Folder> folder;
  std::unique_ptr<Extras> extras;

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

  bool IsFile() const { return S_ISREG(attr.mode); }
  bool IsFolder() const { return S_ISDIR(attr.mode); }
  bool OnDisk() const { return id == kRootId || !places.empty(); }
  bool HasName() const { return id == kRootId || !names.empty(); }
  Draft* draft() const { return open ? open->draft.get() : nullptr; }
  bool HasBytesInRam() const { return version_dirty || draft() != nullptr; }
  Version* DirtyVersion() const { return version_dirty ? version.get() : nullptr; }
  // Whether it has a name that it lacks on disk, or the reverse.
  bool NamesPending() const;
  // Whether a flush has anything to do for it.
  bool Pending() const;

  // A filesystem that does not count subfolders gives every folder one link.
  void CountSubfolder(int difference) {
    if (attr.nlink > 1) attr.nlink = std::max(2U, attr.nlink + difference);
  }
  Extras& EnsureExtras();
  Stat ToStat() const;
};

// These work on a folder that has a name, or a place, all the way up.
std::string PathNow(const Entry& entry);
std::string PathOnDisk(const Entry& entry);
std::string PathNow(const Node& node);  // For a file with several names, any one.
std::string PathOnDisk(const Node& node);

// The folder above, by name. Null at the top and for a node without a name.
inline Node* Parent(const Node& node) {
  return node.names.empty() ? nullptr : node.names.front().folder;
}
inline Node* ParentOnDisk(const Node& node) {
  return node.places.empty() ? nullptr : node.places.front().folder;
}

}  // namespace tierfs

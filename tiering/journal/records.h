// The journal's records. Each gives the present state of something, so the last one wins and
// reading one twice is harmless.
#pragma once

#include "tiering/base/frames.h"
#include "tiering/tree/node.h"

namespace tierfs::records {

// Each earlier version is a subset. Version 4 lacks Drafting and Wanted, version 3 also Savepoint,
// HasSavepoints and Reservations, version 2 also Unfinished, and version 1 also direct slots,
// Checksum and LostSpill.
constexpr FileFormat kJournalFormat{"tierfs journal\n", 5, "the RAM tier's journal"};

enum class Tag : uint8_t {
  kNode,
  kVersion,
  kOutcome,
  kPhase,
  kChecksum,
  kDirectSave,  // Up to version 3. One byte: whether there are any Reservations.
  kLostSpill,
  kUnfinished,
  kSavepoint,
  kHasSavepoints,
  kReservations,
  kDrafting,
  kWanted
};

using Name = EntryName;

// The folders that it names have records too.
struct NodeState {
  static constexpr Tag kTag = Tag::kNode;

  NodeId id = 0;
  Attributes attr;
  Dirt dirt;
  Identity disk;
  uint32_t unseen_links = 0;
  std::vector<Name> names;
  std::vector<Name> places;
  std::string target;
  std::optional<Xattrs> xattrs;
  std::vector<Name> seals;  // Not among its fields: the reader takes them from its Savepoint.

  static auto Fields(auto& self) {
    return std::tie(self.id, self.attr, self.dirt, self.disk, self.unseen_links, self.names,
                    self.places, self.target, self.xattrs);
  }
};

// Follows the NodeState of a node that differs from its savepoint, and stands alone when that
// changes. A journal without a HasSavepoints record has nothing sealed.
struct Savepoint {
  static constexpr Tag kTag = Tag::kSavepoint;

  NodeId id = 0;
  std::optional<std::vector<Name>> seals;  // Empty if they are its names.
  std::optional<Earlier> earlier;          // Its own bytes have the role kSealed.
  uint32_t save = 0;
  uint32_t writer = 0;
  bool abandoned = false;
  bool is_open = false;    // It has a draft.
  bool is_marked = false;  // It was changed under a mark that has not ended.

  static auto Fields(auto& self) {
    return std::tie(self.id, self.seals, self.earlier, self.save, self.writer, self.abandoned,
                    self.is_open, self.is_marked);
  }
};

// Follows the NodeState of a node that has a draft. It says which of those on the board that is.
struct Drafting {
  static constexpr Tag kTag = Tag::kDrafting;

  NodeId id = 0;
  uint64_t serial = 0;

  static auto Fields(auto& self) { return std::tie(self.id, self.serial); }
};

// Follows the NodeState of a node that must reach the disk, even in a series.
struct Wanted {
  static constexpr Tag kTag = Tag::kWanted;

  NodeId id = 0;

  static auto Fields(auto& self) { return std::tie(self.id); }
};

// The folders for which direct saves are under way; 0 for an unknown one.
struct Reservations {
  static constexpr Tag kTag = Tag::kReservations;

  std::vector<NodeId> folders;

  static auto Fields(auto& self) { return std::tie(self.folders); }
};

enum class Role : uint8_t { kCurrent, kFallback, kCandidate, kSealed };

// A checksum of the extent's two ends. It shows, at next to no cost, that a journal which has lost
// its end names a slot that was reused.
uint32_t SampleOf(const Extent& extent);

struct ExtentState {
  uint64_t index = 0;
  uint64_t position = 0;  // Slot::position()
  uint32_t capacity = 0;
  uint32_t length = 0;
  uint32_t sample = 0;  // SampleOf() the extent, unless the version has a CRC.

  static auto Fields(auto& self) {
    return std::tie(self.index, self.position, self.capacity, self.length, self.sample);
  }
};

// `extents` replace those of the earlier record whose index is in [first_index, end_index).
struct VersionState {
  static constexpr Tag kTag = Tag::kVersion;

  NodeId id = 0;
  Role role = Role::kCurrent;
  bool present = false;
  uint64_t serial = 0;
  uint32_t revision = 0;
  uint64_t size = 0;
  FileTime mtime = 0;
  uint64_t spill = 0;
  bool unwritten = false;
  bool broken = false;
  bool edited = false;
  bool as_is = false;
  uint64_t first_index = 0;
  uint64_t end_index = UINT64_MAX;
  std::vector<ExtentState> extents;
  // Not among its fields: the reader takes these from the records that follow it.
  std::optional<uint32_t> crc;
  bool corrupt = false;
  bool spill_is_lost = false;
  Closing closing = Closing::kClosed;

  static auto Fields(auto& self) {
    return std::tie(self.id, self.role, self.present, self.serial, self.revision, self.size,
                    self.mtime, self.spill, self.unwritten, self.broken, self.edited, self.as_is,
                    self.first_index, self.end_index, self.extents);
  }
};

VersionState StateOf(NodeId id, Role role, const Version& version, std::span<const Extent> extents);

// Follows each VersionState of a version that has a CRC, or is corrupt.
struct Checksum {
  static constexpr Tag kTag = Tag::kChecksum;

  NodeId id = 0;
  Role role = Role::kCurrent;
  std::optional<uint32_t> crc;
  bool corrupt = false;

  static auto Fields(auto& self) { return std::tie(self.id, self.role, self.crc, self.corrupt); }
};

// Follows each VersionState of a version whose spill has failed to sync. The kernel tells only
// once.
struct LostSpill {
  static constexpr Tag kTag = Tag::kLostSpill;

  NodeId id = 0;
  Role role = Role::kCurrent;

  static auto Fields(auto& self) { return std::tie(self.id, self.role); }
};

// Follows each VersionState of a candidate whose writer may not have finished.
struct Unfinished {
  static constexpr Tag kTag = Tag::kUnfinished;

  NodeId id = 0;
  Closing closing = Closing::kOpen;

  static auto Fields(auto& self) { return std::tie(self.id, self.closing); }
};

// What the disk has of a node once the flush in progress is applied.
struct Outcome {
  static constexpr Tag kTag = Tag::kOutcome;

  NodeId id = 0;
  Identity disk;
  uint32_t unseen_links = 0;
  std::vector<Name> places;
  uint64_t serial = 0;  // Of the version that the flush wrote, or 0.
  uint32_t revision = 0;

  static auto Fields(auto& self) {
    return std::tie(self.id, self.disk, self.unseen_links, self.places, self.serial, self.revision);
  }
};

// kPrepared follows a flush's outcomes and comes before its intent record. kCommitted comes after
// the intent record and before the first step. The outcomes hold only with kCommitted.
struct Phase {
  static constexpr Tag kTag = Tag::kPhase;
  enum Kind : uint8_t { kPrepared, kCommitted };

  Kind kind = kPrepared;

  static auto Fields(auto& self) { return std::tie(self.kind); }
};

}  // namespace tierfs::records

// What the model posts on the board, beside its nodes' slips. The journal says what is pending, and
// these say what programs are in the middle of.
//
// The two change one after the other, so a death can fall between them. Hence a slip is posted
// before the journal's frame that relies on it, and removed after the frame that ends that.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

struct HandleSlip {
  static constexpr SlipKind kKind = SlipKind::kHandle;

  uint64_t id = 0;
  NodeId node = 0;
  bool writable = false;
  bool mappable = false;
  bool syncs_writes = false;
  bool reopens = false;
  uint64_t lineage = 0;  // Of the draft that it has joined, which may have been finished since.
  Closing closing = Closing::kOpen;
  uint32_t closed_by = 0;
  uint64_t last_writer = 0;
  uint64_t written_to = 0;

  static auto Fields(auto& self) {
    return std::tie(self.id, self.node, self.writable, self.mappable, self.syncs_writes,
                    self.reopens, self.lineage, self.closing, self.closed_by, self.last_writer,
                    self.written_to);
  }
};

// The part of a draft that is stored as it is.
inline auto PostedFieldsOf(auto& draft) {
  return std::tie(draft.serial, draft.lineage, draft.is_save, draft.mutated, draft.looks_like_log,
                  draft.followed, draft.flush_at_close, draft.died, draft.failed_at, draft.written,
                  draft.allocated, draft.started, draft.last_write);
}

// It counts only while the journal gives its serial for a node.
struct DraftSlip {
  static constexpr SlipKind kKind = SlipKind::kDraft;

  uint64_t serial = 0;
  uint64_t lineage = 0;
  bool is_save = false;
  bool mutated = false;
  bool looks_like_log = false;
  bool followed = false;
  bool flush_at_close = false;
  bool died = false;
  std::optional<uint64_t> failed_at;
  uint64_t written = 0;
  uint64_t allocated = 0;
  Instant started;
  Instant last_write;
  uint64_t size = 0;  // Extents may reach further, if a write was under way.
  uint64_t spill = 0;
  bool corrupt = false;
  Holes::Sketch holes;

  static auto Fields(auto& self) {
    return std::tuple_cat(PostedFieldsOf(self),
                          std::tie(self.size, self.spill, self.corrupt, self.holes));
  }
};

struct ExtentSlip {
  static constexpr SlipKind kKind = SlipKind::kExtent;

  uint64_t draft = 0;  // Its serial.
  records::ExtentState extent;

  static auto Fields(auto& self) { return std::tie(self.draft, self.extent); }
};

// A name is being removed, added or moved on disk, past the flush. The tree follows only later.
struct RelinkSlip {
  static constexpr SlipKind kKind = SlipKind::kRelink;

  NodeId node = 0;
  std::optional<EntryName> from;
  std::optional<EntryName> to;
  NodeId replaced = 0;
  std::string path;  // That of `from`, which is gone once it is done; else that of `to`.

  static auto Fields(auto& self) {
    return std::tie(self.node, self.from, self.to, self.replaced, self.path);
  }
};

struct MarkSlip {
  static constexpr SlipKind kKind = SlipKind::kMark;

  uint64_t id = 0;
  NodeId folder = 0;
  Marked extent = Marked::kWholeSave;
  std::vector<NodeId> reached;
  bool is_spoiled = false;

  static auto Fields(auto& self) {
    return std::tie(self.id, self.folder, self.extent, self.reached, self.is_spoiled);
  }
};

// A direct save that is under way.
struct ReservationSlip {
  static constexpr SlipKind kKind = SlipKind::kReservation;

  NodeId folder = 0;
  Instant began;
  uint32_t owner = 0;

  static auto Fields(auto& self) { return std::tie(self.folder, self.began, self.owner); }
};

struct JobSlip {
  static constexpr SlipKind kKind = SlipKind::kJob;

  std::string path;
  Rhythm rhythm;
  std::optional<Instant> sealed_at;
  std::optional<Instant> flushed_as_of;

  static auto Fields(auto& self) {
    return std::tie(self.path, self.rhythm.pause, self.rhythm.last_large, self.rhythm.largest,
                    self.rhythm.files, self.sealed_at, self.flushed_as_of);
  }
};

// The counts, the schedule and the messages. It may be a moment behind.
struct StandingSlip {
  static constexpr SlipKind kKind = SlipKind::kStanding;

  Ledger ledger;
  std::vector<uint64_t> counts;
  Instant oldest_change;
  Instant last_save;
  bool wants_flush = false;
  std::vector<std::string> errors;
  std::vector<std::string> warnings;

  static auto Fields(auto& self) {
    return std::tie(self.ledger, self.counts, self.oldest_change, self.last_save, self.wants_flush,
                    self.errors, self.warnings);
  }
};

// These two need the node's OpenFile::io, unless the handle or the node is new, and no other lock.
void PostHandle(Board& board, Handle& handle);
// Its bytes from `begin` to `end` may have changed. The slots that it has let go of must not be
// freed before this.
void PostDraft(Board& board, Draft& draft, uint64_t begin = 0, uint64_t end = 0);

void PostMark(Model& model, uint64_t id);
void PostJob(Model& model, JobRecord& record);
void PostStanding(Model& model);

}  // namespace tierfs

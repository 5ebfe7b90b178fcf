#include "tiering/model/slips.h"

namespace tierfs {
namespace {

void PostExtents(Board& board, Draft& draft, uint64_t begin, uint64_t end) {
  if (begin >= end) return;
  std::map<uint64_t, Slip>& slips = draft.extent_slips;
  auto next = slips.lower_bound(begin / SlotPool::kChunkSize);
  const auto erase_before = [&](uint64_t index) {
    while (next != slips.end() && next->first < index) next = slips.erase(next);
  };
  for (const Extent& extent : draft.bytes->ram.ExtentsIn(begin, end)) {
    erase_before(extent.index);
    next = slips.try_emplace(next, extent.index);
    board.Post(next++->second, ExtentSlip{draft.serial,
                                          {extent.index, extent.slot.position(),
                                           extent.slot.capacity(), extent.length}});
  }
  erase_before((end - 1) / SlotPool::kChunkSize + 1);
}

// The latest, as far as they fit in a part of a slip.
std::vector<std::string> Latest(const std::deque<std::string>& messages) {
  auto first = messages.end();
  for (size_t size = 0; first != messages.begin(); --first) {
    size += std::prev(first)->size() + sizeof(uint32_t);
    if (size > Board::kLargestSlip / 4) break;
  }
  return {first, messages.end()};
}

}  // namespace

void PostHandle(Board& board, Handle& handle) {
  if (!board.is_live() || handle.id >= Handles::kFirstOwnId) return;
  board.Post(
      handle.slip,
      HandleSlip{handle.id, handle.node->id, handle.writable, handle.mappable, handle.syncs_writes,
                 handle.reopens, handle.in_draft ? handle.file->draft->lineage : 0, handle.closing,
                 handle.closed_by, handle.last_writer, handle.written_to});
}

void PostDraft(Board& board, Draft& draft, uint64_t begin, uint64_t end) {
  if (!board.is_live()) return;
  const Version& bytes = *draft.bytes;
  if (!bytes.spill) PostExtents(board, draft, begin, end);
  DraftSlip slip{.size = bytes.size,
                 .spill = bytes.spill ? bytes.spill->number() : 0,
                 .corrupt = bytes.corrupt,
                 .holes = draft.holes.ToSketch()};
  PostedFieldsOf(slip) = PostedFieldsOf(draft);
  board.Post(draft.slip, slip);
  if (bytes.spill) draft.extent_slips.clear();
}

void PostMark(Model& model, uint64_t id) {
  OpenMark& mark = model.open_saves().marks.at(id);
  model.core().board.Post(mark.slip,
                          MarkSlip{id, mark.folder, mark.extent, mark.reached, mark.is_spoiled});
}

void PostJob(Model& model, JobRecord& record) {
  if (record.path.size() > Board::kLargestSlip / 2) return;  // It will learn its rhythm anew.
  model.core().board.Post(
      record.slip, JobSlip{record.path, record.rhythm, record.sealed_at, record.flushed_as_of});
}

void PostStanding(Model& model) {
  const Activity& activity = model.activity();
  StandingSlip slip{.ledger = model.ledger(),
                    .oldest_change = activity.oldest_change,
                    .last_save = activity.last_save,
                    .wants_flush = activity.is_flushing || activity.pressure_since != kNever ||
                                   activity.retry_at != kNever,
                    .errors = Latest(model.errors()),
                    .warnings = Latest(model.warnings())};
  slip.ledger.mounted = model.LedgerNow().mounted;
  for (const std::atomic<uint64_t>* count : model.core().counters.All())
    slip.counts.push_back(*count);
  model.core().board.Post(model.standing(), slip);
}

}  // namespace tierfs

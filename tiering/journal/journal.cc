#include "tiering/journal/journal.h"

#include <fcntl.h>
#include <xxhash.h>

#include <algorithm>

#include "tiering/base/codec.h"
#include "tiering/base/log.h"
#include "tiering/base/text.h"

namespace tierfs {
namespace {

using records::Role;

constexpr size_t kUsualFrame = 16 * kKiB;  // Where records may be split at will.

template <typename T>
void Put(std::string& out, const T& record) {
  Encoder encoder(out);
  encoder.Put(T::kTag);
  encoder.Put(record);
}

std::vector<records::Name> NamesOf(const auto& entries) {
  std::vector<records::Name> names;
  for (const Entry& entry : entries) names.push_back({entry.folder->id, *entry.name});
  return names;
}

records::VersionState ChangeOf(const Node& node, Role role, const Version& version, uint64_t begin,
                               uint64_t end) {
  auto state = StateOf(node.id, role, version, version.ram.ExtentsIn(begin, end));
  state.first_index = begin / SlotPool::kChunkSize;
  state.end_index = begin < end ? (end - 1) / SlotPool::kChunkSize + 1 : state.first_index;
  return state;
}

void PutVersion(std::string& out, const records::VersionState& state) {
  Put(out, state);
  if (state.crc || state.corrupt) {
    Put(out, records::Checksum{state.id, state.role, state.crc, state.corrupt});
  }
  if (state.spill_is_lost) Put(out, records::LostSpill{state.id, state.role});
}

}  // namespace

uint32_t records::SampleOf(const Extent& extent) {
  const uint32_t length = std::min(extent.length, 64U);
  const char* data = extent.slot.data();
  return XXH32(data + extent.length - length, length, XXH32(data, length, 0));
}

records::VersionState records::StateOf(NodeId id, Role role, const Version& version,
                                       std::span<const Extent> extents) {
  records::VersionState state{.id = id,
                              .role = role,
                              .present = true,
                              .serial = version.serial,
                              .revision = version.revision,
                              .size = version.size,
                              .mtime = version.mtime,
                              .spill = version.spill ? version.spill->number() : 0,
                              .unwritten = version.unwritten,
                              .broken = version.broken,
                              .edited = version.edited,
                              .as_is = version.as_is};
  for (const Extent& extent : extents) {
    state.extents.push_back({extent.index, extent.slot.position(), extent.slot.capacity(),
                             extent.length, version.crc ? 0 : records::SampleOf(extent)});
  }
  state.crc = version.crc;
  state.corrupt = version.corrupt;
  state.spill_is_lost = version.spill && version.spill->safety() == Spill::kLost;
  return state;
}

void Journal::Track(Node& node) {
  const auto track = [&](Node& next) {
    if (next.tracked) return;
    next.tracked = true;
    tracked_.push_back(next.id);
  };
  const auto track_folders_of = [&](const Node& child) {
    for (const Entry& entry : child.names) track(*entry.folder);
    for (const Entry& entry : child.seals) track(*entry.folder);
    for (const Entry& entry : child.places) track(*entry.folder);
  };
  track(node);
  size_t next = tracked_.size();
  track_folders_of(node);
  for (; next < tracked_.size(); ++next) track_folders_of(tree_.Get(tracked_[next]));
}

void Journal::Record(Node& node) {
  const size_t known = tracked_.size();
  Track(node);
  for (size_t i = known; i < tracked_.size(); ++i) {
    if (tracked_[i] != node.id) Encode(tree_.Get(tracked_[i]));
  }
  Encode(node);
}

void Journal::Encode(const Node& node) {
  records::NodeState state{node.id,           node.attr,           node.dirt,           node.disk,
                           node.unseen_links, NamesOf(node.names), NamesOf(node.places)};
  if (node.extras) {
    state.target = node.extras->target;
    state.xattrs = node.extras->xattrs;
  }
  Put(frame_, state);
  if (node.draft() != nullptr) Put(frame_, records::Drafting{node.id, node.draft()->serial});
  if (node.wanted && !node.OnDisk()) Put(frame_, records::Wanted{node.id});
  if (node.Unsealed() || node.SealedVersion()) RecordSeal(node);
}

void Journal::RecordSeal(const Node& node) {
  if (!node.tracked) return;
  records::Savepoint sealed{
      .id = node.id, .save = node.save, .writer = node.writer, .abandoned = node.abandoned};
  sealed.is_open = node.draft() != nullptr;
  sealed.is_marked = node.marked;
  if (node.Unsealed()) sealed.seals = NamesOf(node.seals);
  if (node.earlier) sealed.earlier = *node.earlier;
  Put(frame_, sealed);
}

void Journal::Record(const Node& node, Role role, const Version* version) {
  PutVersion(frame_, version == nullptr ? records::VersionState{.id = node.id, .role = role}
                                        : StateOf(node.id, role, *version, version->ram.extents()));
}

void Journal::RecordEdit(const Node& node, uint64_t begin, uint64_t end) {
  PutVersion(frame_, ChangeOf(node, Role::kCurrent, *node.version, begin, end));
}

void Journal::RecordDraft(const Node& node, uint64_t begin, uint64_t end) {
  const Draft& draft = *node.draft();
  PutVersion(frame_, ChangeOf(node, Role::kCandidate, *draft.bytes, begin, end));
  const Closing closing = draft.journalled.value_or(Closing::kOpen);
  if (closing != Closing::kClosed) Put(frame_, records::Unfinished{node.id, closing});
}

void Journal::RecordReservations(std::vector<NodeId> folders) {
  reservations_.folders = std::move(folders);
  Put(frame_, reservations_);
}

// These are many, and need not share a frame, since none counts until the flush is committed.
void Journal::RecordOutcome(const records::Outcome& outcome) {
  if (flush_frames_.size() == flush_frames_written_ || flush_frames_.back().size() >= kUsualFrame) {
    if (!flush_frames_.empty()) flush_frames_.back().shrink_to_fit();
    flush_frames_.emplace_back();
  }
  Put(flush_frames_.back(), outcome);
}

void Journal::RecordPhase(records::Phase::Kind kind) {
  Put(flush_frames_.emplace_back(), records::Phase{kind});
  while (flush_frames_written_ < flush_frames_.size())
    Append(flush_frames_[flush_frames_written_++]);
}

void Journal::Commit() {
  if (frame_.empty()) return;
  Append(frame_);
  frame_.clear();
  if (size_ > std::max(2 * rewritten_size_, std::min(share_ / 2, 4 * kMiB))) Rewrite();
}

void Journal::Append(std::string_view payload) {
  if (!file_) return;
  buffer_.clear();
  AppendFrame(buffer_, payload);
  if (WriteAt(file_.get(), size_, buffer_)) {
    size_ += buffer_.size();
  } else {
    Rewrite();
  }
}

void Journal::Retrack() {
  const std::vector<Node*> before = Tracked();
  tracked_ = {};
  for (Node* node : before) node->tracked = false;
  for (Node* node : before) {
    // A removed file that is still open needs no flush, but a successor needs its bytes.
    if (node->Pending() || node->HasBytesInRam()) Track(*node);
  }
  for (Node* node : before) {
    if (node->tracked) continue;
    if (node->slip != 0 && node->slip_lags) tree_.Post(*node);
    tree_.PostTraits(*node);
    if (node->lookups == 0) tree_.Release(*node);
  }
  flush_frames_.clear();
  flush_frames_written_ = 0;
  Rewrite();
}

void Journal::Rewrite() {
  std::erase_if(tracked_, [&](NodeId id) { return tree_.Find(id) == nullptr; });
  Status written = WriteAll();
  frame_.clear();
  if (written) {
    failure_.reset();
    return;
  }
  // The old journal names slots that are about to be reused, so it must not be found.
  unlinkat(ram_folder_, kFileName, 0);
  unlinkat(ram_folder_, kNextFileName, 0);
  file_ = Fd();
  size_ = rewritten_size_ = 0;
  if (!failure_) LogError("cannot write the journal: " + written.error().Message());
  failure_ = Error{written.error().code, "write the RAM tier's journal"};
}

Status Journal::WriteAll() {
  TRY_VALUE(file, OpenAt(ram_folder_, kNextFileName, O_WRONLY | O_CREAT | O_TRUNC, 0600));
  uint64_t size = 0;
  buffer_ = FileHeader(records::kJournalFormat);
  const auto write = [&](std::string_view payload) -> Status {
    AppendFrame(buffer_, payload);
    TRY(WriteAt(file.get(), size, buffer_));
    size += buffer_.size();
    buffer_.clear();
    return {};
  };
  frame_.clear();
  Encoder(frame_).Put(records::Tag::kHasSavepoints);
  Put(frame_, reservations_);
  for (const NodeId id : tracked_) {
    const Node& node = tree_.Get(id);
    Encode(node);
    if (node.version_dirty) Record(node, Role::kCurrent, node.version.get());
    if (node.fallback) Record(node, Role::kFallback, node.fallback.get());
    if (node.earlier && node.earlier->version)
      Record(node, Role::kSealed, node.earlier->version.get());
    if (node.draft() != nullptr && node.draft()->journalled) RecordDraft(node);
    if (frame_.size() < kUsualFrame) continue;
    TRY(write(frame_));
    frame_.clear();
  }
  TRY(write(frame_));
  for (const std::string& frame : std::span(flush_frames_).first(flush_frames_written_))
    TRY(write(frame));
  if (renameat(ram_folder_, kNextFileName, ram_folder_, kFileName) != 0) return FailErrno("rename");
  file_ = std::move(file);
  size_ = rewritten_size_ = size;
  return {};
}

std::vector<Node*> Journal::Tracked() const {
  std::vector<Node*> nodes;
  nodes.reserve(tracked_.size());
  for (const NodeId id : tracked_) {
    if (Node* node = tree_.Find(id)) nodes.push_back(node);
  }
  return nodes;
}

}  // namespace tierfs

#include "tiering/recovery/resumption.h"

#include "tiering/disk/disk_util.h"
#include "tiering/model/failed_saves.h"
#include "tiering/model/loader.h"
#include "tiering/model/saves.h"

namespace tierfs {
namespace {

void Relink(std::vector<EntryName>& names, const std::optional<EntryName>& from,
            const std::optional<EntryName>& to) {
  if (from) std::erase(names, *from);
  if (to && std::ranges::count(names, *to) == 0) names.push_back(*to);
}

}  // namespace

Resumption::Resumption(ModelLock& lock, const Succession& succession)
    : lock_(lock),
      succession_(succession),
      handles_(lock.core().board.Take<HandleSlip>()),
      relinks_(lock.core().board.Take<RelinkSlip>()) {
  Board& board = lock.core().board;
  std::vector<Inherited<std::string_view>> nodes = board.Take(SlipKind::kNode);
  known_.reserve(nodes.size());
  for (auto& [bytes, slip] : nodes) {
    Known known{{NodeSlip::Decode(bytes), std::move(slip)}};
    lock->tree().SkipIds(known.value.id);
    known_.emplace(NodeId{known.value.id}, std::move(known));
  }
  std::erase_if(handles_, [&](const auto& handle) {
    if (!succession.unanswered.contains(handle.value.id)) return false;
    // The kernel has not heard that it is to drop what it has cached.
    if (const auto known = known_.find(handle.value.node); known != known_.end())
      known->second.value.traits |= NodeSlip::kStale;
    return true;
  });
  for (size_t index = 0; index < handles_.size(); ++index) {
    open_.emplace(handles_[index].value.node, index);
    lock->SkipSerials(handles_[index].value.lineage);
  }
  for (auto& [job, slip] : board.Take<JobSlip>()) {
    lock->jobs().records()[job.path] =
        std::make_shared<JobRecord>(JobRecord{.path = job.path,
                                              .rhythm = job.rhythm,
                                              .sealed_at = job.sealed_at,
                                              .flushed_as_of = job.flushed_as_of,
                                              .paused_at = lock->clock().Now(),
                                              .slip = std::move(slip)});
  }
  for (auto& [standing, slip] : board.Take<StandingSlip>()) {
    lock->ledger() = standing.ledger;
    const auto counters = lock.core().counters.All();
    for (size_t i = 0; i < std::min(counters.size(), standing.counts.size()); ++i)
      *counters.at(i) = standing.counts[i];
    lock->InheritMessages(standing.errors, standing.warnings);
    lock->standing() = std::move(slip);
    standing_ = std::move(standing);
  }
}

Status Resumption::Amend(JournalContents& journal) {
  for (const auto& relink : relinks_) TRY(FollowRelink(relink.value, journal));
  AddDrafts(journal);
  return {};
}

Status Resumption::FollowRelink(const RelinkSlip& relink, JournalContents& journal) {
  TRY_VALUE(found, StatIfPresent(lock_.core().disk, relink.path));
  if (found.has_value() == relink.from.has_value()) return {};
  const auto follow = [&](NodeId id, const auto& from, const auto& to) {
    if (known_.contains(id)) Relink(known_.at(id).value.names, from, to);
    const auto stored = journal.nodes.find(id);
    if (stored == journal.nodes.end() || !stored->second.state) return;
    records::NodeState& state = *stored->second.state;
    for (auto* names : {&state.names, &state.seals, &state.places}) Relink(*names, from, to);
  };
  follow(relink.replaced, relink.to, std::nullopt);
  follow(relink.node, relink.from, relink.to);
  return {};
}

void Resumption::AddDrafts(JournalContents& journal) {
  for (Inherited<DraftSlip>& draft : lock_.core().board.Take<DraftSlip>()) {
    const uint64_t serial = draft.value.serial;
    drafts_.emplace(serial, Open{std::move(draft)});
    lock_->SkipSerials(serial);
  }
  std::map<uint64_t, std::vector<records::ExtentState>> extents;
  for (auto& [posted, slip] : lock_.core().board.Take<ExtentSlip>()) {
    if (!drafts_.contains(posted.draft)) continue;
    Open& draft = drafts_.at(posted.draft);
    const uint64_t offset = posted.extent.index * SlotPool::kChunkSize;
    if (draft.value.spill != 0 || offset >= draft.value.size) continue;
    posted.extent.length = std::min<uint64_t>(posted.extent.length, draft.value.size - offset);
    extents[posted.draft].push_back(posted.extent);
    draft.extents[posted.extent.index] = std::move(slip);
  }

  for (auto& [id, node] : journal.nodes) {
    const records::VersionState candidate = std::exchange(node[records::Role::kCandidate], {});
    const auto found = drafts_.find(node.draft);
    if (found == drafts_.end()) continue;
    const DraftSlip& draft = found->second.value;
    const auto [first, end] = open_.equal_range(id);
    if (std::none_of(first, end, [&](const auto& open) {
          return handles_[open.second].value.lineage == draft.lineage;
        })) {
      open_.emplace(id, handles_.size());
      handles_.push_back({{.node = id, .writable = true, .lineage = draft.lineage}});
    }
    if (candidate.present) found->second.journalled = candidate.closing;
    std::ranges::sort(extents[draft.serial], {}, &records::ExtentState::index);
    node[records::Role::kCandidate] = {
        .id = id,
        .role = records::Role::kCandidate,
        .present = true,
        .size = draft.size,
        .spill = draft.spill,
        .extents = std::move(extents[draft.serial]),
        .corrupt = draft.corrupt,
        .spill_is_lost = candidate.spill_is_lost && candidate.spill == draft.spill,
        .closing = Closing::kOpen};
  }
}

Result<Node*> Resumption::LoadByName(const NodeSlip& slip) {
  for (const auto& [folder_id, name] : slip.names) {
    if (known_.contains(folder_id)) TRY(Place(known_.at(folder_id)));
    Node* folder = lock_->tree().Find(folder_id);
    if (folder == nullptr || !folder->IsFolder()) continue;
    TRY_VALUE(node, LoadChild(lock_, *folder, name));
    const bool is_free = node != nullptr && !known_.contains(node->id) && !node->tracked;
    if (is_free && (node->attr.mode & S_IFMT) == (slip.mode & S_IFMT)) return node;
  }
  return nullptr;
}

Node& Resumption::MakeRemoved(const NodeSlip& slip) {
  Node& node =
      lock_->tree().Create({.mode = slip.mode, .uid = geteuid(), .gid = getegid()}, slip.id);
  if (node.IsFolder()) node.folder->complete = true;
  if (S_ISLNK(slip.mode)) node.EnsureExtras();
  return node;
}

Status Resumption::Place(Known& known) {
  if (std::exchange(known.is_placed, true)) return {};
  const NodeSlip& slip = known.value;
  Node* node = lock_->tree().Find(slip.id);
  if (node == nullptr) {
    TRY_VALUE(loaded, LoadByName(slip));
    node = loaded != nullptr ? loaded : &MakeRemoved(slip);
  }
  if (!node->OnDisk() && node->unseen_links == 0) lock_->tree().SetIdentity(*node, {}, 0);
  lock_->tree().Reidentify(*node, slip.id, slip.number);
  const bool is_taken_back = slip.lookups > 0 && succession_.unanswered.contains(slip.referred_by);
  node->lookups = slip.lookups - (is_taken_back ? 1 : 0);
  node->cache_is_stale = (slip.traits & NodeSlip::kStale) != 0;
  node->changed_on_disk = node->IsFolder();
  if (node->IsFolder()) node->folder->is_database = (slip.traits & NodeSlip::kDatabase) != 0;
  node->slip = known.slip.Release();
  lock_->tree().Release(*node);
  return {};
}

Status Resumption::Reopen() {
  for (auto& [id, known] : known_) TRY(Place(known));
  for (auto& [posted, slip] : handles_) {
    Node& node = lock_->tree().Get(posted.node);
    const bool is_first = !node.open || node.open->users == 0;
    Handle& handle = lock_.core().handles.Add(
        {posted.id, &node, Tree::Attach(node), posted.writable, posted.mappable,
         posted.syncs_writes, false, posted.reopens, posted.closing, posted.closed_by,
         posted.last_writer, posted.written_to, std::move(slip)});
    if (std::exchange(posted.id, handle.id) == 0) lock_->open_saves().stand_ins.push_back(&handle);
    if (posted.reopens) ++node.open->reopeners;
    if (!is_first) continue;
    const uint8_t traits = known_.contains(node.id) ? known_.at(node.id).value.traits : 0;
    node.open->log = (traits & NodeSlip::kLog) != 0;
    node.open->edited = (traits & NodeSlip::kEdited) != 0;

    const auto kept = succession_.in_custody.find(node.id);
    if (kept == succession_.in_custody.end() || node.OnDisk()) continue;
    node.open->nameless = kept->second;
    TRY_VALUE(stat, kept->second->GetStat());
    if (node.version_dirty) continue;
    node.attr = Attributes::Of(stat);
    node.attr.nlink = node.unseen_links;
    node.disk_blocks = stat.st_blocks;
  }
  return {};
}

void Resumption::ResumeDraft(Node& node, uint64_t serial, std::shared_ptr<Version> bytes) {
  Open& open = drafts_.at(serial);
  Draft& draft = *node.draft();
  PostedFieldsOf(draft) = PostedFieldsOf(open.value);
  draft.holes = Holes(open.value.holes);
  draft.journalled = open.journalled;
  draft.stored = bytes->StoredBytes();
  draft.bytes = std::move(bytes);
  draft.slip = std::move(open.slip);
  draft.extent_slips = std::move(open.extents);
  for (auto [next, end] = open_.equal_range(node.id); next != end; ++next) {
    const HandleSlip& posted = handles_[next->second].value;
    if (posted.lineage != draft.lineage) continue;
    draft.writers.push_back(lock_.core().handles.Find(posted.id));
    draft.writers.back()->in_draft = true;
  }
  Clock& clock = lock_->clock();
  node.attr.size = draft.bytes->size;
  if (draft.mutated && !node.dirt.times)
    node.attr.mtime = node.attr.ctime = clock.Wall() - (clock.Now() - draft.last_write).count();
  lock_->open_saves().drafts.insert(node.id);
}

// As much of it as the tree shows.
void Resumption::ResumeBurst(Job& job) {
  const Instant now = lock_->clock().Now();
  for (const NodeId id : job.nodes) {
    Node& node = lock_->tree().Get(id);
    if (node.open && node.open->reopeners > 0) job.open.push_back(id);
    if (node.abandoned && node.save != kSeveralSaves)
      job.failed_save = std::max(job.failed_save, node.save);
    if (node.save != 0 || !job.burst) continue;
    const auto known = known_.find(id);
    const bool led = known != known_.end() && (known->second.value.traits & NodeSlip::kLeads) != 0;
    if (led && node.HasName() && node.HasBytesInRam()) job.first_file = id;
    if (!node.HasName()) job.burst->prepares = true;
    if (!job.step && node.HasName() && node.seals.empty())
      job.step = StepOf(*node.names.front().name);
    if (node.HasName() && node.version_dirty && node.draft() == nullptr && !node.version->IsLog())
      NoteFinished(*lock_, node, now);
  }
  for (const NodeId id : job.nodes) lock_->tree().Get(id).leads = id == job.first_file;
}

void Resumption::ResumeMarks(JournalContents& journal) {
  Model& model = *lock_;
  for (auto& [mark, slip] : lock_.core().board.Take<MarkSlip>()) {
    model.SkipSerials(mark.id);
    for (const NodeId id : mark.reached) {
      const Node* folder = model.tree().Find(id);
      if (Job* job = folder != nullptr ? model.jobs().Find(*folder) : nullptr)
        Cover(model, *job, mark.id).has_failed_mark |= mark.is_spoiled;
    }
    model.open_saves().marks[mark.id] = {mark.folder, mark.extent, std::move(mark.reached),
                                         mark.is_spoiled, std::move(slip)};
  }
  for (Job& job : model.jobs().all()) {
    bool is_marked = false;
    for (const NodeId id : job.nodes) {
      const auto stored = journal.nodes.find(id);
      if (stored == journal.nodes.end() || !stored->second.savepoint.is_marked) continue;
      is_marked = true;
      model.tree().Get(id).marked = true;
    }
    if (!is_marked || !job.marks.empty()) continue;
    AbandonSave(model, job);
    Unmark(model, job);
  }
}

void Resumption::ResumeSchedule() {
  Model& model = *lock_;
  const StandingSlip standing =
      standing_.value_or(StandingSlip{.oldest_change = kNever, .last_save = model.clock().Now()});
  model.activity().last_save = standing.last_save;
  for (const auto& [path, record] : model.jobs().records()) model.NoteRhythm(record->rhythm);
  const Instant since = std::min(standing.oldest_change, model.clock().Now());
  bool is_due = standing.oldest_change != kNever;
  for (const Node* node : model.journal().Tracked()) {
    if (!node->Pending()) continue;
    is_due = true;
    model.NoteInterval(*node, since);
  }
  if (is_due) model.NoteSavepoint(since);
  if (is_due && standing.wants_flush) model.NotePressure();
}

void Resumption::ResumeJobs(JournalContents& journal) {
  for (Job& job : lock_->jobs().all()) ResumeBurst(job);
  ResumeMarks(journal);
  OpenSaves& open = lock_->open_saves();
  for (auto& [save, slip] : lock_.core().board.Take<ReservationSlip>()) {
    if (save.owner == 0) {
      AbandonDirectSave(*lock_, save.folder);
    } else {
      open.orphans.push_back({open.reservations.emplace(save.began, Destination{save.folder}),
                              save.owner, std::move(slip)});
    }
  }
  JournalReservations(*lock_);
  ResumeSchedule();
}

// A slip that was taken over may tell of more than was restored.
void Resumption::Repost() {
  for (const auto& [id, known] : known_) lock_->tree().Post(lock_->tree().Get(id), 0);
  for (const NodeId id : lock_->open_saves().drafts)
    PostDraft(lock_.core().board, *lock_->tree().Get(id).draft(), 0, UINT64_MAX);
}

}  // namespace tierfs

#include "tiering/model/saves.h"

#include "tiering/model/failed_saves.h"
#include "tiering/model/sealing.h"
#include "tiering/model/slips.h"
#include "tiering/tree/logs.h"
#include "tiering/tree/treatment.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

Instant EndOf(const Model& model, const Job& job) {
  return std::min(EndByPause(model.settings(), job.rhythm(), *job.burst),
                  EndByGap(model.settings(), *job.burst));
}

// Returns when to ask again, or nothing if it has sealed the job.
std::optional<Instant> SealIfEnded(Model& model, Job& job) {
  if (!job.burst) return kNever;
  const Instant now = model.clock().Now();
  const Instant forced_at = job.marks.empty() ? EndByForce(model.settings(), *job.burst) : kNever;
  if (const Instant at = std::min(EndOf(model, job), forced_at); now < at) return at;
  const bool is_busy = WhyBusy(model, job) != nullptr || IsReleaseDue(model, job) ||
                       model.open_saves().kills_being_judged > 0;
  if (is_busy && now < forced_at) return now + kMoment;
  if (is_busy || now < EndByPause(model.settings(), job.rhythm(), *job.burst)) {
    NoteNoPause(model, job);
  } else if (job.burst->has_large) {
    job.records.front()->never_pauses = false;
  }
  if (Job* rest = Seal(model, job, {.keeps_its_folder = is_busy}); rest != nullptr && is_busy)
    rest->burst = Burst{now, now};
  return std::nullopt;
}

std::vector<uint64_t> MarksOver(const Model& model, const Node& folder) {
  std::vector<uint64_t> over;
  for (const auto& [id, mark] : model.open_saves().marks) {
    const Node* at = &folder;
    while (at != nullptr && at->id != mark.folder) at = Parent(*at);
    if (at != nullptr || std::ranges::count(acting_marks, id) > 0) over.push_back(id);
  }
  return over;
}

// Whether each of the job's saves seems to begin with this file. The burst may have begun with
// files that are written only once, so when it has to end soon, the first to be repeated will do.
bool ComesFirst(const Model& model, const Job& job, const Node* file) {
  if (file == nullptr || file->id == job.first_file) return file != nullptr;
  return job.burst && file->job == &job && file->save == 0 &&
         (job.first_repeated == 0 || job.first_repeated == file->id) &&
         model.clock().Now() - job.burst->began >= model.settings().ShortestGrace() / 2;
}

// Whether the deed may be the start of another save, however short the pause before it.
bool MayStartOver(const Model& model, const Job& job, const Deed& deed) {
  if (ComesFirst(model, job, deed.replaced)) return true;
  const std::optional<Step> step =
      job.step && !deed.name.empty() ? StepOf(deed.name) : std::nullopt;
  return step && step->Follows(*job.step);
}

bool StartsOver(const Model& model, const Job& job, const Deed& deed) {
  if (job.burst->files == 0 || !MayStartOver(model, job, deed)) return false;
  if (ComesFirst(model, job, deed.replaced))
    return deed.replaced->version_dirty && job.rhythm().IsLarge(deed.replaced->attr.size);
  // A file that was saved under another name, or is moved, was part of the save that is ending.
  return deed.node == nullptr || !deed.node->HasName() || deed.node->id == job.last_file;
}

void SealBefore(Model& model, const Node& folder, const Deed& deed) {
  Job* job = model.jobs().Find(folder);
  if (job == nullptr || !job->burst) return;
  const auto begins_a_save = [&](uint64_t id) {
    return model.open_saves().marks.at(id).extent == Marked::kWholeSave;
  };
  const bool is_marked =
      job->marks.empty() && std::ranges::any_of(MarksOver(model, folder), begins_a_save);
  if (is_marked || StartsOver(model, *job, deed)) {
    job->burst->starts_over = true;
    const bool is_busy =
        WhyBusy(model, *job, deed.kind == Deed::kRename ? deed.node : nullptr) != nullptr;
    const Instant now = model.clock().Now();
    // Even a sign that comes with a file open tells of the job's pause.
    const bool may_end = is_marked || job->burst->MayEndAt(job->rhythm(), now);
    if (may_end && !is_busy) {
      JobRecord& record = *job->records.front();
      if (now >= job->burst->last_change + kMoment || is_marked || record.rhythm.pause >= kMoment)
        record.paused_at = now;
      if (now - record.paused_at >= model.settings().ShortestGrace()) NoteNoPause(model, *job);
      const bool is_next = deed.kind == Deed::kRename && deed.node->id == job->last_file;
      Seal(model, *job, {.except = is_next && deed.node->seals.empty() ? deed.node : nullptr});
      return;
    }
  }
  SealIfEnded(model, *job);
}

Job& JobFor(Model& model, const Node& folder) {
  for (const NodeId id : model.jobs().NewBelow(folder)) {
    if (Job* below = model.jobs().At(id)) SealIfEnded(model, *below);
  }
  return model.jobs().JoinNewBelow(folder);
}

Job& JoinMarks(Model& model, Job& first, const Node& folder) {
  constexpr size_t kMostReached = 1024;
  Job* job = &first;
  for (const uint64_t mark : MarksOver(model, folder)) {
    if (job->marks.contains(mark)) continue;
    job = &Cover(model, *job, mark);
    OpenMark& open = model.open_saves().marks.at(mark);
    if (open.reached.size() < kMostReached) open.reached.push_back(folder.id);
    open.is_spoiled = job->has_failed_mark;
    PostMark(model, mark);
  }
  return *job;
}

Burst& BurstOf(Model& model, Job& job, Instant at) {
  if (job.burst) return *job.burst;
  job.burst = Burst{at, at};
  if (at + kMoment < model.open_saves().next_sealing) {
    model.open_saves().next_sealing = at + kMoment;
    model.schedule().notify_all();
  }
  return *job.burst;
}

// Whether the deed only adds to a failed save's folder, as its other writers may, or tidies it.
bool GoesOnWith(const Job& job, const Node& made, const Deed& deed) {
  const bool is_step = made.folder->is_step && !made.IsIn(Layer::kSealed);
  if (deed.replaced != nullptr || (!is_step && made.save != job.failed_save)) return false;
  if (deed.kind == Deed::kRemove) return is_step;
  return std::ranges::any_of(made.folder->entries, [&](const auto& named) {
    return named.second.now != nullptr && named.second.now->save == made.save;
  });
}

// A new folder that a second save writes to is no longer the first one's. If no savepoint has it,
// the first has failed, and the second takes it over.
void NoteReuse(Model& model, const Job& job, Node& folder, const Deed& deed) {
  for (Node* at = &folder; at != nullptr && !at->OnDisk(); at = Parent(*at)) {
    const uint32_t save = at->IsIn(Layer::kSealed) ? kSeveralSaves : 0;
    if (at->save == 0 || at->save == save || GoesOnWith(job, *at, deed)) continue;
    at->save = save;
    at->abandoned = false;
    model.journal().RecordSeal(*at);
  }
}

// That is part of the save which is making the next one beside it.
bool EmptiesAnEarlierStep(const Model& model, const Node& folder, const Deed& deed) {
  if (deed.kind != Deed::kRemove || !folder.folder->is_step) return false;
  const Job* above = model.jobs().Find(*Parent(folder));
  return above != nullptr && above->step && above != model.jobs().Find(folder);
}

void Count(Model& model, Job& job, const Deed& deed) {
  const Instant now = model.clock().Now();
  Rhythm& rhythm = job.rhythm();
  Node* node = deed.node;
  const bool is_folder = deed.kind == Deed::kMakeFolder || (node != nullptr && node->IsFolder());
  const uint64_t size = node == nullptr || is_folder ? 0 : node->attr.size;
  if (deed.kind == Deed::kSave) rhythm.largest = std::max(rhythm.largest, size);
  const bool is_large = is_folder || rhythm.IsLarge(size);
  const bool was_idle = job.burst && WhyBusy(model, job) == nullptr;
  Burst& burst = BurstOf(model, job, now);
  burst.Note(rhythm, now, is_large, was_idle);
  burst.has_ended = false;
  if (!job.step && !deed.name.empty()) job.step = StepOf(deed.name);

  const Node* lost = deed.kind == Deed::kRemove ? node : deed.replaced;
  if (is_large && lost != nullptr && lost->save == 0 && lost->version_dirty) {
    burst.has_lapped = true;
    if (lost == deed.replaced && node != nullptr &&
        (job.first_repeated == 0 || job.first_repeated == lost->id))
      job.first_repeated = node->id;
  }
  if (is_large) {
    // A file that only steps aside may be about to get a successor.
    const bool steps_aside = deed.kind == Deed::kRename && deed.replaced == nullptr && !is_folder &&
                             !node->Unsealed() && node->HasName();
    if (deed.kind == Deed::kRemove || deed.kind == Deed::kMakeFolder || steps_aside) {
      burst.prepares = true;
    } else if (deed.kind == Deed::kRename) {
      burst.saves_large = true;
    }
  }
  if (deed.kind == Deed::kOther) return;
  for (Node* changed : {node, deed.replaced}) {
    if (changed == nullptr) continue;
    if (changed->SealedVersion()) changed->Preserve();
    const bool is_moved = deed.kind == Deed::kRename && changed == node;
    // Under any name, what has failed is part of the save that it failed in.
    if (is_moved && changed->abandoned && !is_folder) continue;
    if (deed.kind == Deed::kRemove) AbandonTheRest(model, job, *changed);
    const uint32_t save = std::exchange(changed->save, 0);
    if (save != 0) changed->writer = 0;
    if (is_moved) continue;
    // What a failed save has left stays a fragment until a new save of it is finished.
    const bool has_failed =
        save != 0 && (changed->held || save == job.failed_save) && !HasLogName(*changed);
    changed->abandoned = (changed->abandoned || has_failed) && deed.kind == Deed::kSave;
    changed->gone_first =
        deed.kind == Deed::kSave || (deed.kind == Deed::kRemove && !burst.saves_large);
  }
}

}  // namespace

Job& Cover(Model& model, Job& job, uint64_t mark) {
  std::list<Job>& all = model.jobs().all();
  const auto other =
      std::ranges::find_if(all, [&](const Job& any) { return any.marks.contains(mark); });
  if (other == all.end() || &*other == &job) {
    job.marks.insert(mark);
    return job;
  }
  job.ties.emplace(other->folder(), job.folder());
  return model.jobs().Join(*other, job);
}

void BeforeDirectSave(Model& model, Node* folder, uint64_t replaces, std::string_view name) {
  model.NoteSave();
  const Tree::Hold hold(model.tree());
  for (const NodeId id : folder != nullptr ? std::vector{folder->id} : model.jobs().Folders()) {
    const Job* job = folder != nullptr ? model.jobs().Find(*folder) : model.jobs().At(id);
    const Node* in = model.tree().Find(id);
    if (job == nullptr || in == nullptr) continue;
    Node* first = model.tree().Find(job->first_file);
    const bool replaces_it = first != nullptr && first->number == replaces;
    SealBefore(model, *in,
               {.kind = Deed::kSave, .name = name, .replaced = replaces_it ? first : nullptr});
  }
}

void BeforeChange(Model& model, Node* folder, const Deed& deed) {
  const bool starts_a_log = deed.kind == Deed::kEdit && deed.node == nullptr;
  starts_a_log ? model.NoteChange() : model.NoteSave();
  if (folder == nullptr) folder = deed.node->IsFolder() ? deed.node : Parent(*deed.node);
  const auto counts = [&](const Node* in) {
    return in != nullptr && in->HasName() && !IsRuled(model.settings(), *in, Tier::kRam);
  };
  if (!counts(folder)) return;
  const Tree::Hold hold(model.tree());
  Node& place = *folder;
  Node* from = deed.from;
  if (EmptiesAnEarlierStep(model, place, deed)) from = std::exchange(folder, Parent(place));
  const bool joins = from != folder && counts(from);
  if (joins) SealBefore(model, *from, {});
  SealBefore(model, *folder, deed);
  // Such a folder starts a job of its own.
  if (deed.kind == Deed::kMakeFolder && !StepOf(deed.name) && MarksOver(model, *folder).empty() &&
      &JobFolderOf(Layer::kNow, *folder) == folder && folder->IsIn(Layer::kSealed))
    return;
  if (joins) JobFor(model, *from);
  JobFor(model, *folder);
  if (joins) model.jobs().Ensure(*from);
  Job* job = &model.jobs().Ensure(*folder);
  if (joins) {
    job = &model.jobs().Join(*job, *model.jobs().Find(*from));
    job->ties.emplace(from->id, folder->id);
  }
  job = &JoinMarks(model, *job, place);
  if (deed.kind != Deed::kOther) NoteReuse(model, *job, place, deed);
  Count(model, *job, deed);
}

void NoteChanged(Model& model, Node& node) {
  if (!node.Unsealed()) return;
  const bool is_only_scratch = !node.names.empty() && node.seals.empty() &&
                               node.names.front().sealed == nullptr &&
                               IsScratch(model.settings(), node);
  // An open one is entered all the same, since it may become a save by a rename.
  if (is_only_scratch &&
      (node.draft() == nullptr || IsRuled(model.settings(), *Parent(node), Tier::kRam)))
    return;
  const bool is_known = node.job != nullptr;
  Job& job = *model.jobs().File(node);
  // A folder that was made before the mark does not become part of it by getting a file.
  node.marked = !job.marks.empty() && (node.marked || !is_known || !node.IsFolder());
  const bool is_log = node.draft() == nullptr && node.version_dirty && node.version->IsLog();
  if (is_known && node.save != 0) return;
  Burst& burst = BurstOf(model, job, model.clock().Now());
  if (node.IsFolder() && node.seals.empty() && !is_known) {
    burst.Note(job.rhythm(), model.clock().Now(), true, false);
    burst.prepares = true;
  }
  if (!node.IsFile() || !node.HasName() || !node.HasBytesInRam() || is_log) return;
  if (job.first_file == 0 && IsSurelyLog(node)) return;  // No save begins with it.
  if (job.first_file == 0) job.first_file = node.id;
  job.last_file = node.id;
  node.leads = job.first_file == node.id;
}

void NoteMovedTree(Model& model, Node& top) {
  if (!top.IsFolder() || model.settings().rules.empty()) return;
  for (std::vector<Node*> open = {&top}; !open.empty();) {
    Node& node = *open.back();
    open.pop_back();
    if (node.job == nullptr) NoteChanged(model, node);
    if (node.Pending()) model.NoteInterval(node, model.clock().Now());
    if (!node.IsFolder()) continue;
    for (const auto& [name, entry] : node.folder->entries) {
      if (entry.now != nullptr && entry.now->tracked) open.push_back(entry.now);
    }
  }
}

void NoteFinished(Model& model, Node& node, Instant at) {
  const Draft* draft = node.draft();
  if (!StaysInItsSave(node)) node.save = 0;
  if (node.job == nullptr) return;
  Job& job = *node.job;
  Burst& burst = BurstOf(model, job, at);
  if (draft != nullptr && draft->bytes->as_is) return;  // A log that a flush takes as it stands.
  job.rhythm().largest = std::max(job.rhythm().largest, node.attr.size);
  const bool is_large = job.rhythm().IsLarge(node.attr.size);
  const bool took_long =
      draft != nullptr && at - draft->started >= kMoment && !draft->looks_like_log;
  burst.Note(job.rhythm(), at, is_large || took_long, false);
  burst.saves_large = burst.saves_large || is_large;
  burst.files += is_large || job.last_file != job.first_file || burst.files == 0 ? 1 : 0;
}

void NoteReopened(Model& model, Node& node) {
  if (node.job != nullptr) SealIfEnded(model, *node.job);
  ++node.open->reopeners;
  if (node.job != nullptr && std::ranges::count(node.job->open, node.id) == 0)
    node.job->open.push_back(node.id);
}

void NoteReopenerGone(Model& model, Node& node) {
  if (node.job != nullptr && node.job->burst && IsOpenSave(model, node))
    node.job->burst->Note(node.job->rhythm(), model.clock().Now(), true, false);
  --node.open->reopeners;
}

void AwaitReleases(ModelLock& lock, const Node& folder, const Deed& deed) {
  const Job* job = lock->open_saves().drafts.empty() ? nullptr : lock->jobs().Find(folder);
  if (job == nullptr || !MayStartOver(*lock, *job, deed)) return;
  const Tree::Hold hold(lock->tree());
  AwaitReleases(lock, [&](const Job& other) { return &other == lock->jobs().Find(folder); });
}

Instant SealEndedSaves(Model& model) {
  Instant next = kNever;
  // Sealing may join and end other jobs, so each is found again by a node or a folder of its own.
  for (const NodeId id : model.jobs().Folders()) {
    if (Job* job = model.jobs().At(id))
      next = std::min(next, SealIfEnded(model, *job).value_or(kNever));
  }
  const bool any =
      std::ranges::any_of(model.jobs().all(), [](const Job& job) { return job.burst.has_value(); });
  // A change can bring the end of a save nearer.
  const Instant now = model.clock().Now();
  return model.open_saves().next_sealing =
             any ? std::clamp(next, now + kLookAgain, now + kQuiet) : kNever;
}

Instant SealPausedSaves(Model& model, Instant began_by) {
  const Instant now = model.clock().Now();
  Instant next = kNever;
  for (const NodeId id : model.jobs().Folders()) {
    Job* job = model.jobs().At(id);
    if (job == nullptr || !job->burst || job->burst->began > began_by) continue;
    const bool is_busy = WhyBusy(model, *job) != nullptr;
    Instant quiet_at = job->burst->has_ended ? now : job->burst->last_change + kMoment;
    for (const NodeId open : job->open) {
      const Node& node = model.tree().Get(open);
      if (node.draft() != nullptr && IsOpenSave(model, node))
        quiet_at =
            std::max(quiet_at, std::min(node.draft()->last_write + kStalled, now + kLookAgain));
    }
    if (!job->marks.empty() || !ReservedIn(model, *job).empty()) quiet_at = now + kLookAgain;
    if (now < quiet_at) {
      next = std::min(next, quiet_at);
    } else if (!is_busy && job->open.empty()) {
      Seal(model, *job);
    }
  }
  return next;
}

void NoteNoPause(Model& model, Job& job) {
  if (std::exchange(job.records.front()->never_pauses, true)) return;
  const std::string& path = job.records.front()->path;
  model.ReportWarning("saving in " + (path.empty() ? "the top folder" : Printable(path)) +
                      " did not pause, so files that were saved together may reach the disk apart");
}

}  // namespace tierfs

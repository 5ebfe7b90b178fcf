#include "tiering/flush/publication.h"

#include <algorithm>

#include "tiering/disk/layout.h"
#include "tiering/flush/notes.h"
#include "tiering/flush/spiller.h"
#include "tiering/flush/stage.h"
#include "tiering/model/change.h"
#include "tiering/model/loader.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

// A smaller file is written through the page cache, which then holds a copy anyway.
constexpr uint64_t kSmallestCleanCopy = kMiB;

// Whether programs see the version that was written, or an edited state of it.
bool Continues(const CutNode& taken) {
  return taken.version && taken.node->version_dirty &&
         taken.node->version->serial == taken.version->serial;
}

// What was changed again since the cut stays pending.
void ClearDirt(const CutNode& taken, const Attributes& attr, const std::optional<Xattrs>& xattrs,
               Dirt& dirt) {
  dirt.access = attr.mode != taken.mode || attr.uid != taken.uid || attr.gid != taken.gid;
  if (taken.set_times && attr.atime == taken.atime && attr.mtime == taken.mtime) dirt.times = false;
  if (taken.xattrs && xattrs == *taken.xattrs) dirt.xattrs = false;
}

Result<Stat> CatchUp(Disk& disk, const Lease& lease, const Version& written, const Version& latest,
                     const Metadata& metadata, std::atomic<uint64_t>& counter) {
  TRY_VALUE(file, lease.Open(OpenMode::kReadWrite));
  for (const Piece& piece : latest.ram.ChangesSince(written.ram)) {
    TRY(file->Write(piece.offset, piece.bytes));
    counter += piece.bytes.size();
  }
  TRY(file->Resize(latest.size));
  return disk.SetMetadata(lease.path(), metadata);
}

}  // namespace

Publication::Publication(Model& model, Cut cut, const std::string& stamp,
                         const FlushRequest& request)
    : core_(model.core()),
      hold_(model.tree()),
      cut_(std::move(cut)),
      plan_(MakePlan(cut_, {stamp,
                            [&](std::string_view path) {
                              return request.keep_all || model.settings().For(path).keep > 0;
                            },
                            [&](const Node& node) { return model.CanLink(node); },
                            core_.disk.traits().compresses})),
      edited_(std::exchange(model.edits().nodes, {})),
      too_many_edited_(std::exchange(model.edits().too_many, false)) {
  if (!request.is_database) cold_candidates_ = FindColdCandidates(model, cut_);
  for (const auto& [entry, node] : cut_.entries) {
    if (entry->on_disk != nullptr) new_places_.try_emplace(entry->on_disk);
    if (node != nullptr && node->OnDisk()) new_places_[node].push_back(entry);
  }
}

uint64_t Publication::bytes() const {
  uint64_t total = 0;
  for (const CutNode& taken : cut_.nodes) {
    if (taken.version && !LinksSpill(core_.disk, *taken.version))
      total += taken.version->StoredBytes();
  }
  return total;
}

void Publication::ChooseCold(ModelLock& lock) {
  if (cold_candidates_.empty()) return;
  const uint64_t total = bytes();
  WithoutLock(lock, [&] { SendToCold(*core_.cold, cold_candidates_, total); });
}

bool Publication::AvoidCold() {
  bool any = false;
  for (CutNode& taken : cut_.nodes) any = std::exchange(taken.to_cold, false) || any;
  return any;
}

void Publication::LetGo() {
  for (CutNode& taken : cut_.nodes) {
    const auto is_it = [&](const std::shared_ptr<Version>& other) {
      return other && other->serial == taken.version->serial;
    };
    if (!taken.version || taken.version->ram.stored() < kSmallestSpilled ||
        std::ranges::any_of(PendingVersions(*taken.node), is_it))
      continue;
    taken.version = std::make_shared<Version>(*taken.version);
    taken.version->ram = {};
    taken.version->crc.reset();
    taken.is_let_go = true;
  }
}

Status Publication::CheckChangeable(ModelLock& lock) const {
  std::set<std::string> paths;
  std::unordered_set<const Node*> folders;
  const auto add = [&](const Entry& entry) {
    if (entry.on_disk != nullptr) paths.insert(PathOnDisk(entry));
    if (entry.folder->OnDisk() && folders.insert(entry.folder).second)
      paths.insert(PathOnDisk(*entry.folder));
  };
  for (const CutEntry& taken : cut_.entries) add(*taken.entry);
  for (const CutNode& taken : cut_.nodes) {
    if (taken.is_new && taken.node->OnDisk()) add(taken.node->places.front());
  }
  const Unlocked unlocked(lock);
  for (const std::string& path : paths) TRY(core_.disk.CheckChangeable(path));
  return {};
}

Status Publication::Stage(ModelLock& lock, const Staging& staging) {
  SyncBatch batch(core_.disk);
  if (too_many_edited_) batch.AddEverything();
  for (const NodeId id : edited_) {
    const Node* node = lock->tree().Find(id);
    if (node == nullptr) {
      batch.AddEverything();
    } else if (node->OnDisk()) {
      batch.Add(PathOnDisk(*node));
    }
  }
  Originals originals;
  for (const NodeId id : lock->spares().lately_read) {
    const Node* node = lock->tree().Find(id);
    if (node != nullptr && node->OnDisk()) originals[node->disk.size].push_back(PathOnDisk(*node));
  }
  const Unlocked unlocked(lock);
  TRY(BuildStage(staging, plan_, std::move(originals), batch));
  Status synced = batch.Commit();
  if (!synced) synced.error().path = plan_.Destination(synced.error().path);
  return synced;
}

Status Publication::Commit(ModelLock& lock, Kept& kept) {
  if (cut_.empty()) return {};
  FreezeCut(lock);
  TRY(RefreshSpills(lock));
  OpenNameless(lock);
  for (const Node* node : frozen_) {
    if (node->open) kept.NoteOpen(node->disk.inode, node->open->nameless);
  }
  FillIdentities(*lock);
  JournalOutcomes(*lock);
  const Unlocked unlocked(lock);
  for (const Node* node : frozen_) core_.disk_files.Close(node->id);
  Status staged = StageIntent(core_.disk, plan_.intent);
  if (IsDiskFull(staged)) {
    kept.DropAll();
    staged = StageIntent(core_.disk, plan_.intent);
  }
  // Removals are safe in any order and part, and a full disk can be emptied only without a record.
  has_record_ = !IsDiskFull(staged) || !plan_.intent.placements.empty();
  if (!has_record_) return {};
  TRY(staged);
  return ArmIntent(core_.disk);
}

void Publication::FreezeCut(ModelLock& lock) {
  const auto freeze = [&](Node& node) {
    if (!node.frozen) frozen_.push_back(&node);
    node.frozen = true;
  };
  for (const auto& [entry, node] : cut_.entries) {
    if (entry->on_disk != nullptr) freeze(*entry->on_disk);
    if (node != nullptr && node->OnDisk()) freeze(*node);
  }
  // A folder whose attributes alone change stays open to lookups, which saves need.
  for (const CutNode& taken : cut_.nodes) {
    Node& node = *taken.node;
    if (!node.IsFolder() && (node.OnDisk() || (taken.version && taken.version->spill)))
      freeze(node);
  }
  for (const Node* node : frozen_) lock->thawed().wait(lock, [&] { return node->leases == 0; });
}

void Publication::Thaw(Model& model) {
  for (Node* node : std::exchange(frozen_, {})) node->frozen = false;
  model.SetStuck(false);
  model.thawed().notify_all();
}

// A spill is edited in place, so the linked one may have changed since it was staged.
Status Publication::RefreshSpills(ModelLock& lock) {
  for (CutNode& taken : cut_.nodes) {
    if (!taken.version || !LinksSpill(core_.disk, *taken.version)) continue;
    const std::string path = taken.version->spill->Path();
    TRY_VALUE(stat, WithoutLock(lock, [&] { return core_.disk.GetStat(path); }));
    if (stat.st_dev == kOutOfReach)
      return Fail(Error{.code = ENOMEDIUM, .explanation = "the cold disk left during the flush"});
    taken.written = Identity::Of(stat);
    taken.blocks = stat.st_blocks;
  }
  return {};
}

bool Publication::LosesEveryPlace(const Node& node) const {
  const auto found = new_places_.find(&node);
  if (found == new_places_.end() || !found->second.empty()) return false;
  for (const Entry& place : node.places) {
    if (!place.in_cut) return false;
  }
  return true;
}

// A deleted file that is still open must stay readable after the disk has deleted it too.
void Publication::OpenNameless(ModelLock& lock) {
  for (Node* node : frozen_) {
    if (!node->open || !node->OnDisk() || node->HasBytesInRam() || !LosesEveryPlace(*node))
      continue;
    const std::string path = PathOnDisk(*node);
    auto file = WithoutLock(lock, [&] {
      auto opened = core_.disk.Open(path, OpenMode::kReadWrite);
      if (!opened) opened = core_.disk.Open(path, OpenMode::kRead);
      return opened.map([&](const auto& own) { return core_.custody(node->id, own); });
    });
    if (file && node->open) node->open->nameless = std::move(*file);
  }
}

// Identities and times are taken only now, when no edit on disk can change them any more.
void Publication::FillIdentities(Model& model) {
  const auto refresh_time = [](const Node& node, bool& set_times, FileTime& mtime) {
    if (!node.IsFile()) return;
    set_times = set_times && !node.version_dirty && node.draft() == nullptr;
    mtime = node.attr.mtime;
  };
  std::unordered_map<NodeId, Identity> new_folders;
  for (CutNode& taken : cut_.nodes) {
    const Node& node = *taken.node;
    if (taken.is_new && node.IsFolder()) new_folders[node.id] = taken.written;
    if (!taken.is_new) refresh_time(node, taken.set_times, taken.mtime);
  }
  const auto fill = [&](Expected& expected) {
    if (expected.node == 0) return;
    const auto created = new_folders.find(expected.node);
    expected.identity =
        created != new_folders.end() ? created->second : model.tree().Get(expected.node).disk;
  };
  Intent& intent = plan_.intent;
  for (Move& move : intent.parks) {
    if (core_.disk.traits().lasting_inodes) fill(move.source);
  }
  for (Move& move : intent.placements) {
    fill(move.source);
    fill(move.replaces);
  }
  for (Removal& removal : intent.removals) fill(removal.expected);
  for (Update& update : intent.updates) {
    fill(update.expected);
    refresh_time(model.tree().Get(update.expected.node), update.metadata.set_times,
                 update.metadata.mtime);
  }
}

void Publication::JournalOutcomes(Model& model) {
  // Each node's places afterwards: those that it keeps, and the entries that the cut gives it.
  std::vector<CutEntry> arrivals = cut_.entries;
  std::ranges::sort(arrivals, {}, &CutEntry::node);
  const auto outcome_of = [&](Node& node) {
    records::Outcome outcome{node.id, node.disk, node.unseen_links};
    for (const Entry& place : node.places) {
      if (!place.in_cut) outcome.places.push_back({place.folder->id, *place.name});
    }
    auto arrival = std::ranges::lower_bound(arrivals, &node, {}, &CutEntry::node);
    for (; arrival != arrivals.end() && arrival->node == &node; ++arrival) {
      outcome.places.push_back({arrival->entry->folder->id, *arrival->entry->name});
    }
    return outcome;
  };
  for (const auto& [node, places] : new_places_) {
    model.journal().RecordOutcome(outcome_of(model.tree().Get(node->id)));
  }
  for (const CutNode& taken : cut_.nodes) {
    if (taken.node->id == kRootId) continue;
    records::Outcome outcome = outcome_of(*taken.node);
    if (taken.is_new) {
      outcome.disk = taken.written;
      outcome.unseen_links = 0;
    } else if (taken.set_times) {
      outcome.disk.mtime = taken.mtime;
    }
    if (taken.version) {
      const bool has_later_edits = LinksSpill(core_.disk, *taken.version) && Continues(taken);
      outcome.serial = taken.version->serial;
      outcome.revision = (has_later_edits ? taken.node->version : taken.version)->revision;
    }
    model.journal().RecordOutcome(outcome);
  }
  model.journal().RecordPhase(records::Phase::kPrepared);
}

void Publication::Abandon(Model& model) {
  for (const auto& [entry, node] : cut_.entries) {
    entry->in_cut = false;
    model.tree().Prune(*entry);
  }
  for (Node* node : frozen_) {
    if (node->open) node->open->nameless.reset();
  }
  model.edits().nodes.merge(edited_);
  model.edits().too_many = model.edits().too_many || too_many_edited_;
  Thaw(model);
  model.journal().Retrack();
}

Status Publication::Apply(ModelLock& lock, OnRefusal on_refusal) {
  if (cut_.empty()) return {};
  lock->Tell(&Follower::BeginChange);
  // Without a record, no recovery could finish it, so the journal must not say that it is done.
  if (has_record_ && !record_is_durable_) {
    TRY(WithoutLock(lock, [&] { return core_.disk.Sync(layout::kOwn); }));
    lock->journal().RecordPhase(records::Phase::kCommitted);
    record_is_durable_ = true;
  }
  const Unlocked unlocked(lock);
  TRY(ApplyIntent(core_.disk, plan_.intent, Precedence::kOurs, on_refusal, applied_));
  return DropIntent(core_.disk);
}

void Publication::Settle(Model& model) {
  if (!applied_.conflicts.empty()) {
    for (Node* node : model.journal().Tracked()) {
      if (node->IsFolder() && node->OnDisk()) node->folder->complete = false;
    }
  }
  const std::vector<std::pair<const Entry*, std::string>> arrivals = ArrivalsIn(model, cut_);
  for (const auto& [entry, node] : cut_.entries) {
    model.tree().SetOnDisk(*entry, node);
    if (node != nullptr) node->flushed = true;
    entry->in_cut = false;
  }
  for (const CutEntry& taken : cut_.entries) model.tree().Prune(*taken.entry);
  // Their inodes may be given out again, so these go before the new ones are entered.
  for (Node* node : frozen_) {
    if (!node->OnDisk() && node->unseen_links == 0) model.tree().SetIdentity(*node, {}, 0);
  }
  for (const CutNode& taken : cut_.nodes) SettleNode(model, taken);
  for (const Move& move : plan_.intent.placements) {
    if (Extras* extras = model.tree().Get(move.node).extras.get()) extras->stranded_at.clear();
  }
  for (auto& [id, path] : applied_.stranded) model.tree().Get(id).EnsureExtras().stranded_at = path;
  for (const auto& [entry, from] : arrivals) model.NoteMoved(from, PathOnDisk(*entry));
  NoteMisplaced(model, cut_);
  if (model.IsCopied())
    NoteChangedPaths(model, plan_, edited_, too_many_edited_ || !applied_.conflicts.empty());
  model.Tell(&Follower::EndChange);
  Thaw(model);
  model.journal().Retrack();
  copies_.clear();
}

void Publication::SettleNode(Model& model, const CutNode& taken) {
  Node& node = *taken.node;
  Attributes& attr = node.attr;
  node.flushed = true;
  if (taken.is_new) {
    attr.nlink -= std::min(attr.nlink, node.unseen_links);
    model.tree().SetIdentity(node, taken.written, 0);
    if (node.extras) node.extras->stranded_at.clear();
    node.disk_blocks = taken.blocks;
    node.disk_verdict.reset();
  } else if (const auto set = applied_.identities.find(node.id);
             set != applied_.identities.end() && node.OnDisk()) {
    model.tree().SetIdentity(node, set->second, node.unseen_links);
  }

  ClearDirt(taken, attr, node.extras ? node.extras->xattrs : std::nullopt, node.dirt);
  Earlier* earlier = node.earlier.get();
  if (earlier != nullptr) ClearDirt(taken, earlier->attr, earlier->xattrs, earlier->dirt);

  if (!taken.version) return;
  if (taken.version->checked) node.disk_verdict = WorthOf(taken.version->finding);
  const auto is_written = [&](const std::shared_ptr<Version>& version) {
    return version && version->serial == taken.version->serial &&
           (version->revision == taken.version->revision || LinksSpill(core_.disk, *version));
  };
  SettleCopies(taken);
  if (is_written(node.fallback)) node.fallback.reset();
  if (earlier != nullptr && is_written(earlier->version)) earlier->version.reset();
  if (!Continues(taken)) return;
  node.fallback.reset();
  if (node.version != taken.version) {
    if (!LinksSpill(core_.disk, *taken.version)) return;
    node.disk_verdict.reset();
    node.dirt.times = node.overwritten = true;
    model.NoteEditOnDisk(node);
  }
  node.version_dirty = false;
  if (node.version->ram.stored() >= kSmallestCleanCopy && node.draft() == nullptr) {
    model.spares().clean_copies.push_back(node.id);
  } else {
    node.version.reset();
  }
}

// A version may have spilled after it was staged. To flush that too would displace a kept version.
void Publication::SettleCopies(const CutNode& taken) {
  Node& node = *taken.node;
  const auto drop_if_written = [&](std::shared_ptr<Version>& version) {
    const bool is_written =
        version && version->spill && node.leases == 0 &&
        version->revision == taken.version->revision &&
        version->copy_of == std::pair(taken.version->serial, taken.version->revision);
    if (is_written) copies_.push_back(std::exchange(version, nullptr));
    return is_written;
  };
  drop_if_written(node.fallback);
  if (node.earlier) drop_if_written(node.earlier->version);
  if (!node.version_dirty || !drop_if_written(node.version)) return;
  node.version_dirty = false;
  copies_.push_back(std::exchange(node.fallback, nullptr));
}

void Publication::HandOverLogs(ModelLock& lock) {
  for (const CutNode& taken : cut_.nodes) {
    if (!Continues(taken) || taken.version->spill || taken.is_let_go) continue;
    const std::shared_ptr<Version> written = taken.version;
    Node& node = *taken.node;
    const FileLock file(lock, node);
    if (Continues(taken) && node.draft() == nullptr && node.OnDisk()) {
      const Lease lease(*lock, node);
      Change(*lock).ExpectEditOnDisk(node);
      const std::shared_ptr<Version> latest = node.version;
      const Metadata metadata{taken.mode, taken.uid, taken.gid, true, taken.atime, node.attr.mtime};
      std::atomic<uint64_t>& counter = core_.BytesTo(node.disk.inode);
      const Result<Stat> stat = WithoutLock(
          lock, [&] { return CatchUp(core_.disk, lease, *written, *latest, metadata, counter); });
      // After a failure the version stays pending, and the next flush replaces the file.
      const Result<Stat> left =
          stat ? stat : WithoutLock(lock, [&] { return core_.disk.GetStat(lease.path()); });
      Change change(*lock);
      change.Touch(node);
      node.overwritten = true;
      lock->NoteEditOnDisk(node);
      node.disk_verdict.reset();
      if (left) {
        lock->tree().SetIdentity(node, Identity::Of(*left), 0);
        node.disk_blocks = left->st_blocks;
      }
      if (stat) change.DropVersion(node);
    }
  }
}

}  // namespace tierfs

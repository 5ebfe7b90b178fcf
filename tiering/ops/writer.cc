#include "tiering/ops/writer.h"

#include <fcntl.h>

#include <array>

#include "tiering/disk/disk_util.h"
#include "tiering/model/drafts.h"
#include "tiering/model/loader.h"
#include "tiering/model/saves.h"
#include "tiering/model/sealing.h"
#include "tiering/model/series.h"
#include "tiering/model/slips.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

// Null if the file is not a zip archive, or does not fit.
Result<std::shared_ptr<Version>> ReadArchive(DiskFile& file, SlotPool& pool) {
  std::array<char, 4> signature{};
  TRY(file.Read(0, signature));
  if (std::string_view(signature.data(), signature.size()) != "PK\3\4") return nullptr;
  TRY_VALUE(stat, file.GetStat());
  if (static_cast<uint64_t>(stat.st_size) > pool.free_bytes()) return nullptr;

  auto version = std::make_shared<Version>();
  Retired retired;
  const Status read = ReadPieces(file, [&](const Piece& piece) -> Status {
    if (!version->ram.Write(pool, piece.offset, piece.bytes, retired)) return Fail(ENOMEM);
    return {};
  });
  if (FailedWith(read, ENOMEM)) return nullptr;
  TRY(read);
  version->size = stat.st_size;
  version->ram.Resize(version->size, retired);
  return version;
}

}  // namespace

Status Writer::Apply(const WriteOrigin& origin) {
  if (mutation_.End() > core_.disk.traits().max_file_size) return Fail(EFBIG);
  // A finished save whose RELEASE is still on its way must not be taken for this edit's start.
  if (!handle_.in_draft && !origin.mapped) FinishIfClosed(lock_, node_);
  if (!origin.mapped) {
    handle_.closing = Closing::kOpen;
    if (origin.owner != 0) handle_.last_writer = origin.owner;
  }
  for (bool done = false; !done;) {
    TRY(lock_->CheckWritable(node_));
    TRY_VALUE(routed, Route());
    done = routed;
  }
  lock_->CountWritten(node_, mutation_.bytes.size());
  lock_->tree().PostTraits(node_);
  return {};
}

Writer::Done Writer::Route() {
  if (node_.draft() != nullptr) return EditDraft();
  const bool as_it_stands = mutation_.append || node_.open->log;
  if (!node_.version_dirty) {
    // Only the first change is looked at: after it, the file on disk is being edited anyway.
    if (as_it_stands || node_.open->edited || !node_.HasName()) return EditOnDisk();
    return DraftFromArchive();
  }
  // A program takes up what a dead one has left, as a download that is resumed does.
  if (node_.abandoned) BeforeEdit();
  const Version& version = *node_.version;
  if (!version.spill) return as_it_stands ? EditVersionInRam() : DraftFromVersion();
  // Copying a spill costs its size on disk, which only a complete checkpoint is worth. A deleted
  // file's spill may be another file's fallback.
  const bool copy = !as_it_stands && version.finding.verdict == Verdict::kComplete;
  return copy || !node_.HasName() ? DraftFromVersion() : EditSpilledVersion();
}

Writer::Done Writer::EditDraft() {
  Draft& draft = *node_.draft();
  // A save that has written nothing, such as that of mkstemp, has only reserved the name.
  if (!handle_.in_draft && handle_.mappable && !draft.mutated) {
    draft.is_save = false;
    node_.open->edited = true;
  }
  JoinDraft(handle_);
  BeforeDraftChanges(*lock_, node_);
  const uint64_t size_before = draft.bytes->size;
  Retired retired;
  Status status = ApplyToDraft(draft, retired);

  node_.attr.size = draft.bytes->size;
  draft.stored = draft.bytes->StoredBytes();
  const bool is_write = mutation_.kind == Mutation::Kind::kWrite;
  if (status) {
    if (draft.failed_at == mutation_.offset) draft.failed_at.reset();
    if (draft.bytes->size == 0) draft.bytes->corrupt = false;
    draft.holes.Note(mutation_, size_before, handle_.id, mutation_.offset == handle_.written_to);
    if (mutation_.kind == Mutation::Kind::kResize) {
      draft.allocated = std::min(draft.allocated, mutation_.offset);
    } else if (!is_write && (mutation_.mode & FALLOC_FL_PUNCH_HOLE) == 0) {
      draft.allocated = std::max(draft.allocated, mutation_.End());
    }
    handle_.written_to = is_write ? mutation_.End() : 0;
    NoteWritten(*lock_, node_, mutation_.bytes.size());
  } else if (is_write) {
    draft.failed_at = mutation_.offset;
  }
  PostHandle(core_.board, handle_);
  AfterDraftChanged(*lock_, node_, mutation_, size_before);
  TRY(status);
  return true;
}

Status Writer::ApplyToDraft(Draft& draft, Retired& retired) {
  const auto in_ram = [&] {
    if (draft.journalled) return ApplyToRam(*draft.bytes, retired);
    return WithoutLock(lock_, [&] { return ApplyToRam(*draft.bytes, retired); });
  };
  if (!draft.bytes->spill) {
    do {
      if (in_ram()) return {};
    } while (MakeRoomInRam());
    // Waiting for a flush would stall the trainer, and could split a set of files.
    lock_->NoteShortage();
    TRY(spiller_.SpillDraft(false));
  }
  Status status = spiller_.Apply(mutation_, *draft.bytes);
  if (IsDiskFull(status) && draft.bytes->spill->is_cold()) {
    TRY_VALUE(copy, spiller_.CopyTo(false, *draft.bytes));
    ReplaceDraftBytes(*lock_, node_, std::move(copy));
    status = spiller_.Apply(mutation_, *draft.bytes);
  }
  if (status) draft.bytes->size = mutation_.SizeAfter(draft.bytes->size);
  return status;
}

Writer::Done Writer::DraftFromVersion() {
  const std::shared_ptr<Version> version = node_.version;
  auto bytes = std::make_shared<Version>(Version{.ram = version->ram,
                                                 .size = version->size,
                                                 .unwritten = version->unwritten,
                                                 .broken = version->broken,
                                                 .corrupt = version->corrupt});
  if (version->spill) {
    TRY_VALUE(copy, spiller_.Copy(*version));
    bytes = std::move(copy);
  }
  BeforeEdit();
  Change change(*lock_);
  BeginDraft(change, handle_, std::move(bytes), false);
  return false;
}

// An archive that is edited in place is invalid until it is closed, so it is edited as a copy.
Writer::Done Writer::DraftFromArchive() {
  TRY_VALUE(waited, WaitUntilThawed(lock_, node_));
  if (waited) return false;
  std::shared_ptr<Version> copy;
  if (lock_->CanChange(*Parent(node_))) {
    while (node_.attr.size > core_.pool->free_bytes() &&
           (lock_->past().Shed() || lock_->DropExpendable()))
      continue;
    const Lease lease(*lock_, node_);
    TRY_VALUE(archive, WithoutLock(lock_, [&]() -> Result<std::shared_ptr<Version>> {
                core_.direct_slots.Sweep();
                TRY_VALUE(file, lease.Open(OpenMode::kRead));
                return ReadArchive(*file, *core_.pool);
              }));
    copy = std::move(archive);
  }
  node_.open->edited = true;
  if (copy) {
    BeforeEdit();
    Change change(*lock_);
    BeginDraft(change, handle_, std::move(copy), false);
  }
  return false;
}

// A flush may be writing the version out, and must go on seeing it as it was. The guard may be
// reading a save without a reference.
Version& Writer::OwnVersion() {
  if (node_.version.use_count() > 1 || node_.version->revision == 0)
    node_.version = std::make_shared<Version>(*node_.version);
  return *node_.version;
}

void Writer::RecordVersionEdit(Change& change) {
  Version& version = *node_.version;
  ++version.revision;
  version.checked = false;
  version.finding = {};
  version.mtime = change.now();
  node_.attr.size = version.size;
  Stamp(change.now());
  const bool resized = mutation_.kind == Mutation::Kind::kResize;
  lock_->journal().RecordEdit(node_, mutation_.offset, resized ? UINT64_MAX : mutation_.End());
  change.Touch(node_);
  lock_->NoteChange();
}

// Recovery expects a saved version to be exactly as journalled, so it must hear first.
void Writer::AnnounceEdit() {
  if (std::exchange(node_.version->edited, true)) return;
  OwnVersion().crc.reset();
  lock_->journal().RecordEdit(node_, 0, 0);
  lock_->journal().Commit();
}

Writer::Done Writer::EditVersionInRam() {
  AnnounceEdit();
  {
    Change change(*lock_);
    const bool done = ApplyToRam(OwnVersion(), change.retired());
    RecordVersionEdit(change);
    if (done) return true;
  }
  if (MakeRoomInRam()) return false;

  lock_->NoteShortage();
  const std::shared_ptr<Version> version = node_.version;
  TRY_VALUE(copy, spiller_.Copy(*version));
  if (node_.DirtyVersion() == version.get()) {
    copy->serial = lock_->NextSerial();
    copy->edited = true;
    copy->as_is = version->as_is;
    copy->mtime = version->mtime;
    copy->finished_at = version->finished_at;
    Change(*lock_).SetVersion(node_, std::move(copy));
  }
  return false;
}

Writer::Done Writer::EditSpilledVersion() {
  TRY_VALUE(waited, WaitUntilThawed(lock_, node_));
  if (waited) return false;
  AnnounceEdit();
  // A flush links the spill into place, and the lease keeps that from ending under this write.
  const Lease lease(*lock_, node_);
  TRY(spiller_.Apply(mutation_, *node_.version));
  Change change(*lock_);
  Version& version = OwnVersion();
  version.size = mutation_.SizeAfter(version.size);
  RecordVersionEdit(change);
  return true;
}

Writer::Done Writer::EditOnDisk() {
  TRY_VALUE(waited, WaitUntilThawed(lock_, node_));
  if (waited) return false;
  node_.version.reset();
  const Lease lease(*lock_, node_);
  Change(*lock_).ExpectEditOnDisk(node_);
  const uint64_t size_before = node_.disk.size;
  const bool is_cold = IsElsewhere(node_.disk.inode);
  Status applied;
  TRY_VALUE(stat, WithoutLock(lock_, [&]() -> Result<Stat> {
              TRY_VALUE(file, lease.Open(OpenMode::kReadWrite));
              applied = spiller_.MakingRoom(is_cold, [&, attempt = 0]() mutable -> Status {
                if (!mutation_.append) return mutation_.ApplyTo(*file);
                if (attempt++ == 0) return file->Append(mutation_.bytes);
                // The first attempt may have appended a part.
                TRY_VALUE(grown, file->GetStat());
                const uint64_t made = std::max<uint64_t>(grown.st_size, size_before) - size_before;
                return file->Append(mutation_.bytes.substr(std::min(made, mutation_.bytes.size())));
              });
              return file->GetStat();
            }));
  if (stat.st_nlink == 0 && node_.OnDisk() && !node_.NamesPending() && node_.attr.nlink > 0) {
    lock_->ReportError(Printable(PathNow(node_)) + " was removed or replaced beneath the mount");
    WithoutLock(lock_, [&] { core_.disk_files.Close(node_.id); });
    return Fail(ESTALE);
  }

  if (node_.disk.inode != 0)
    lock_->tree().SetIdentity(node_, Identity::Of(stat), node_.unseen_links);
  node_.disk_blocks = stat.st_blocks;
  node_.disk_verdict.reset();
  node_.attr.size = stat.st_size;
  node_.overwritten = node_.overwritten || !(mutation_.append || mutation_.offset >= size_before);
  Stamp(ToFileTime(stat.st_mtim));
  if (node_.OnDisk()) lock_->NoteEditOnDisk(node_);
  // The journal's identity decides whether recovery may still remove or replace the file.
  if (node_.tracked && node_.Pending()) Change(*lock_).Touch(node_);
  TRY(applied);
  core_.BytesTo(stat.st_ino) += mutation_.bytes.size();
  return true;
}

void Writer::BeforeEdit() { BeforeChange(*lock_, nullptr, {.kind = Deed::kEdit, .node = &node_}); }

void Writer::Stamp(FileTime now) {
  node_.attr.mtime = node_.attr.ctime = now;
  node_.open->edited = true;
}

// The retry may go to a disk, so no part of a change that failed is left past the old end.
bool Writer::ApplyToRam(Version& version, Retired& retired) {
  const bool done = mutation_.ApplyTo(version.ram, *core_.pool, retired);
  if (!done) version.ram.Resize(version.size, retired);
  version.size = version.ram.size();
  return done;
}

// False if there was nothing to free, in which case it has not dropped the lock.
bool Writer::MakeRoomInRam() {
  if (!core_.direct_slots.NeedsSweep() && !GiveUpSpare(*lock_) && !DropSealedBytes(*lock_))
    return false;
  if (!core_.direct_slots.NeedsSweep()) return true;
  WithoutLock(lock_, [&] { core_.direct_slots.Sweep(); });
  return true;
}

}  // namespace tierfs

#include "tiering/ops/files.h"

#include <fcntl.h>
#include "tiering/base/attempt.h"
#include "tiering/model/slips.h"

#include "tiering/flush/flusher.h"
#include "tiering/model/checksums.h"
#include "tiering/model/drafts.h"
#include "tiering/model/failed_saves.h"
#include "tiering/model/loader.h"
#include "tiering/model/saves.h"
#include "tiering/ops/side_files.h"
#include "tiering/ops/write_through.h"
#include "tiering/tree/logs.h"
#include "tiering/tree/treatment.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

bool StartsASave(int flags) {
  return (flags & (O_TRUNC | O_EXCL)) != 0 ||
         ((flags & O_ACCMODE) == O_WRONLY && (flags & O_APPEND) == 0);
}

// Asking about a small file costs more than writing it. A new one displaces nothing, and JSON that
// is cut short is known for that, but a checkpoint's folder is of no use without any of its files.
bool IsWorthAsking(const Node& node) {
  if (node.attr.size >= 64 * kKiB) return true;
  if (node.HasName() && Parent(node)->folder->is_step && !Parent(node)->IsIn(Layer::kSealed))
    return true;
  return PromisedFormat(node) != Format::kJson &&
         (node.version_dirty || node.fallback || !Predecessors(node).empty());
}

// The kernel keeps what it has read through the mount, so the disk's own cache need not. That drops
// only whole folios, which may have 2 MiB, so a read that ends such a block drops all of it.
void DropBehind(DiskFile& file, uint64_t offset, uint64_t length, bool is_at_end) {
  constexpr uint64_t kBlock = 2 * kMiB;
  const uint64_t end = offset + length;
  const uint64_t begin =
      is_at_end || end / kBlock > offset / kBlock ? offset / kBlock * kBlock : offset;
  file.DropCache(begin, end - begin);
}

bool HasSetIdBit(const Node& node) { return (node.attr.mode & (S_ISUID | S_ISGID)) != 0; }

}  // namespace

Opened Files::NewHandle(Node& node, int flags) {
  const bool writable = (flags & O_ACCMODE) != O_RDONLY;
  Opened opened{
      .handle = &core_.handles.Add({CurrentRequest(), &node, Tree::Attach(node), writable,
                                    (flags & O_ACCMODE) == O_RDWR, (flags & O_DSYNC) != 0}),
      .privileged = HasSetIdBit(node),
      .cache_is_valid = !node.cache_is_stale};
  // An open that does not keep the cache drops it.
  if (!writable) node.cache_is_stale = false;
  PostHandle(core_.board, *opened.handle);
  return opened;
}

Opened Files::OpenCreatedOnDisk(Model& model, Node& node, int flags) {
  Opened opened = NewHandle(node, flags);
  node.open->log = true;
  opened.info = Refer(model, node);
  return opened;
}

Opened Files::OpenCreated(Change& change, Node& node, int flags) {
  Opened opened = NewHandle(node, flags);
  opened.is_save = StartsASave(flags);
  auto bytes = std::make_shared<Version>(Version{.mtime = change.now(), .edited = true});
  if (!opened.is_save && (flags & O_APPEND) != 0) {
    InstallVersion(change, node, std::move(bytes));
  } else {
    BeginDraft(change, *opened.handle, std::move(bytes), opened.is_save);
  }
  opened.info = Refer(change.model(), node);
  return opened;
}

Result<Opened> Files::Create(NodeId folder_id, std::string_view name, const NewNode& wanted,
                             int flags) {
  ModelLock lock(core_);
  Node& folder = lock->tree().Get(folder_id);
  TRY_VALUE(made, FindMadeEarlier(lock, folder, name));
  if (made != nullptr && made->OnDisk()) return OpenCreatedOnDisk(*lock, *made, flags);
  if (made != nullptr) {
    Change change(*lock);
    return OpenCreated(change, *made, flags);
  }
  const Deed deed{.kind = StartsASave(flags) ? Deed::kSave : Deed::kEdit, .name = name};
  AwaitReleases(lock, folder, deed);
  if ((flags & O_ACCMODE) == O_RDWR) {
    TRY_VALUE(side_file, side_files_.CreateOnDisk(lock, folder, name, wanted));
    if (side_file != nullptr) return OpenCreatedOnDisk(*lock, *side_file, flags);
  }
  TRY(names_.CheckVacant(lock, folder, name));
  TRY_VALUE(on_disk, through_.Make(lock, folder, name, wanted));
  if (on_disk != nullptr) return OpenCreatedOnDisk(*lock, *on_disk, flags);

  BeforeChange(*lock, &folder, deed);
  Change change(*lock);
  return OpenCreated(change, names_.Add(change, folder, name, wanted), flags);
}

Result<Opened> Files::Open(NodeId id, int flags) {
  const bool truncates = (flags & O_TRUNC) != 0;
  ModelLock lock(core_);
  Node& node = lock->tree().Get(id);
  if (!node.IsFile()) return Fail(node.IsFolder() ? EISDIR : EINVAL);
  if (truncates) TRY(flusher_.MakeJournalRoom(lock));
  if (truncates && node.HasName()) AwaitReleases(lock, *Parent(node), {.replaced = &node});
  const bool writes = truncates || (flags & O_ACCMODE) != O_RDONLY;
  if (writes) TRY(lock->CheckWritable(node));
  TRY_VALUE(in_place, writes ? through_.OpenForWriting(lock, node) : false);
  // The file was replaced since the kernel looked it up, and its bytes are gone or going.
  if (node.names.empty() && !node.open && !node.version_dirty &&
      (node.frozen || node.superseded || !node.OnDisk())) {
    return Fail(ESTALE);
  }
  Opened opened = NewHandle(node, flags);
  node.open->log = node.open->log || in_place;
  if (!writes) lock->NoteRead(node);
  opened.handle->reopens = writes && !truncates && (flags & O_APPEND) == 0;
  if (opened.handle->reopens) {
    NoteReopened(*lock, node);
    PostHandle(core_.board, *opened.handle);
  }
  lock->tree().PostTraits(node);
  // The handle keeps the bytes, should the file be replaced while they are checked.
  Status begun = truncates ? Status() : CheckCrcBeforeUse(lock, node);
  if (begun && !truncates) begun = CheckInReach(lock, node);
  lock->Tell(&Follower::Used, node);
  // A flush replaces a file by renaming. Where it could not, the file is rewritten in place.
  opened.is_save = truncates && !in_place && (!node.HasName() || lock->CanChange(*Parent(node)));
  lock.unlock();
  if (truncates)
    begun = opened.is_save ? BeginSave(*opened.handle)
                           : Mutate(*opened.handle, {.kind = Mutation::Kind::kResize});
  if (!begun) {
    Release(opened.handle);
    return Fail(begun.error());
  }
  return opened;
}

Status Files::BeginSave(Handle& handle) {
  WriteLocks locks(core_, handle);
  Node& node = *handle.node;
  FinishIfClosed(locks.model, node);
  TRY(locks.model->CheckWritable(node));
  BeforeChange(*locks.model, nullptr, {.kind = Deed::kSave, .node = &node, .replaced = &node});
  Change change(*locks.model);
  BeginDraft(change, handle, std::make_shared<Version>(), true);
  return {};
}

Status Files::Close(Handle& handle, const Closer& closer) {
  {
    const ModelLock lock(core_);
    if (!handle.in_draft) return {};
  }
  TRY_VALUE(must_flush, NoteClose(handle, closer));
  if (must_flush) TRY(flusher_.Flush({.node = handle.node->id}));
  return {};
}

// True if it has finished a save that must now be flushed.
Result<bool> Files::NoteClose(Handle& handle, const Closer& closer) {
  WriteLocks locks(core_, handle);
  Node& node = *handle.node;
  if (!handle.in_draft) return false;
  // A forked child that exits or execs closes its copy of the descriptor, in mid-save.
  const bool by_writer = handle.last_writer == 0 || handle.last_writer == closer.owner;
  if (!by_writer && handle.closing != Closing::kShared) return false;
  if (by_writer) {
    if (!node.draft()->IsClosed()) NoteInUse(node);
    handle.closed_by = closer.thread;
    node.writer = WriterOf(closer.owner);
    if (node.job != nullptr) node.job->records.front()->closing_thread = closer.thread;
  }

  Closing closing = Closing::kClosed;
  if (IsWorthAsking(node)) {
    const CloseQuestion question{closer.thread, handle.closed_by, node.number, node.attr.size};
    closing = WithoutLock(locks.model, [&] { return closer.ask(question); });
  }
  if (closing == Closing::kDied) {
    closing = Closing::kClosed;
    if (by_writer) NoteDeadWriter(locks.model, handle);
  }
  if (locks.model->is_ending()) {
    // The last flush may have set it aside by now, so its writer must not be told otherwise.
    if (!by_writer || handle.closing == Closing::kClosed) return false;
    handle.closing = Closing::kOpen;
    return Fail(EIO);
  }
  handle.closing = closing;
  PostHandle(core_.board, handle);
  OfferCandidate(*locks.model, node);
  return node.draft()->flush_at_close && FinishIfClosed(locks.model, node);
}

void Files::Release(Handle* released) {
  const std::unique_ptr<Handle> handle = core_.handles.Remove(*released);
  Node& node = *handle->node;
  bool must_flush = false;
  ModelLock lock(core_);
  if (handle->in_draft) {
    lock.unlock();
    WriteLocks locks(core_, *handle);
    const bool was_last = handle->in_draft && node.draft()->writers.size() == 1;
    // Once the mount is ending, a writer that had not closed was refused the rest of its bytes.
    const bool cut_off = locks.model->is_ending() && handle->closing == Closing::kOpen;
    const bool finishes = was_last && !cut_off;
    if (finishes) {
      // The check drops the lock. Whoever judges the save meanwhile must know to wait for it.
      handle->closing = Closing::kClosed;
      CheckDraft(locks.model, node);
    }
    LeaveDraft(*handle);
    if (finishes) {
      must_flush = node.draft()->flush_at_close && !locks.model->is_ending();
      Change change(*locks.model);
      locks.model->NoteSave();
      FinishDraft(change, node);
    } else if (node.draft() != nullptr && cut_off) {
      Tree::Attach(node);  // Keeps the draft for the last flush to set aside.
    } else if (node.draft() != nullptr) {
      OfferCandidate(*locks.model, node);
    }
    locks.io.unlock();
    lock = std::move(locks.model);
    lock->thawed().notify_all();
    ExaminePredecessors(lock, node);
  }
  if (handle->reopens) NoteReopenerGone(*lock, node);
  const NodeId id = node.id;
  // A descriptor would keep the cold disk from being unmounted.
  const NodeId to_close = node.open->users == 1 && IsElsewhere(node.disk.inode) ? node.id : 0;
  lock->Tell(&Follower::Used, node);
  handle->slip = Slip();
  lock->tree().Detach(node);
  lock->tree().Collect();
  if (core_.spills.NeedsSweep()) lock->schedule().notify_all();
  lock.unlock();  // The handle may hold the last reference to a file on disk.
  if (to_close != 0) core_.disk_files.Close(to_close);
  if (must_flush) std::ignore = flusher_.Flush({.node = id});  // It is retried.
}

// Calls one of the two, without the model's lock, on the bytes that programs see.
template <typename InRam, typename OnDisk>
auto Files::WithBytes(Handle& handle, InRam in_ram, OnDisk on_disk) {
  using Outcome = std::invoke_result_t<OnDisk, DiskFile&, bool>;
  // Once a reader has its answer it may close the file, so the handle can go before this returns.
  const std::shared_ptr<OpenFile> open = handle.file;
  const std::shared_lock io(open->io);
  ModelLock lock(core_);
  Node& node = *handle.node;
  const std::shared_ptr<Version> version =
      node.draft() != nullptr ? node.draft()->bytes : node.version;
  if (version) {
    lock.unlock();
    if (!version->spill) return Outcome(in_ram(version->ram));
    return version->spill->Open().and_then([&](const auto& file) { return on_disk(*file, false); });
  }
  if (const auto thawed = WaitUntilThawed(lock, node); !thawed) {
    return Outcome(Fail(thawed.error()));
  }
  const Lease lease(*lock, node);
  // Dropping the pages of an edit would write them early.
  const bool is_cached_above = !handle.writable && !lock->spares().sheds_files &&
                               !lock->edits().too_many && !lock->edits().nodes.contains(node.id);
  return WithoutLock(lock, [&] {
    return lease.Open(OpenMode::kRead).and_then([&](const auto& file) {
      return on_disk(*file, is_cached_above);
    });
  });
}

Status Files::Read(Handle& handle, uint64_t offset, size_t length, const Sink& sink) {
  const auto in_ram = [&](const RamBytes& bytes) {
    sink(bytes.Gather(offset, length));
    return Status();
  };
  const auto on_disk = [&](DiskFile& file, bool is_cached_above) -> Status {
    thread_local std::string buffer;
    if (buffer.size() < length) buffer.resize(length);
    TRY_VALUE(count, file.Read(offset, std::span(buffer).first(length)));
    const std::string_view bytes(buffer.data(), count);
    sink({&bytes, 1});
    if (is_cached_above) DropBehind(file, offset, length, count < length);
    return {};
  };
  return WithBytes(handle, in_ram, on_disk);
}

Result<uint64_t> Files::Seek(Handle& handle, uint64_t offset, int whence) {
  if (whence != SEEK_DATA && whence != SEEK_HOLE) return Fail(EINVAL);
  return WithBytes(
      handle, [&](const RamBytes& bytes) { return bytes.Seek(offset, whence); },
      [&](DiskFile& file, bool /*is_cached_above*/) { return file.Seek(offset, whence); });
}

Status Files::Mutate(Handle& handle, const Mutation& mutation, const WriteOrigin& origin) {
  constexpr int kModes = FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;
  if ((mutation.mode & ~kModes) != 0) return Fail(EOPNOTSUPP);
  Node& node = *handle.node;
  // An append may have been made in part, before the disk was full or the last daemon died.
  for (std::optional<uint64_t> began_at = mutation.append ? Recall() : std::nullopt;;) {
    Status applied;
    {
      WriteLocks locks(core_, handle);
      node.cache_is_stale = true;
      Mutation rest = mutation;
      if (mutation.append) {
        if (!began_at) began_at = node.attr.size;
        Witness(*began_at);
        const uint64_t taken =
            std::min(std::max(node.attr.size, *began_at) - *began_at, rest.bytes.size());
        rest.offset += taken;
        rest.bytes.remove_prefix(taken);
      }
      applied = Writer(core_, kept_, locks.model, handle, rest).Apply(origin);
    }
    if (!IsDiskFull(applied) || !flusher_.MakeDiskRoom(node)) return applied;
  }
}

Status Files::NoteGrowth(Handle& handle) {
  WriteLocks locks(core_, handle);
  // One that was rewritten through the mount is another file now.
  if (handle.node->HasBytesInRam()) return {};
  handle.node->cache_is_stale = true;
  return Writer(core_, kept_, locks.model, handle, {.append = true}).Apply({});
}

bool Files::ContinueSave(Handle& handle, const Mutation& write, const WriteOrigin& origin,
                         const std::function<void()>& acknowledge) {
  const std::shared_ptr<OpenFile> open =
      handle.file;  // The handle can go once the writer is answered.
  const std::unique_lock io(open->io);
  Draft* draft = open->draft.get();
  std::optional<Slot> further;
  if (draft != nullptr)
    further = draft->bytes->ram.PrepareAppend(*core_.pool, write.offset, write.bytes.size());
  if (!further) return false;
  ModelLock lock(core_);
  Node& node = *handle.node;
  if (!handle.in_draft || handle.closing != Closing::kOpen || handle.last_writer != origin.owner ||
      handle.written_to != write.offset || write.offset < kLogHead || draft->journalled ||
      draft->followed || draft->failed_at || lock->is_ending() || HasSetIdBit(node) ||
      write.End() > core_.disk.traits().max_file_size) {
    return false;
  }
  node.cache_is_stale = true;
  lock->tree().PostTraits(node);
  draft->holes.Note(write, draft->bytes->size, handle.id, true);
  node.attr.size = draft->bytes->size = write.SizeAfter(draft->bytes->size);
  handle.written_to = write.End();
  draft->stored += write.bytes.size();
  NoteWritten(*lock, node, write.bytes.size());
  lock->CountWritten(node, write.bytes.size());
  lock.unlock();

  OweBytes(true);
  acknowledge();
  draft->bytes->ram.Append(write.bytes, std::move(*further));
  PostHandle(core_.board, handle);
  PostDraft(core_.board, *draft, write.offset, write.End());
  OweBytes(false);
  return true;
}

Status Files::Truncate(NodeId id, uint64_t size) {
  TRY_VALUE(opened, Open(id, size == 0 ? O_WRONLY | O_TRUNC : O_WRONLY));
  Status resized;
  if (size > 0) resized = Mutate(*opened.handle, {.kind = Mutation::Kind::kResize, .offset = size});
  if (resized) resized = Close(*opened.handle);
  Release(opened.handle);
  return resized;
}

Result<uint64_t> Files::Copy(Handle& from, uint64_t from_offset, Handle& to, uint64_t to_offset,
                             uint64_t length) {
  // The caller cannot be interrupted while it waits, and calls again after a short count.
  length = std::min(length, 64 * kMiB);
  std::string buffer;
  uint64_t done = 0;
  while (done < length) {
    buffer.clear();
    Status step = Read(from, from_offset + done, std::min(length - done, kMiB), [&](auto views) {
      for (const std::string_view view : views) buffer += view;
    });
    if (step && !buffer.empty()) step = Mutate(to, {.offset = to_offset + done, .bytes = buffer});
    if (!step && done == 0) return Fail(step.error());
    if (!step || buffer.empty()) break;
    done += buffer.size();
  }
  return done;
}

}  // namespace tierfs

// The operations on a file's bytes. The caller has checked the user's rights.
#pragma once

#include "tiering/ops/names.h"
#include "tiering/ops/writer.h"

namespace tierfs {

struct Opened {
  Handle* handle = nullptr;  // Owned by the caller until Release().
  NodeInfo info;             // From Create() only.
  bool is_save = false;
  bool privileged = false;  // It has a set-id bit, which a write must clear.
  bool cache_is_valid = false;
};

// Whether a file is still open for writing, now that a descriptor of it is closed.
struct CloseQuestion {
  uint32_t closer = 0;  // A thread.
  uint32_t writer = 0;  // The same, or one that has closed a descriptor before.
  uint64_t number = 0;  // The file's st_ino.
  uint64_t size = 0;
};

// Who closes a descriptor.
struct Closer {
  uint64_t owner = 0;  // Stands for its descriptor table.
  uint32_t thread = 0;
  Closing (*ask)(const CloseQuestion&) = [](const CloseQuestion&) { return Closing::kClosed; };
};

class Files {
 public:
  using Sink = std::function<void(std::span<const std::string_view>)>;

  Files(Core& core, Names& names, SideFiles& side_files, WriteThrough& through, Flusher& flusher,
        Kept& kept)
      : core_(core),
        names_(names),
        side_files_(side_files),
        through_(through),
        flusher_(flusher),
        kept_(kept) {}

  // `flags` are those of open(2).
  Result<Opened> Create(NodeId folder, std::string_view name, const NewNode& wanted, int flags);
  Result<Opened> Open(NodeId id, int flags);
  // Null once it has been released.
  Handle* Find(uint64_t id) { return core_.handles.Find(id); }
  // One descriptor was closed. More may be open.
  Status Close(Handle& handle, const Closer& closer = {});
  // The last descriptor and mapping are gone.
  void Release(Handle* released);

  // Calls `sink` once, unless it fails. The views are good only during that call.
  Status Read(Handle& handle, uint64_t offset, size_t length, const Sink& sink);
  Result<uint64_t> Seek(Handle& handle, uint64_t offset, int whence);

  Status Mutate(Handle& handle, const Mutation& mutation, const WriteOrigin& origin = {});
  // The common write: it continues an open save, and cannot fail. So `acknowledge` is called before
  // the bytes are copied, and the writer wakes up meanwhile. False, with nothing done, for any
  // other.
  bool ContinueSave(Handle& handle, const Mutation& write, const WriteOrigin& origin,
                    const std::function<void()>& acknowledge);
  // Takes the size and time of a file on disk anew, since something writes it beneath the mount.
  Status NoteGrowth(Handle& handle);
  Status Truncate(NodeId id, uint64_t size);  // By path.
  Result<uint64_t> Copy(Handle& from, uint64_t from_offset, Handle& to, uint64_t to_offset,
                        uint64_t length);

  Status Sync(Handle& handle, bool data_only = false);
  Status SyncFolder(NodeId id);

 private:
  Opened NewHandle(Node& node, int flags);
  Opened OpenCreatedOnDisk(Model& model, Node& node, int flags);
  Opened OpenCreated(Change& change, Node& node, int flags);
  Status BeginSave(Handle& handle);
  Result<bool> NoteClose(Handle& handle, const Closer& closer);
  Status SyncSave(Handle& handle);
  Status SyncDraftToDisk(ModelLock& lock, Handle& handle);
  template <typename InRam, typename OnDisk>
  auto WithBytes(Handle& handle, InRam in_ram, OnDisk on_disk);

  Core& core_;
  Names& names_;
  SideFiles& side_files_;
  WriteThrough& through_;
  Flusher& flusher_;
  Kept& kept_;
};

}  // namespace tierfs

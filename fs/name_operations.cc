// The FUSE operations on names and folders.
#include "fs/request.h"
#include "tiering/base/attempt.h"

namespace tierfs {
namespace {

// Short, because a conflict can bring a name back without the kernel's knowledge.
constexpr double kAbsenceSeconds = 5;

void ReplyEntry(fuse_req_t request, const Result<NodeInfo>& result) {
  Engine& engine = EngineOf(request);
  Reply(request, result, [&](const NodeInfo& info) {
    const fuse_entry_param entry = ToEntry(engine, info);
    if (fuse_reply_entry(request, &entry) != 0) engine.names().Forget(info.id, 1);
  });
}

void Lookup(fuse_req_t request, fuse_ino_t folder, const char* name) {
  Names& names = EngineOf(request).names();
  const Result<NodeInfo> found = names.Lookup(folder, name, CallerOf(request));
  if (!FailedWith(found, ENOENT) || names.FoldsCase()) return ReplyEntry(request, found);
  const fuse_entry_param absent{.entry_timeout = kAbsenceSeconds};
  fuse_reply_entry(request, &absent);
}

// The change has been made, so a flush that fails is left to `status` and to its retry.
template <typename Outcome>
Outcome Changed(fuse_req_t request, fuse_ino_t folder, Outcome outcome) {
  if (outcome && ServedOf(request).syncs_names)
    std::ignore = EngineOf(request).files().SyncFolder(folder);
  return outcome;
}

void ReadLink(fuse_req_t request, fuse_ino_t node) {
  Reply(request, EngineOf(request).names().ReadLink(node),
        [&](const std::string& target) { fuse_reply_readlink(request, target.c_str()); });
}

void MakeNode(fuse_req_t request, fuse_ino_t folder, const char* name, mode_t mode, dev_t device) {
  const NewNode wanted{mode, CallerOf(request), device};
  ReplyEntry(request,
             Changed(request, folder, EngineOf(request).names().Make(folder, name, wanted)));
}

void MakeFolder(fuse_req_t request, fuse_ino_t folder, const char* name, mode_t mode) {
  MakeNode(request, folder, name, S_IFDIR | mode, 0);
}

void Symlink(fuse_req_t request, const char* target, fuse_ino_t folder, const char* name) {
  const NewNode wanted{S_IFLNK | 0777, CallerOf(request), 0, target};
  ReplyEntry(request,
             Changed(request, folder, EngineOf(request).names().Make(folder, name, wanted)));
}

void Link(fuse_req_t request, fuse_ino_t node, fuse_ino_t folder, const char* name) {
  ReplyEntry(request, Changed(request, folder, EngineOf(request).names().Link(node, folder, name)));
}

void Unlink(fuse_req_t request, fuse_ino_t folder, const char* name) {
  Reply(request, Changed(request, folder, EngineOf(request).names().Unlink(folder, name)));
}

void RemoveFolder(fuse_req_t request, fuse_ino_t folder, const char* name) {
  Reply(request, Changed(request, folder, EngineOf(request).names().RemoveFolder(folder, name)));
}

void Rename(fuse_req_t request, fuse_ino_t from, const char* from_name, fuse_ino_t to,
            const char* to_name, unsigned flags) {
  Reply(request, Changed(request, to,
                         EngineOf(request).names().Rename(from, from_name, to, to_name, flags)));
}

void OpenFolder(fuse_req_t request, fuse_ino_t /*folder*/, fuse_file_info* info) {
  info->fh = CurrentRequest();
  fuse_reply_open(request, info);
}

void ReleaseFolder(fuse_req_t request, fuse_ino_t /*folder*/, fuse_file_info* info) {
  EngineOf(request).listings().Close(info->fh);
  fuse_reply_err(request, 0);
}

template <bool kWithAttributes>
void ReadFolder(fuse_req_t request, fuse_ino_t folder, size_t size, off_t offset,
                fuse_file_info* info) {
  Names& names = EngineOf(request).names();
  const auto read = EngineOf(request).listings().Read(info->fh, folder, offset == 0);
  if (!read) return Reply(request, read.error());
  const std::span<const DirEntry> listing = *read;

  std::string buffer(size, '\0');
  size_t used = 0;
  std::vector<NodeId> referred;
  for (; offset >= 0 && offset < std::ssize(listing); ++offset) {
    const DirEntry& listed = listing[offset];
    fuse_entry_param entry{};
    entry.attr.st_ino = listed.inode;
    entry.attr.st_mode = listed.type;
    const auto add = [&](size_t room) {
      char* at = buffer.data() + used;
      return kWithAttributes ? fuse_add_direntry_plus(request, at, room, listed.name.c_str(),
                                                      &entry, offset + 1)
                             : fuse_add_direntry(request, at, room, listed.name.c_str(),
                                                 &entry.attr, offset + 1);
    };
    if (add(0) > size - used) break;
    if (kWithAttributes && listed.name != "." && listed.name != "..") {
      const Result<NodeInfo> found = names.Lookup(folder, listed.name);
      if (FailedWith(found, ENOENT)) continue;
      if (found) {
        entry = ToEntry(EngineOf(request), *found);
        referred.push_back(found->id);
      }
    }
    used += add(size - used);
  }
  if (fuse_reply_buf(request, buffer.data(), used) == 0) return;
  for (const NodeId node : referred) names.Forget(node, 1);
}

void SyncFolder(fuse_req_t request, fuse_ino_t folder, int /*data_only*/,
                fuse_file_info* /*info*/) {
  Reply(request, EngineOf(request).files().SyncFolder(folder));
}

}  // namespace

bool ServeForget(Served& served, fuse_in_header& request) {
  Names& names = served.engine.names();
  static_assert(std::is_same_v<decltype(fuse_forget_one::nlookup), uint64_t>);
  if (request.opcode == FUSE_FORGET) {
    names.ForgetOnce(request.nodeid, reinterpret_cast<fuse_forget_in*>(&request + 1)->nlookup);
  } else if (request.opcode == FUSE_BATCH_FORGET) {
    auto* batch = reinterpret_cast<fuse_batch_forget_in*>(&request + 1);
    for (auto& node : std::span(reinterpret_cast<fuse_forget_one*>(batch + 1), batch->count))
      names.ForgetOnce(node.nodeid, node.nlookup);
  }
  return request.opcode == FUSE_FORGET || request.opcode == FUSE_BATCH_FORGET;
}

void AddNameOperations(fuse_lowlevel_ops& operations) {
  operations.lookup = Lookup;
  operations.readlink = ReadLink;
  operations.mknod = MakeNode;
  operations.mkdir = MakeFolder;
  operations.symlink = Symlink;
  operations.link = Link;
  operations.unlink = Unlink;
  operations.rmdir = RemoveFolder;
  operations.rename = Rename;
  operations.opendir = OpenFolder;
  operations.releasedir = ReleaseFolder;
  operations.readdir = ReadFolder<false>;
  operations.readdirplus = ReadFolder<true>;
  operations.fsyncdir = SyncFolder;
}

}  // namespace tierfs

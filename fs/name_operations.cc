// The FUSE operations on names and folders.
#include "fs/request.h"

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

void Forget(fuse_req_t request, fuse_ino_t node, uint64_t references) {
  EngineOf(request).names().Forget(node, references);
  fuse_reply_none(request);
}

void ForgetMany(fuse_req_t request, size_t count, fuse_forget_data* nodes) {
  for (const fuse_forget_data& node : std::span(nodes, count))
    EngineOf(request).names().Forget(node.ino, node.nlookup);
  fuse_reply_none(request);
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

// An open folder holds the listing from its last read at offset 0, so offsets stay valid while the
// folder changes. The kernel reads one open folder from one thread at a time.
using Listing = std::vector<DirEntry>;

void OpenFolder(fuse_req_t request, fuse_ino_t /*folder*/, fuse_file_info* info) {
  auto listing = std::make_unique<Listing>();
  info->fh = reinterpret_cast<uint64_t>(listing.get());
  if (fuse_reply_open(request, info) == 0) std::ignore = listing.release();
}

void ReleaseFolder(fuse_req_t request, fuse_ino_t /*folder*/, fuse_file_info* info) {
  delete reinterpret_cast<Listing*>(info->fh);
  fuse_reply_err(request, 0);
}

template <bool kWithAttributes>
void ReadFolder(fuse_req_t request, fuse_ino_t folder, size_t size, off_t offset,
                fuse_file_info* info) {
  Names& names = EngineOf(request).names();
  Listing& listing = *reinterpret_cast<Listing*>(info->fh);
  if (offset == 0 || listing.empty()) {
    Result<Listing> fresh = names.List(folder);
    if (!fresh) return Reply(request, fresh.error());
    listing = std::move(*fresh);
  }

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

void AddNameOperations(fuse_lowlevel_ops& operations) {
  operations.lookup = Lookup;
  operations.forget = Forget;
  operations.forget_multi = ForgetMany;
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

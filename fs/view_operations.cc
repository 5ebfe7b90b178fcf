// The FUSE operations on views. They come first, since the tree knows nothing of a view's files.
#include <fcntl.h>

#include "fs/request.h"

namespace tierfs {
namespace {

fuse_lowlevel_ops on_the_tree;

Views& ViewsOf(fuse_req_t request) { return EngineOf(request).views(); }

fuse_entry_param EntryInView(const Stat& stat, double seconds = kCacheSeconds) {
  return {.ino = stat.st_ino, .attr = stat, .attr_timeout = seconds, .entry_timeout = seconds};
}

// The name of a view is asked for each time, so that it goes when the view does.
void LookupAnywhere(fuse_req_t request, fuse_ino_t folder, const char* name) {
  const bool is_inside = Views::Has(folder);
  const std::optional<uint64_t> view = Views::ViewNamed(name);
  if (!is_inside && !view) return on_the_tree.lookup(request, folder, name);
  Result<Stat> found =
      is_inside ? ViewsOf(request).Lookup(folder, name) : ViewsOf(request).Top(*view);
  if (!is_inside && !found) return on_the_tree.lookup(request, folder, name);
  Reply(request, found, [&](const Stat& stat) {
    const fuse_entry_param entry = EntryInView(stat, is_inside ? kCacheSeconds : 0);
    fuse_reply_entry(request, &entry);
  });
}

void GetAttrInView(fuse_req_t request, fuse_ino_t node, fuse_file_info* /*info*/) {
  Reply(request, ViewsOf(request).GetStat(node),
        [&](const Stat& stat) { fuse_reply_attr(request, &stat, kCacheSeconds); });
}

void ReadLinkInView(fuse_req_t request, fuse_ino_t node) {
  Reply(request, ViewsOf(request).ReadLink(node),
        [&](const std::string& target) { fuse_reply_readlink(request, target.c_str()); });
}

void OpenInView(fuse_req_t request, fuse_ino_t /*node*/, fuse_file_info* info) {
  if ((info->flags & O_ACCMODE) != O_RDONLY || (info->flags & O_TRUNC) != 0)
    return Reply(request, Error{EROFS});
  info->keep_cache = 1;
  fuse_reply_open(request, info);
}

void ReadInView(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                fuse_file_info* /*info*/) {
  Reply(request, ViewsOf(request).Read(node, offset, size),
        [&](const std::string& bytes) { fuse_reply_buf(request, bytes.data(), bytes.size()); });
}

void SeekInView(fuse_req_t request, fuse_ino_t node, off_t offset, int whence,
                fuse_file_info* /*info*/) {
  Reply(request, ViewsOf(request).GetStat(node), [&](const Stat& stat) {
    if (offset < 0 || offset >= stat.st_size) return Reply(request, Error{ENXIO});
    fuse_reply_lseek(request, whence == SEEK_DATA ? offset : stat.st_size);
  });
}

template <bool kWithAttributes>
void ReadFolderInView(fuse_req_t request, fuse_ino_t folder, size_t size, off_t offset,
                      fuse_file_info* /*info*/) {
  std::string buffer(size, '\0');
  size_t used = 0;
  const auto add = [&](const std::string& name, const Stat& stat) {
    const fuse_entry_param entry = EntryInView(stat);
    char* at = buffer.data() + used;
    const size_t room = size - used;
    const size_t length =
        kWithAttributes
            ? fuse_add_direntry_plus(request, at, room, name.c_str(), &entry, offset + 1)
            : fuse_add_direntry(request, at, room, name.c_str(), &stat, offset + 1);
    if (length > room) return false;
    used += length;
    ++offset;
    return true;
  };
  const Result<Stat> own = ViewsOf(request).GetStat(folder);
  if (!own) return Reply(request, own.error());
  while (offset < 2 && add(offset == 0 ? "." : "..", *own)) continue;
  const Status listed = offset >= 2 ? ViewsOf(request).List(folder, offset - 2, add) : Status();
  if (!listed) return Reply(request, listed);
  fuse_reply_buf(request, buffer.data(), used);
}

void ListXattrInView(fuse_req_t request, fuse_ino_t /*node*/, size_t size) {
  size == 0 ? fuse_reply_xattr(request, 0) : fuse_reply_buf(request, nullptr, 0);
}

// No size or offset is as large as the id of a view's file.
bool IsInView(fuse_ino_t node) { return Views::Has(node); }
bool IsInView(const auto& /*other*/) { return false; }

// `kInView` is a handler, or the errno to reply with.
template <auto kOperation, auto kInView, typename... Arguments>
void Route(fuse_req_t request, Arguments... arguments) {
  if (!(IsInView(arguments) || ...)) return (on_the_tree.*kOperation)(request, arguments...);
  if constexpr (std::is_integral_v<decltype(kInView)>) {
    fuse_reply_err(request, kInView);
  } else {
    kInView(request, arguments...);
  }
}

template <auto kInView, auto... kOperations>
void Divert(fuse_lowlevel_ops& operations) {
  ((operations.*kOperations = Route<kOperations, kInView>), ...);
}

}  // namespace

void AddViewOperations(fuse_lowlevel_ops& operations) {
  using Ops = fuse_lowlevel_ops;
  on_the_tree = operations;
  operations.lookup = LookupAnywhere;
  Divert<GetAttrInView, &Ops::getattr>(operations);
  Divert<ReadLinkInView, &Ops::readlink>(operations);
  Divert<OpenInView, &Ops::open>(operations);
  Divert<ReadInView, &Ops::read>(operations);
  Divert<SeekInView, &Ops::lseek>(operations);
  Divert<ReadFolderInView<false>, &Ops::readdir>(operations);
  Divert<ReadFolderInView<true>, &Ops::readdirplus>(operations);
  Divert<ListXattrInView, &Ops::listxattr>(operations);
  Divert<ENODATA, &Ops::getxattr>(operations);
  Divert<0, &Ops::flush, &Ops::release, &Ops::fsync, &Ops::fsyncdir>(operations);
  // On this, programs and the kernel make a plain copy.
  Divert<EXDEV, &Ops::link, &Ops::copy_file_range>(operations);
  Divert<EROFS, &Ops::setattr, &Ops::setxattr, &Ops::removexattr, &Ops::mknod, &Ops::mkdir,
         &Ops::symlink, &Ops::unlink, &Ops::rmdir, &Ops::rename, &Ops::create, &Ops::write,
         &Ops::fallocate>(operations);
}

}  // namespace tierfs

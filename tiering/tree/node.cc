#include "tiering/tree/node.h"

#include "tiering/base/text.h"

namespace tierfs {
namespace {

// Python and the C library size their write buffers by it, and each write is a round trip.
constexpr blksize_t kPreferredIoSize = 128 * kKiB;

std::string_view StrandedAt(const Node& node) {
  return node.extras ? std::string_view(node.extras->stranded_at) : "";
}

std::string PathThrough(const Entry& last, bool on_disk) {
  std::vector<const Entry*> chain = {&last};
  std::string path;
  for (const Node* folder = last.folder; on_disk ? !folder->places.empty() : !folder->names.empty();
       folder = chain.back()->folder) {
    if (on_disk) path = StrandedAt(*folder);
    if (!path.empty()) break;
    chain.push_back(on_disk ? &folder->places.front() : &folder->names.front());
  }
  for (; !chain.empty(); chain.pop_back()) {
    if (!path.empty()) path += '/';
    path += *chain.back()->name;
  }
  return path;
}

}  // namespace

Attributes Attributes::Of(const Stat& stat) {
  return {.mode = stat.st_mode,
          .uid = stat.st_uid,
          .gid = stat.st_gid,
          .nlink = static_cast<uint32_t>(stat.st_nlink),
          .rdev = stat.st_rdev,
          .size = static_cast<uint64_t>(stat.st_size),
          .atime = ToFileTime(stat.st_atim),
          .mtime = ToFileTime(stat.st_mtim),
          .ctime = ToFileTime(stat.st_ctim)};
}

Closing Draft::closing() const {
  if (writers.empty()) return Closing::kOpen;
  const Closing least = std::ranges::min(writers, {}, &Handle::closing)->closing;
  // A program that sizes a file, maps it and closes it has not begun to write.
  return Mappable() && holes.ever() ? std::min(least, Closing::kPerhaps) : least;
}

bool Node::NamesPending() const {
  for (const Entry& entry : names) {
    if (entry.Pending()) return true;
  }
  for (const Entry& entry : places) {
    if (entry.Pending()) return true;
  }
  return false;
}

bool Node::Pending() const {
  if (NamesPending()) return true;
  const bool reachable = HasName() || (unseen_links > 0 && !links_searched);
  return reachable && (dirt.Any() || version_dirty || fallback || draft() != nullptr);
}

Extras& Node::EnsureExtras() {
  if (!extras) extras = std::make_unique<Extras>();
  return *extras;
}

Stat Node::ToStat() const {
  const uint64_t stored = draft() != nullptr ? std::max(draft()->stored, draft()->allocated)
                          : version          ? version->StoredBytes()
                                             : disk_blocks * 512;
  Stat stat{};
  stat.st_ino = number;
  stat.st_mode = attr.mode;
  stat.st_nlink = attr.nlink;
  stat.st_uid = attr.uid;
  stat.st_gid = attr.gid;
  stat.st_rdev = attr.rdev;
  stat.st_size = static_cast<off_t>(attr.size);
  stat.st_blksize = kPreferredIoSize;
  stat.st_blocks = static_cast<blkcnt_t>((stored + 511) / 512);
  stat.st_atim = ToTimespec(attr.atime);
  stat.st_mtim = ToTimespec(attr.mtime);
  stat.st_ctim = ToTimespec(attr.ctime);
  return stat;
}

std::string PathNow(const Entry& entry) { return PathThrough(entry, false); }
std::string PathOnDisk(const Entry& entry) { return PathThrough(entry, true); }

std::string PathNow(const Node& node) {
  return node.names.empty() ? "" : PathNow(node.names.front());
}

std::string PathOnDisk(const Node& node) {
  if (node.places.empty()) return "";
  return StrandedAt(node).empty() ? PathOnDisk(node.places.front()) : node.extras->stranded_at;
}

}  // namespace tierfs

#include "tiering/tree/node.h"

#include "tiering/base/text.h"

namespace tierfs {
namespace {

// Python and the C library size their write buffers by it, and each write is a round trip.
constexpr blksize_t kPreferredIoSize = 128 * kKiB;

std::string_view StrandedAt(const Node& node) {
  return node.extras ? std::string_view(node.extras->stranded_at) : "";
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

std::shared_ptr<Version> Node::SealedVersion() const {
  if (earlier && earlier->has_own_bytes) return earlier->version;
  return version_dirty ? version : nullptr;
}

bool Node::Unsealed() const {
  for (const Layer layer : {Layer::kNow, Layer::kSealed}) {
    for (const Entry& entry : In(layer)) {
      if (entry.IsAhead(Layer::kNow)) return true;
    }
  }
  return earlier != nullptr;
}

Earlier* Node::Preserve() {
  if (!earlier && (IsIn(Layer::kSealed) || unseen_links > 0))
    earlier = std::make_unique<Earlier>(
        Earlier{attr, dirt, extras ? extras->xattrs : std::nullopt, save});
  return earlier.get();
}

bool Node::NamesPending() const {
  for (const Layer layer : {Layer::kNow, Layer::kSealed, Layer::kOnDisk}) {
    for (const Entry& entry : In(layer)) {
      if (entry.Pending()) return true;
    }
  }
  return false;
}

bool Node::AwaitsFlush() const {
  if (passed_over) return false;
  for (const Layer layer : {Layer::kSealed, Layer::kOnDisk}) {
    for (const Entry& entry : In(layer)) {
      if (entry.IsAhead(Layer::kSealed)) return true;
    }
  }
  const bool has_dirt = (earlier ? earlier->dirt : dirt).Any() || (IsFolder() && dirt.times);
  return IsIn(Layer::kSealed) && (has_dirt || SealedVersion() || IsDropped());
}

bool Node::Pending() const {
  if (NamesPending()) return true;
  const bool reachable = HasName() || (unseen_links > 0 && !links_searched);
  return reachable && (dirt.Any() || version_dirty || fallback || earlier || draft() != nullptr);
}

Extras& Node::EnsureExtras() {
  if (!extras) extras = std::make_unique<Extras>();
  return *extras;
}

Stat Node::ToStat() const {
  const uint64_t stored = draft() != nullptr ? std::max(draft()->stored, draft()->allocated)
                          : version          ? version->StoredBytes()
                                             : uint64_t{disk_blocks} * 512;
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

std::string PathIn(Layer layer, const Entry& entry) {
  std::vector<const Entry*> chain = {&entry};
  std::string path;
  for (const Node* folder = entry.folder; !folder->In(layer).empty();
       folder = chain.back()->folder) {
    if (layer == Layer::kOnDisk) path = StrandedAt(*folder);
    if (!path.empty()) break;
    chain.push_back(folder->In(layer).first);
  }
  for (; !chain.empty(); chain.pop_back()) {
    if (!path.empty()) path += '/';
    path += *chain.back()->name;
  }
  return path;
}

std::string PathIn(Layer layer, const Node& node) {
  if (node.In(layer).empty()) return "";
  const bool is_stranded = layer == Layer::kOnDisk && !StrandedAt(node).empty();
  return is_stranded ? node.extras->stranded_at : PathIn(layer, *node.In(layer).first);
}

Entry* AnyEntry(const Node& node) {
  for (const Layer layer : {Layer::kNow, Layer::kSealed, Layer::kOnDisk}) {
    if (!node.In(layer).empty()) return node.In(layer).first;
  }
  return nullptr;
}

std::string AnyPath(const Node& node) {
  if (node.HasName()) return PathNow(node);
  return node.seals.empty() ? PathOnDisk(node) : PathSealed(node);
}

}  // namespace tierfs

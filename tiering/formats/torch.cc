// torch.save closes the archive when it raises, so a failed save is a valid zip that lacks
// data.pkl, or lacks some of the storages that data.pkl refers to.
#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "tiering/formats/checks.h"
#include "tiering/formats/pickle_reader.h"
#include "tiering/formats/torch_archive.h"
#include "tiering/formats/torch_storages.h"

namespace tierfs::formats {
namespace {

std::vector<uint64_t> SortedStorageMembers(const ZipDirectory& zip, const std::string& folder) {
  std::vector<uint64_t> keys;
  for (const ZipMember& member : zip.members()) {
    if (!member.name.starts_with(folder)) continue;
    if (const auto key = ParseStorageKey(member.name.substr(folder.size()))) keys.push_back(*key);
  }
  std::sort(keys.begin(), keys.end());
  return keys;
}

Finding CheckStorages(const ByteSource& pickle, const std::vector<uint64_t>& present) {
  PickleReader reader(pickle);
  StorageFinder finder;
  PickleOp op;
  while (reader.Next(op)) {
    if (op.kind == PickleKind::kStop) {
      return finder.found_all() ? Complete(Format::kTorch) : Undecided(Format::kTorch);
    }
    const std::optional<Storage> storage = finder.Feed(op);
    if (storage && !std::binary_search(present.begin(), present.end(), storage->key)) {
      return Fragment(Format::kTorch, "PyTorch archive lacks some of its tensors");
    }
  }
  if (!reader.cursor().ran_out()) return Undecided(Format::kTorch);
  return Fragment(Format::kTorch, "PyTorch archive's data.pkl is cut short");
}

// Whether the archive holds only what PyTorch's writer adds by itself.
bool HasOnlyBookkeeping(const ZipDirectory& zip, std::string_view root) {
  return std::all_of(zip.members().begin(), zip.members().end(), [root](const ZipMember& member) {
    if (!member.name.starts_with(root)) return false;
    const std::string_view name = member.name.substr(root.size());
    return name == "version" || name == "byteorder" || name == ".data/version" ||
           name == ".data/serialization_id";
  });
}

// As in PyTorch's reader, the first member names the folder that holds them all.
std::string RootOf(const ZipDirectory& zip) {
  const std::string_view first = zip.members().empty() ? "" : zip.members().front().name;
  return std::string(first.substr(0, first.find('/') + 1));
}

}  // namespace

TorchArchive::TorchArchive(const ByteSource& bytes) {
  const std::optional<ZipEnd> end = FindLastArchive(bytes, Format::kTorch);
  if (!end || zip.Load(bytes, *end).verdict != Verdict::kComplete) return;
  root = RootOf(zip);
  const ZipMember* member = zip.Find(root + "data.pkl");
  if (const auto found = member != nullptr ? zip.Open(bytes, *member) : std::nullopt)
    pickle.emplace(*found);
}

std::optional<Finding> CheckTorch(const ByteSource& bytes, const ZipDirectory& zip,
                                  Format promised) {
  const std::string root = RootOf(zip);
  if (root.empty()) return std::nullopt;
  const auto has = [&](const char* name) { return zip.Find(root + name) != nullptr; };
  if (!has("version") && !has(".data/version")) return std::nullopt;

  if (const ZipMember* member = zip.Find(root + "data.pkl")) {
    const std::optional<Slice> pickle = zip.Open(bytes, *member);
    if (!pickle) return Undecided(Format::kTorch);
    return CheckStorages(*pickle, SortedStorageMembers(zip, root + "data/"));
  }
  // torch.package and torch.export use the same writer, and rightly have no data.pkl.
  const bool is_torch = promised == Format::kTorch || has(".data/serialization_id");
  if (!is_torch || !HasOnlyBookkeeping(zip, root)) return std::nullopt;
  return Fragment(Format::kTorch, "PyTorch archive has no data.pkl");
}

// Five pickles, of which the fourth is the saved object, and then each storage after its length.
Finding CheckPreZipTorch(PickleReader& reader) {
  constexpr size_t kMaxStorages = size_t{1} << 18;
  constexpr uint64_t kCountSize = 8;
  std::map<uint64_t, uint64_t> sizes;
  StorageFinder finder;
  PickleOp op;
  int stops = 0;
  while (stops < 5 && reader.Next(op)) {
    if (op.kind == PickleKind::kStop) ++stops;
    if (stops != 3 || sizes.size() == kMaxStorages) continue;
    if (const auto storage = finder.Feed(op)) sizes.emplace(storage->key, storage->least_size);
  }
  uint64_t least_size = 0;
  for (const auto& [key, size] : sizes) least_size += kCountSize + size;
  if (stops == 5) reader.cursor().Skip(least_size);
  if (!reader.cursor().ran_out()) return Undecided(Format::kTorch);
  return Fragment(Format::kTorch, "PyTorch file ends before its last tensor does");
}

}  // namespace tierfs::formats

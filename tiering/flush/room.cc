#include "tiering/flush/room.h"

#include <charconv>
#include <set>

#include "tiering/policy/rhythm.h"
#include "tiering/tree/vetting.h"

namespace tierfs {
namespace {

enum Rank { kUnrelated, kGivenUp, kLastCheckpoint, kInUse };

uint64_t NumberIn(std::string_view name) {
  if (const std::optional<Step> step = StepOf(name)) return step->number;
  uint64_t number = 0;
  const size_t digit = std::min(name.find_first_of("0123456789"), name.size());
  std::from_chars(name.data() + digit, name.data() + name.size(), number);
  return number;
}

// What one folder has on disk, and what is to arrive in it.
class Successors {
 public:
  explicit Successors(const Node& folder) {
    for (const auto& [name, entry] : folder.folder->entries) {
      Series& series = series_[SeriesOf(name)];
      if (entry.on_disk != nullptr) series.highest = std::max(series.highest, NumberIn(name));
      for (const Node* next : {entry.now, entry.sealed}) {
        if (next == nullptr || next == entry.on_disk) continue;
        series.arrived = std::max(series.arrived.value_or(0), next->attr.ctime);
        kinds_.insert(KindOf(*next, name));
      }
    }
  }

  Rank RankOf(const Entry& removed) const {
    const Node& old = *removed.on_disk;
    const Series& series = series_.at(SeriesOf(*removed.name));
    if (!series.arrived) return kinds_.contains(KindOf(old, *removed.name)) ? kGivenUp : kUnrelated;
    if (removed.now == nullptr && NumberIn(*removed.name) < series.highest) return kUnrelated;
    return old.gone_first && old.attr.ctime < *series.arrived ? kGivenUp : kLastCheckpoint;
  }

 private:
  struct Series {
    uint64_t highest = 0;  // Number on disk.
    std::optional<FileTime> arrived;
  };

  static std::string_view KindOf(const Node& node, std::string_view name) {
    return node.IsFolder() ? "/" : EndingOf(name);
  }

  std::map<std::string, Series> series_;
  std::set<std::string_view> kinds_;
};

Rank RankOfRewritten(const Node& file) {
  const bool has_successor =
      file.draft() != nullptr || (file.version_dirty && HoldReason(file) == nullptr);
  if (!has_successor || file.attr.nlink > 1 || file.NamesPending()) return kInUse;
  return file.gone_first ? kGivenUp : kLastCheckpoint;
}

// A folder that has lost its files must not pass for a checkpoint.
void AddEmptiedFolders(Cut& cut) {
  std::unordered_map<const Node*, size_t> emptied;
  for (size_t next = 0; next < cut.entries.size(); ++next) {
    const Node& folder = *cut.entries[next].entry->folder;
    if (folder.HasName() || !folder.seals.empty()) continue;
    if (++emptied[&folder] == folder.folder->entries.size())
      cut.entries.push_back({&folder.places.front(), nullptr});
  }
}

}  // namespace

Cut ChooseRoom(const std::vector<Node*>& tracked, const Shortage& shortage) {
  std::unordered_map<const Node*, Successors> successors;
  const auto rank_of_removed = [&](const Entry* top) {
    while (!top->folder->HasName()) top = &top->folder->places.front();
    return successors.try_emplace(top->folder, *top->folder).first->second.RankOf(*top);
  };
  // A checkpoint's folder may stay while its files are removed.
  std::set<std::string> arriving;
  for (const Node* node : tracked) {
    if (node->HasName() && !node->OnDisk() && Parent(*node)->folder->is_step)
      arriving.insert(SeriesOf(PathNow(*node)));
  }
  const auto rank_of = [&](const Entry& place) {
    if (!place.folder->HasName() || !place.folder->folder->is_step ||
        !arriving.contains(SeriesOf(PathOnDisk(place))))
      return rank_of_removed(&place);
    return place.on_disk->gone_first ? kGivenUp : kLastCheckpoint;
  };
  std::array<Cut, kInUse> cuts;
  uint64_t given_up = 0;
  for (const Node* node : tracked) {
    if (node->IsFolder() || !node->OnDisk() || node->unseen_links > 0 ||
        IsElsewhere(node->disk.inode))
      continue;
    Rank rank = node->HasName() ? RankOfRewritten(*node) : kUnrelated;
    for (const Entry& place : node->places) {
      if (!node->HasName()) rank = std::max(rank, rank_of(place));
    }
    if (rank == kInUse || (rank != kUnrelated && !shortage.is_own(*node))) continue;
    if (rank == kGivenUp) given_up += uint64_t{node->disk_blocks} * 512;
    for (Entry& place : node->places) cuts.at(rank).entries.push_back({&place, nullptr});
  }
  if (!shortage.force) cuts[kLastCheckpoint] = {};
  if (!shortage.force && given_up < shortage.missing.value_or(UINT64_MAX)) cuts[kGivenUp] = {};
  auto* const first = std::ranges::find_if_not(cuts, &Cut::empty);
  Cut cut = first != cuts.end() ? std::move(*first) : Cut();
  cut.makes_room = true;
  AddEmptiedFolders(cut);
  return cut;
}

}  // namespace tierfs

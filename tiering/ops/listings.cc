#include "tiering/ops/listings.h"

namespace tierfs {
namespace {

// A run of entries. If some are missing, the request that listed them is unanswered, and lists
// anew.
struct ListingSlip {
  static constexpr SlipKind kKind = SlipKind::kListing;

  uint64_t id = 0;
  uint64_t first = 0;
  std::string entries;

  static auto Fields(auto& self) { return std::tie(self.id, self.first, self.entries); }
};

std::vector<Slip> PostEntries(Board& board, uint64_t id, std::span<const DirEntry> entries) {
  constexpr size_t kFull = Board::kLargestSlip - 2048;  // Any further entry fits.
  std::vector<Slip> slips;
  for (ListingSlip run{id}; board.is_live() && !entries.empty();) {
    size_t count = 0;
    for (; count < entries.size() && run.entries.size() < kFull; ++count)
      Encoder(run.entries).Put(entries[count]);
    board.Post(slips.emplace_back(), run);
    entries = entries.subspan(count);
    run.first += count;
    run.entries.clear();
  }
  return slips;
}

}  // namespace

void Listings::Inherit() {
  std::vector<Inherited<ListingSlip>> runs = core_.board.Take<ListingSlip>();
  std::ranges::sort(runs, {}, [](const auto& run) { return run.value.first; });
  for (auto& [run, slip] : runs) {
    Listing& listing = by_id_[run.id];
    for (Decoder decoder(run.entries); !decoder.done();)
      listing.entries.push_back(decoder.Take<DirEntry>());
    listing.slips.push_back(std::move(slip));
  }
}

Result<std::span<const DirEntry>> Listings::Read(uint64_t id, NodeId folder, bool from_start) {
  Lock lock(mutex_);
  Listing& listing = by_id_[id];
  lock.unlock();
  if (from_start || listing.entries.empty()) {
    TRY_VALUE(fresh, names_.List(folder));
    listing = {std::move(fresh)};
    listing.slips = PostEntries(core_.board, id, listing.entries);
  }
  return listing.entries;
}

void Listings::Close(uint64_t id) {
  Lock lock(mutex_);
  const auto closed = by_id_.extract(id);
  lock.unlock();
}

}  // namespace tierfs

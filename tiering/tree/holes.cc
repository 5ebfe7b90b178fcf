#include "tiering/tree/holes.h"

#include <unistd.h>

#include <algorithm>

namespace tierfs {
namespace {

constexpr uint64_t kBlock = 512;
// Only a file that is meant to be sparse has more.
constexpr size_t kMostHoles = 4096;

}  // namespace

Holes::Holes(const Version& edited) {
  if (edited.spill || (!edited.unwritten && !edited.broken)) return;
  const RamBytes& bytes = edited.ram;
  for (uint64_t at = 0; (at = bytes.Seek(at, SEEK_HOLE).value_or(bytes.size())) < bytes.size();) {
    const uint64_t end = bytes.Seek(at, SEEK_DATA).value_or(bytes.size());
    holes_[std::exchange(at, end)] = {end, edited.broken};
  }
  inherited_ = shared_ = !holes_.empty();
}

void Holes::Note(const Mutation& change, uint64_t size, const void* writer, bool continues) {
  const bool is_write = change.kind == Mutation::Kind::kWrite;
  const uint64_t size_after = change.SizeAfter(size);
  sized_ = sized_ || (!is_write && size_after > size);
  if (gave_up_) return;
  if (holes_.empty()) furthest_ = size;

  const uint64_t grown_to = is_write ? change.offset : size_after;
  ever_ = ever_ || grown_to > size;
  if (grown_to > size) holes_[size] = {grown_to, is_write && continues};
  if (size_after < size) Fill(size_after, size);
  if (is_write || change.ZeroesRange()) Fill(change.offset, change.End());
  gave_up_ = holes_.size() > kMostHoles;
  if (gave_up_) holes_.clear();
  // A writer that stops short neither passes the size that it set, nor comes back to set it again.
  if (change.kind != Mutation::Kind::kAllocate)
    sized_first_ = is_write && sized_ && size_after == size;
  if (!is_write) return;

  if (writer_ == nullptr) writer_ = writer;
  shared_ = shared_ || writer != writer_;
  if (!continues && change.offset != furthest_) {
    const bool skips = change.offset > furthest_ && change.offset % kBlock == 0;
    (skips ? skips_blocks_ : jumps_) = true;
  }
  furthest_ = std::max(furthest_, change.End());
}

void Holes::Fill(uint64_t begin, uint64_t end) {
  auto next = holes_.lower_bound(begin);
  if (next != holes_.begin() && std::prev(next)->second.end > begin) --next;
  while (begin < end && next != holes_.end() && next->first < end) {
    const auto [start, hole] = *next;
    next = holes_.erase(next);
    if (start < begin) holes_[start] = {begin, hole.torn};
    if (hole.end > end) holes_[end] = hole;
  }
}

bool Holes::Torn() const {
  return std::ranges::any_of(holes_, [](const auto& hole) { return hole.second.torn; });
}

bool Holes::Unwritten() const {
  return !holes_.empty() && (shared_ || (sized_first_ && (jumps_ || !skips_blocks_)));
}

}  // namespace tierfs

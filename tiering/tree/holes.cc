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
  how_.inherited = how_.shared = !holes_.empty();
}

Holes::Holes(const Sketch& sketch) : how_(sketch.how) {
  for (const auto& [begin, hole] : sketch.ranges) holes_[begin] = hole;
}

Holes::Sketch Holes::ToSketch() const {
  constexpr size_t kMostRanges = 16;
  Sketch sketch{.how = how_};
  for (const auto& [begin, hole] : holes_) {
    if (sketch.ranges.size() == kMostRanges) break;
    sketch.ranges.push_back({begin, hole});
  }
  return sketch;
}

void Holes::Note(const Mutation& change, uint64_t size, uint64_t writer, bool continues) {
  const bool is_write = change.kind == Mutation::Kind::kWrite;
  const uint64_t size_after = change.SizeAfter(size);
  how_.sized = how_.sized || (!is_write && size_after > size);
  if (how_.gave_up) return;
  if (holes_.empty()) how_.furthest = size;

  const uint64_t grown_to = is_write ? change.offset : size_after;
  how_.ever = how_.ever || grown_to > size;
  if (grown_to > size) holes_[size] = {grown_to, is_write && continues};
  if (size_after < size) Fill(size_after, size);
  if (is_write || change.ZeroesRange()) Fill(change.offset, change.End());
  how_.gave_up = holes_.size() > kMostHoles;
  if (how_.gave_up) holes_.clear();
  // A writer that stops short neither passes the size that it set, nor comes back to set it again.
  if (change.kind != Mutation::Kind::kAllocate)
    how_.sized_first = is_write && how_.sized && size_after == size;
  if (!is_write) return;

  if (how_.writer == 0) how_.writer = writer;
  how_.shared = how_.shared || writer != how_.writer;
  if (!continues && change.offset != how_.furthest) {
    const bool skips = change.offset > how_.furthest && change.offset % kBlock == 0;
    (skips ? how_.skips_blocks : how_.jumps) = true;
  }
  how_.furthest = std::max(how_.furthest, change.End());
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
  return !holes_.empty() &&
         (how_.shared || (how_.sized_first && (how_.jumps || !how_.skips_blocks)));
}

}  // namespace tierfs

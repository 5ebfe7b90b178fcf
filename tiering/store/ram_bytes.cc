#include "tiering/store/ram_bytes.h"

#include <unistd.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <array>
#include <cstring>

#include "tiering/base/text.h"

namespace tierfs {
namespace {

constexpr uint32_t kChunk = SlotPool::kChunkSize;

std::string_view Zeros(size_t length) {
  // Real pages: a daemon that is killed as it answers a read from untouched ones fails that read.
  static const std::string kZeros(kChunk, '\0');
  return {kZeros.data(), length};
}

// Nothing reads a save soon, and an ordinary store would first fetch each line that it overwrites.
void CopyPastCache(char* to, std::string_view bytes) {
#ifdef __SSE2__
  constexpr size_t kFrom = 4 * kKiB;
  constexpr size_t kLine = 64;
  if (bytes.size() >= kFrom) {
    const size_t head = -reinterpret_cast<uintptr_t>(to) % kLine;
    const size_t end = head + (bytes.size() - head) / kLine * kLine;
    std::memcpy(to, bytes.data(), head);
    for (size_t at = head; at < end; at += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes.data() + at)));
    }
    _mm_sfence();
    to += end;
    bytes.remove_prefix(end);
  }
#endif
  std::ranges::copy(bytes, to);
}

}  // namespace

RamBytes::RamBytes(std::vector<Extent> extents, uint64_t size)
    : extents_(std::move(extents)), size_(size) {
  for (const Extent& extent : extents_) {
    stored_ += extent.length;
    extent.slot.set_used(std::max(extent.slot.used(), extent.length));
  }
}

size_t RamBytes::FirstFrom(uint64_t index) const {
  return std::partition_point(extents_.begin(), extents_.end(),
                              [&](const Extent& extent) { return extent.index < index; }) -
         extents_.begin();
}

std::span<const Extent> RamBytes::ExtentsIn(uint64_t begin, uint64_t end) const {
  if (begin >= end) return {};
  const size_t first = FirstFrom(begin / kChunk);
  return std::span(extents_).subspan(first, FirstFrom((end - 1) / kChunk + 1) - first);
}

std::optional<Slot> RamBytes::PrepareAppend(SlotPool& pool, uint64_t offset,
                                            uint64_t length) const {
  if (extents_.empty()) return std::nullopt;
  const Extent& last = extents_.back();
  if (last.offset() + last.length != offset || last.slot.used() != last.length) return std::nullopt;
  const uint32_t room = last.slot.capacity() - last.length;
  if (length <= room) return Slot();
  if (last.slot.capacity() < kChunk || length - room > kChunk) return std::nullopt;
  Slot further = pool.Allocate(kChunk);
  return further ? std::optional(std::move(further)) : std::nullopt;
}

void RamBytes::Append(std::string_view bytes, Slot further) {
  size_ = std::max(size_, extents_.back().offset() + extents_.back().length + bytes.size());
  stored_ += bytes.size();
  const auto fill_last = [&] {
    Extent& last = extents_.back();
    const std::string_view part = bytes.substr(0, last.slot.capacity() - last.length);
    CopyPastCache(last.slot.data() + last.length, part);
    last.slot.set_used(last.length += part.size());
    bytes.remove_prefix(part.size());
  };
  fill_last();
  if (!further) return;
  extents_.push_back({std::move(further), extents_.back().index + 1, 0});
  fill_last();
}

bool RamBytes::Write(SlotPool& pool, uint64_t offset, std::string_view bytes, Retired& retired) {
  while (!bytes.empty()) {
    const auto at = static_cast<uint32_t>(offset % kChunk);
    const std::string_view part = bytes.substr(0, kChunk - at);
    if (!WriteWithin(pool, offset / kChunk, at, part, retired)) return false;
    bytes.remove_prefix(part.size());
    offset += part.size();
    size_ = std::max(size_, offset);
  }
  return true;
}

bool RamBytes::WriteWithin(SlotPool& pool, uint64_t index, uint32_t at, std::string_view bytes,
                           Retired& retired) {
  const auto end = static_cast<uint32_t>(at + bytes.size());
  const size_t place = FirstFrom(index);
  if (place == extents_.size() || extents_[place].index != index) {
    // A file that has filled the MiB before is large: skip the growing through small slots.
    const bool large =
        place > 0 && extents_[place - 1].index + 1 == index && extents_[place - 1].length == kChunk;
    Slot slot = pool.Allocate(large ? kChunk : end);
    if (!slot) return false;
    extents_.insert(extents_.begin() + static_cast<ptrdiff_t>(place), {std::move(slot), index, 0});
  }

  Extent& extent = extents_[place];
  const uint32_t length = std::max(extent.length, end);
  const bool appends = at >= extent.length && extent.slot.used() == extent.length;
  if (end > extent.slot.capacity() || (!appends && extent.slot.IsShared())) {
    Slot copy = pool.Allocate(length);
    if (!copy) return false;
    std::memcpy(copy.data(), extent.slot.data(), extent.length);
    retired.push_back(std::exchange(extent.slot, std::move(copy)));
  }
  if (at > extent.length) std::memset(extent.slot.data() + extent.length, 0, at - extent.length);
  std::memcpy(extent.slot.data() + at, bytes.data(), bytes.size());
  stored_ += length - extent.length;
  extent.length = length;
  extent.slot.set_used(length);
  return true;
}

bool RamBytes::Zero(SlotPool& pool, uint64_t offset, uint64_t length, Retired& retired) {
  const uint64_t end = offset + length;
  const size_t first = FirstFrom(offset / kChunk);
  bool done = true;
  for (size_t i = first; done && i < extents_.size() && extents_[i].offset() < end; ++i) {
    Extent& extent = extents_[i];
    const auto from = static_cast<uint32_t>(std::max(offset, extent.offset()) - extent.offset());
    const uint64_t to = end - extent.offset();
    if (to >= extent.length) {
      Shorten(extent, from, retired);
    } else {
      done = WriteWithin(pool, extent.index, from, Zeros(to - from), retired);
    }
  }
  DropEmptyFrom(first);
  return done;
}

void RamBytes::Resize(uint64_t size, Retired& retired) {
  const size_t first = FirstFrom(size / kChunk);
  for (Extent& extent : std::span(extents_).subspan(first)) {
    Shorten(extent, extent.index == size / kChunk ? size % kChunk : 0, retired);
  }
  DropEmptyFrom(first);
  size_ = size;
}

void RamBytes::Shorten(Extent& extent, uint32_t length, Retired& retired) {
  if (length >= extent.length) return;
  stored_ -= extent.length - length;
  extent.length = length;
  if (length == 0) retired.push_back(std::move(extent.slot));
}

void RamBytes::DropEmptyFrom(size_t first) {
  extents_.erase(std::remove_if(extents_.begin() + static_cast<ptrdiff_t>(first), extents_.end(),
                                [](const Extent& extent) { return extent.length == 0; }),
                 extents_.end());
}

std::vector<std::string_view> RamBytes::Gather(uint64_t offset, uint64_t length) const {
  std::vector<std::string_view> views;
  if (offset >= size_) return views;
  const uint64_t end = offset + std::min(length, size_ - offset);
  const auto zeros_until = [&](uint64_t until) {
    for (; offset < until; offset += views.back().size()) {
      views.push_back(Zeros(std::min<uint64_t>(until - offset, kChunk)));
    }
  };
  for (const Extent& extent : ExtentsIn(offset, end)) {
    zeros_until(extent.offset());
    const uint64_t until = std::min(end, extent.offset() + extent.length);
    if (offset >= until) continue;
    views.emplace_back(extent.slot.data() + (offset - extent.offset()), until - offset);
    offset = until;
  }
  zeros_until(end);
  return views;
}

Image RamBytes::ToImage() const { return {size_, ChangesSince({})}; }

std::vector<Piece> RamBytes::ChangesSince(const RamBytes& earlier) const {
  std::vector<Piece> pieces;
  const auto find = [](const RamBytes& bytes, const Extent& like) {
    const std::span<const Extent> found = bytes.ExtentsIn(like.offset(), like.offset() + 1);
    return found.empty() ? nullptr : found.data();
  };
  for (const Extent& extent : extents_) {
    const Extent* old = find(earlier, extent);
    // `earlier` shares its slots, so one that is still here has only been appended to.
    const bool same = old != nullptr && old->slot.data() == extent.slot.data();
    const uint32_t from = same ? old->length : 0;
    if (from >= extent.length) continue;
    pieces.push_back({extent.offset() + from, {extent.slot.data() + from, extent.length - from}});
  }
  for (const Extent& old : earlier.extents_) {
    const Extent* extent = find(*this, old);
    const uint64_t from = old.offset() + (extent != nullptr ? extent->length : 0);
    const uint64_t to = std::min(size_, old.offset() + old.length);
    if (from < to) pieces.push_back({from, Zeros(to - from)});
  }
  return pieces;
}

Result<uint64_t> RamBytes::Seek(uint64_t offset, int whence) const {
  if (offset >= size_) return Fail(ENXIO);
  for (const Extent& extent : ExtentsIn(offset, size_)) {
    const uint64_t end = extent.offset() + extent.length;
    if (end <= offset) continue;
    if (whence == SEEK_DATA) return std::max(offset, extent.offset());
    if (extent.offset() > offset) break;
    offset = end;
  }
  if (whence == SEEK_DATA) return Fail(ENXIO);
  return offset;
}

}  // namespace tierfs

#include "tiering/base/board.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <bit>

namespace tierfs {
namespace {

// The file is a row of pages, each split into cells of one size. The first page has only a Preface.
// A cell's number is its offset in grains.
constexpr size_t kGrain = 4;
constexpr size_t kPage = 64 << 10;
constexpr size_t kSegment = 256 << 10;
constexpr uint32_t kGrainsPerPage = kPage / kGrain;

// In grains: 1 to 32, and then powers of two.
uint32_t GrainsOf(uint8_t size_class) {
  return size_class <= 32 ? size_class : 32U << (size_class - 32);
}

uint8_t ClassOf(size_t bytes) {
  const size_t grains = (bytes + kGrain - 1) / kGrain;
  return grains <= 32 ? grains : 27 + std::bit_width(grains - 1);
}

}  // namespace

struct Board::Preface {
  uint32_t version;
  std::atomic<bool> is_incomplete;
  // A new text goes to another cell. While `fresh` is not 0, that takes the place of `stale`.
  std::atomic<Cell> stale;
  std::atomic<Cell> fresh;
};

struct Board::Header {
  uint16_t size;
  std::atomic<SlipKind> kind;
  uint8_t size_class;  // That of a page's first cell holds for the page.

  char* text() { return reinterpret_cast<char*>(this + 1); }
};

Slip::~Slip() {
  if (cell_ != 0) board_->Erase(cell_);
}

Board::~Board() {
  Freeze();
  inherited_.clear();
  for (char* segment : segments_) munmap(segment, kSegment);
}

std::string& Board::Scratch() {
  thread_local std::string bytes;
  bytes.clear();
  return bytes;
}

Board::Preface& Board::preface() const { return *reinterpret_cast<Preface*>(segments_.front()); }

Board::Header& Board::At(Cell cell) const {
  const size_t offset = cell * kGrain;
  return *reinterpret_cast<Header*>(segments_[offset / kSegment] + offset % kSegment);
}

Status Board::MapSegment() {
  const auto offset = static_cast<off_t>(segments_.size() * kSegment);
  if (const int failure = posix_fallocate(file_.get(), offset, kSegment))
    return Fail(failure, "make room for the state of open files");
  void* segment = mmap(nullptr, kSegment, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                       file_.get(), offset);
  if (segment == MAP_FAILED) return FailErrno("map the state of open files");
  segments_.push_back(static_cast<char*>(segment));
  return {};
}

Status Board::Attach(Fd file) {
  struct stat stat {};
  if (fstat(file.get(), &stat) != 0) return FailErrno("examine the state of open files");
  file_ = std::move(file);
  is_inherited_ = stat.st_size > 0;
  do {
    TRY(MapSegment());
  } while (std::cmp_less(segments_.size() * kSegment, stat.st_size));
  if (!is_inherited_) preface().version = kVersion;
  if (preface().version != kVersion)
    return Refuse("the last daemon has noted its open files in another format");
  if (preface().is_incomplete)
    return Refuse("the last daemon had no memory to note its open files");
  Survey();
  return {};
}

void Board::Survey() {
  // This only completes what the predecessor had begun.
  if (preface().fresh != 0 && At(preface().fresh).kind != SlipKind::kNone)
    At(preface().stale).kind = SlipKind::kNone;
  preface().fresh = 0;
  for (pages_ = 1; pages_ < segments_.size() * (kSegment / kPage); ++pages_) {
    const uint32_t first = pages_ * kGrainsPerPage;
    const uint8_t size_class = At(first).size_class;
    if (size_class == 0) break;
    const uint32_t step = GrainsOf(size_class);
    for (uint32_t cell = first; cell + step <= first + kGrainsPerPage; cell += step) {
      if (At(cell).kind == SlipKind::kNone) {
        vacant_.at(size_class).push_back(cell);
      } else {
        Slip& slip = inherited_[At(cell).kind].emplace_back();
        std::tie(slip.board_, slip.cell_) = std::tuple(this, cell);
      }
    }
  }
}

void Board::Thaw() {
  is_live_ = static_cast<bool>(file_);
  inherited_.clear();
  for (const uint32_t cell : std::exchange(unowned_, {})) Erase(cell);
}

bool Board::is_incomplete() const {
  const std::lock_guard lock(mutex_);
  return !segments_.empty() && preface().is_incomplete;
}

std::vector<Inherited<std::string_view>> Board::Take(SlipKind kind) {
  std::vector<Inherited<std::string_view>> taken;
  for (Slip& slip : std::exchange(inherited_[kind], {}))
    taken.push_back({Read(slip.cell_), std::move(slip)});
  return taken;
}

std::string_view Board::Read(Cell cell) const {
  const std::lock_guard lock(mutex_);
  return {At(cell).text(), At(cell).size};
}

bool Board::AddPage(uint8_t size_class) {
  if (pages_ == UINT32_MAX / kGrainsPerPage) return false;
  if (pages_ * kPage == segments_.size() * kSegment && !MapSegment()) return false;
  const uint32_t first = pages_++ * kGrainsPerPage;
  At(first).size_class = size_class;
  const uint32_t step = GrainsOf(size_class);
  for (uint32_t count = kGrainsPerPage / step; count > 0; --count)
    vacant_.at(size_class).push_back(first + (count - 1) * step);
  return true;
}

void Board::Write(Cell& place, SlipKind kind, std::string_view bytes) {
  const uint8_t size_class = ClassOf(sizeof(Header) + bytes.size());
  const std::lock_guard lock(mutex_);
  if (bytes.size() > kLargestSlip || (vacant_.at(size_class).empty() && !AddPage(size_class))) {
    preface().is_incomplete = true;
    return;
  }
  const uint32_t cell = vacant_.at(size_class).back();
  vacant_.at(size_class).pop_back();
  Header& header = At(cell);
  header.size = bytes.size();
  header.size_class = size_class;
  bytes.copy(header.text(), bytes.size());
  const Cell old = std::exchange(place, cell);
  preface().stale.store(old, std::memory_order_relaxed);
  preface().fresh.store(old != 0 ? cell : 0, std::memory_order_release);
  header.kind.store(kind, std::memory_order_release);
  if (old != 0) {
    At(old).kind.store(SlipKind::kNone, std::memory_order_release);
    preface().fresh.store(0, std::memory_order_release);
    vacant_.at(At(old).size_class).push_back(old);
  }
}

void Board::Erase(Cell cell) {
  const std::lock_guard lock(mutex_);
  if (!is_live_) return unowned_.push_back(cell);
  At(cell).kind.store(SlipKind::kNone, std::memory_order_release);
  vacant_.at(At(cell).size_class).push_back(cell);
}

}  // namespace tierfs

// Memory that outlives the daemon, for what only a successor on the same mount needs: which files
// the kernel knows, which are open, and how far each save has got. Each fact is a slip that its
// owner keeps up to date. Posting one takes no system call, and is atomic against the daemon's
// death.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "tiering/base/codec.h"
#include "tiering/base/fd.h"

namespace tierfs {

class Board;

// The board stores these values. Each stands for one struct.
enum class SlipKind : uint8_t {
  kNone,
  kNode,
  kHandle,
  kDraft,
  kExtent,
  kRelink,
  kMark,
  kJob,
  kListing,
  kStanding,
  kReservation
};

// A place on a board, or 0.
using Cell = uint32_t;

// Owns one cell, once something has been posted there.
class Slip {
 public:
  Slip() = default;
  Slip(Slip&& other) noexcept { *this = std::move(other); }
  Slip& operator=(Slip&& other) noexcept {
    std::swap(board_, other.board_);
    std::swap(cell_, other.cell_);
    return *this;
  }
  ~Slip();

  Cell Release() { return std::exchange(cell_, 0); }

 private:
  friend class Board;

  Board* board_ = nullptr;
  Cell cell_ = 0;
};

template <typename T>
struct Inherited {
  T value;
  Slip slip;
};

// Thread-safe. It must outlive its slips.
class Board {
 public:
  static constexpr uint32_t kVersion = 2;  // Also of all that is posted.
  static constexpr size_t kLargestSlip = (32 << 10) - 8;

  // Without a file, nothing is ever posted.
  Board() = default;
  ~Board();
  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;

  // Takes an empty file, or the one that a predecessor had. Nothing in it changes before Thaw(), so
  // a successor that fails leaves all for the next.
  Status Attach(Fd file);
  bool is_inherited() const { return is_inherited_; }
  // Each of the predecessor's slips is handed out once. Thaw() removes those without an owner.
  std::vector<Inherited<std::string_view>> Take(SlipKind kind);
  template <Record T>
  std::vector<Inherited<T>> Take() {
    std::vector<Inherited<T>> taken;
    for (auto& [bytes, slip] : Take(T::kKind))
      taken.push_back({Decoder(bytes).Take<T>(), std::move(slip)});
    return taken;
  }
  void Thaw();
  // From now on nothing changes, as if the daemon had died.
  void Freeze() { is_live_ = false; }

  bool is_live() const { return is_live_; }
  template <Record T>
  void Post(Slip& slip, const T& value) {
    if (!is_live()) return;
    std::string& bytes = Scratch();
    Encoder(bytes).Put(value);
    slip.board_ = this;
    Write(slip.cell_, T::kKind, bytes);
  }
  // For an owner of so many that it keeps bare cells. The board must be live to write.
  void Write(Cell& place, SlipKind kind, std::string_view bytes);
  std::string_view Read(Cell cell) const;  // Good until it is written or erased.
  void Erase(Cell cell);
  // Set once a slip has found no room. No successor can use the board then.
  bool is_incomplete() const;

 private:
  struct Preface;
  struct Header;

  static std::string& Scratch();
  Preface& preface() const;
  Header& At(Cell cell) const;
  Status MapSegment();
  bool AddPage(uint8_t size_class);
  void Survey();

  Fd file_;
  bool is_inherited_ = false;
  std::atomic<bool> is_live_ = false;

  mutable std::mutex mutex_;  // Guards all below.
  std::vector<char*> segments_;
  uint32_t pages_ = 0;
  std::array<std::vector<Cell>, 41> vacant_;  // By size class.
  std::vector<Cell> unowned_;                 // To be erased by Thaw().
  std::map<SlipKind, std::vector<Slip>> inherited_;
};

}  // namespace tierfs

#include "tiering/base/board.h"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <random>

#include "tests/tiering/support/test_mount.h"

namespace tierfs {
namespace {

struct Counted {
  static constexpr SlipKind kKind = SlipKind::kNode;

  uint32_t key = 0;
  std::string text;  // One letter, repeated.

  static auto Fields(auto& self) { return std::tie(self.key, self.text); }
};

constexpr uint32_t kKeys = 20;

// Each key has exactly one slip, with a whole text.
std::vector<Inherited<Counted>> TakeAll(Board& board) {
  std::vector<Inherited<Counted>> all = board.Take<Counted>();
  std::set<uint32_t> keys;
  for (const auto& [value, slip] : all) {
    keys.insert(value.key);
    EXPECT_EQ(value.text, std::string(value.text.size(), static_cast<char>(value.text.size())));
  }
  EXPECT_EQ(all.size(), kKeys);
  EXPECT_EQ(keys.size(), kKeys);
  return all;
}

Fd FilledBoard() {
  Fd file = Must(CreateMemoryFile("board"));
  Board board;
  Must(board.Attach(Duplicate(file.get())));
  board.Thaw();
  std::array<Slip, kKeys> slips;
  for (uint32_t key = 0; key < kKeys; ++key) board.Post(slips.at(key), Counted{key});
  board.Freeze();
  return file;
}

TEST(Board, APostIsAtomicAgainstAKill) {
  const Fd file = FilledBoard();
  for (uint32_t seed = 0; seed < 200; ++seed) {
    Board board;
    Must(board.Attach(Duplicate(file.get())));
    std::vector<Inherited<Counted>> all = TakeAll(board);
    const pid_t child = fork();
    if (child == 0) {
      board.Thaw();
      for (std::mt19937 random(seed);;) {
        auto& [value, slip] = all.at(random() % kKeys);
        const size_t size = random() % (random() % 50 == 0 ? 30000 : 300);
        board.Post(slip, Counted{value.key, std::string(size, static_cast<char>(size))});
      }
    }
    usleep(1000 + seed);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
}

TEST(Board, ASuccessorChangesNothingUntilItThaws) {
  const Fd file = FilledBoard();
  for (const bool thaws : {false, false, true}) {
    Board board;
    Must(board.Attach(Duplicate(file.get())));
    TakeAll(board);
    if (thaws) board.Thaw();
  }
  Board last;
  Must(last.Attach(Duplicate(file.get())));
  EXPECT_TRUE(last.Take<Counted>().empty());
}

TEST(Board, OneThatLacksASlipIsRefused) {
  const Fd file = FilledBoard();
  Board board;
  Must(board.Attach(Duplicate(file.get())));
  board.Thaw();
  Slip slip;
  board.Post(slip, Counted{0, std::string(Board::kLargestSlip, 'x')});
  EXPECT_TRUE(board.is_incomplete());
  EXPECT_FALSE(Board().Attach(Duplicate(file.get())));
}

}  // namespace
}  // namespace tierfs

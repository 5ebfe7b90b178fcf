#include "cuda/turn.h"

#include <algorithm>

namespace tierfs::direct {
namespace {

constexpr int kMostPerThread = 4;

}  // namespace

Turn::Turn(const std::string& file) : process_(ThisProcess()) {
  const std::thread::id starter = std::this_thread::get_id();
  std::list<UnderWay>& saves = process_.saves;
  std::unique_lock lock(process_.mutex);
  process_.save_ended.wait(lock, [&] {
    return std::ranges::count(saves, file, &UnderWay::file) == 0 &&
           std::ranges::count(saves, starter, &UnderWay::starter) < kMostPerThread;
  });
  entry_ = saves.insert(saves.end(), {file, starter, ++process_.last_save});
}

Turn::~Turn() {
  const std::lock_guard lock(process_.mutex);
  process_.saves.erase(entry_);
  process_.save_ended.notify_all();
}

void Turn::AwaitEarlier() const {
  std::unique_lock lock(process_.mutex);
  process_.save_ended.wait(lock, [&] {
    return std::ranges::find(process_.saves, entry_->starter, &UnderWay::starter) == entry_;
  });
}

void AwaitSaves() {
  Process& process = ThisProcess();
  std::unique_lock lock(process.mutex);
  const uint64_t last = process.last_save;
  process.save_ended.wait(
      lock, [&] { return process.saves.empty() || process.saves.front().number > last; });
}

}  // namespace tierfs::direct

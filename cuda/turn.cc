#include "cuda/turn.h"

#include <algorithm>

#include "cuda/daemon_link.h"
#include "tiering/base/text.h"

namespace tierfs::direct {
namespace {

constexpr int kMostPerThread = 4;

Status AsStatus(const LateFailure& failure) {
  return Fail(Error{.code = failure.error.code,
                    .explanation = "the last save of " + Printable(failure.path) +
                                   " failed: " + failure.error.Message()});
}

}  // namespace

Turn::Turn(const Target& target) : target_(target), process_(ThisProcess()) {
  const std::thread::id starter = std::this_thread::get_id();
  std::list<UnderWay>& saves = process_.saves;
  std::unique_lock lock(process_.mutex);
  process_.save_ended.wait(lock, [&] {
    return std::ranges::count(saves, target.key, &UnderWay::file) == 0 &&
           std::ranges::count(saves, starter, &UnderWay::starter) < kMostPerThread;
  });
  entry_ =
      saves.insert(saves.end(), {target.key, target.folder.get(), starter, ++process_.last_save});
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

void Turn::Record(const Status& outcome) const {
  const std::lock_guard lock(process_.mutex);
  if (outcome) {
    process_.failures.erase(target_.key);
  } else {
    process_.failures[target_.key] = {PathOf(target_.folder) + "/" + target_.name, outcome.error(),
                                      entry_->number};
  }
}

Status TakeFailure(const std::string& path) {
  Process& process = ThisProcess();
  const std::lock_guard lock(process.mutex);
  Status status;
  std::erase_if(process.failures, [&](const auto& keyed) {
    if (!IsWithin(keyed.second.path, path)) return false;
    status = AsStatus(keyed.second);
    return true;
  });
  return status;
}

Status FindFailure(const std::string& path, uint64_t after) {
  Process& process = ThisProcess();
  const std::lock_guard lock(process.mutex);
  for (const auto& [file, failure] : process.failures) {
    if (failure.number > after && IsWithin(failure.path, path)) return AsStatus(failure);
  }
  return {};
}

void AwaitSaves() {
  Process& process = ThisProcess();
  std::unique_lock lock(process.mutex);
  const uint64_t last = process.last_save;
  process.save_ended.wait(
      lock, [&] { return process.saves.empty() || process.saves.front().number > last; });
}

}  // namespace tierfs::direct

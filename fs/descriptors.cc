#include "fs/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <future>
#include <thread>

#include "fs/threads.h"
#include "tiering/base/fd.h"

namespace tierfs {
namespace {

// Some kernels lock parts of /proc for the length of an exec, which may be waiting for this close.
constexpr Duration kLongestLook = std::chrono::milliseconds(500);
constexpr int kMostRounds = 20;

// Fails if the process is gone or hidden.
Result<Closing> LookAt(int folder, const std::string& fdinfo, const CloseQuestion& question) {
  const Result<std::string> info = ReadWholeFile(folder, fdinfo);
  if (IsMissing(info)) return Closing::kClosed;
  if (!info) return Fail(info.error());
  const std::optional<uint64_t> number = NumberAfter(*info, "\nino:\t", 10);
  if (!number) return Closing::kPerhaps;  // Linux has it from 5.14 on.
  const bool writes = (NumberAfter(*info, "\nflags:\t", 8).value_or(0) & O_ACCMODE) != O_RDONLY;
  return number == question.number && writes ? Closing::kShared : Closing::kClosed;
}

Result<Closing> LookIn(uint64_t thread, const CloseQuestion& question) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(
      opendir(fmt::format("/proc/{}/fdinfo", thread).c_str()), closedir);
  if (!folder) return FailErrno("list");
  // A look at a descriptor takes about as long as saving a few pages.
  uint64_t allowance = 1024 + question.size / (64 * kKiB);
  while (const dirent* entry = readdir(folder.get())) {
    if (entry->d_name[0] == '.') continue;
    if (allowance-- == 0) return Closing::kPerhaps;
    TRY_VALUE(found, LookAt(dirfd(folder.get()), entry->d_name, question));
    if (found != Closing::kClosed) return found;
  }
  return Closing::kClosed;
}

// A forked worker has the descriptor by chance, but a command that has it as stdout will write.
Closing LookAtCommands(uint32_t thread, const CloseQuestion& question) {
  for (const pid_t child : ChildrenOf(static_cast<pid_t>(thread))) {
    if (LookAt(AT_FDCWD, fmt::format("/proc/{}/fdinfo/1", child), question) == Closing::kShared)
      return Closing::kShared;
  }
  return Closing::kClosed;
}

// A shell that redirects several commands to a file holds it between them.
Closing LookInParent(uint32_t thread, const CloseQuestion& question) {
  return LookIn(ParentOf(static_cast<pid_t>(thread)), question).value_or(Closing::kClosed);
}

Closing LookForHolders(const CloseQuestion& question) {
  Closing least = LookIn(question.closer, question).value_or(Closing::kPerhaps);
  if (least != Closing::kShared) least = std::min(least, LookInParent(question.closer, question));
  if (least != Closing::kShared) least = std::min(least, LookAtCommands(question.closer, question));
  if (least == Closing::kShared || question.writer == question.closer) return least;
  return std::min(least, LookIn(question.writer, question).value_or(Closing::kClosed));
}

Closing Look(const CloseQuestion& question) {
  const Closing found = LookForHolders(question);
  if (found == Closing::kShared) return found;
  return IsDyingOfSignal(static_cast<pid_t>(question.closer)) ? Closing::kDied : found;
}

}  // namespace

Closing LookForDescriptors(const CloseQuestion& question) try {
  const auto looker = std::make_shared<std::atomic<pid_t>>(0);
  std::packaged_task<Closing()> task([question, looker] {
    *looker = gettid();
    return Look(question);
  });
  std::future<Closing> answer = task.get_future();
  std::thread(std::move(task)).detach();
  for (int round = 0; round < kMostRounds; ++round) {
    // One that only lacks a processor is waited for, or a writer's death would go unseen.
    const bool is_blocked = round > 0 && *looker != 0 && !IsRunnable(*looker);
    if (answer.wait_for(is_blocked ? Duration() : kLongestLook) == std::future_status::ready)
      return answer.get();
    if (is_blocked) break;
  }
  return Closing::kPerhaps;
} catch (const std::system_error&) {
  return Closing::kPerhaps;
}

}  // namespace tierfs

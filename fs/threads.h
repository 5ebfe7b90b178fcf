// What /proc says of the threads that use the mount.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace tierfs {

// The number after the first `label` in the text, or 0 if none follows. Empty without the label.
std::optional<uint64_t> NumberAfter(std::string_view text, std::string_view label, int base);

// 0 if there is none, or it is hidden.
pid_t ParentOf(pid_t thread);
// The thread's process, then that one's parent, and so on, as far as they can be seen.
std::vector<pid_t> LineageOf(pid_t thread);
// Whether it is exiting because a signal has ended its process. False if that cannot be seen.
bool IsDyingOfSignal(pid_t thread);
// Whether it will run no more of its program: it is gone or exiting, or has been sent SIGKILL.
bool HasEnded(pid_t thread);
// Whether it is running, or would be if it had a processor.
bool IsRunnable(pid_t thread);
// Whether a process of that group has ended, but may not have closed its files yet.
bool IsAnyExiting(pid_t group);
// The processes that the thread has started or adopted, oldest first.
std::vector<pid_t> ChildrenOf(pid_t thread);

}  // namespace tierfs

// Runs other programs. No shell reads the words, and no signal is blocked in the program.
#pragma once

#include <spawn.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tiering/base/clock.h"
#include "tiering/base/error.h"
#include "tiering/base/fd.h"

namespace tierfs {

// Fails with ENOENT if there is no such program. One that `stands_apart` leads a session of its
// own, and ignores no signal.
Result<pid_t> Spawn(std::vector<std::string> words,
                    const posix_spawn_file_actions_t* actions = nullptr, bool stands_apart = false);
// Puts `path` wherever a word has {}.
std::vector<std::string> WithPath(std::vector<std::string> words, const std::string& path);

// Waits for the child, and returns its wait status. If `give_up` is true before it has ended, it is
// killed, and there is none.
std::optional<int> Reap(pid_t child, const std::function<bool()>& give_up);

// Becomes readable when the process has ended. Empty if it cannot be opened.
Fd OpenPidfd(pid_t pid);

struct Captured {
  std::string output;
  bool succeeded = false;
};

// What the program wrote to `stream`, which is stdout or stderr; its other streams are /dev/null.
// Fails with ETIMEDOUT, having killed it, after `limit`.
Result<Captured> Capture(const std::vector<std::string>& words, int stream,
                         std::optional<Duration> limit = std::nullopt);

}  // namespace tierfs

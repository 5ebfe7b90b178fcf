#include "tools/cli/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "tiering/base/fd.h"
#include "tiering/base/text.h"

namespace tierfs {
namespace {

Result<std::string> ReadUntilEnd(const Fd& pipe, const std::string& program, Duration limit) {
  constexpr size_t kLongestOutput = 4 * kMiB;
  const Instant deadline = std::chrono::steady_clock::now() + limit;
  std::string output;
  std::array<char, 4096> part{};
  while (output.size() <= kLongestOutput) {
    const timespec left =
        ToTimespec(std::max(Duration(0), deadline - std::chrono::steady_clock::now()).count());
    pollfd readable{pipe.get(), POLLIN};
    const int ready = ppoll(&readable, 1, &left, nullptr);
    if (ready == 0) return Fail(ETIMEDOUT, "run", program);
    const ssize_t count = ready < 0 ? -1 : read(pipe.get(), part.data(), part.size());
    if (count == 0) return output;
    if (count > 0) output.append(part.data(), count);
    if (count < 0 && errno != EINTR) return FailErrno("read the output of", program);
  }
  return Fail(EMSGSIZE, "read the output of", program);
}

}  // namespace

Result<std::string> OutputOf(std::vector<std::string> words, Duration limit) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return FailErrno("run", words[0]);
  const Fd output(ends[0]);
  Fd input(ends[1]);
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.get(), STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int failure =
      posix_spawnp(&child, words[0].c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  input = Fd();
  if (failure != 0) return Fail(failure, "run", words[0]);

  Result<std::string> text = ReadUntilEnd(output, words[0], limit);
  kill(child, SIGKILL);
  // A program that waits for a failing drive outlasts even SIGKILL.
  waitpid(child, nullptr, text ? 0 : WNOHANG);
  return text;
}

}  // namespace tierfs

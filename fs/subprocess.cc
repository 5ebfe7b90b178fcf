#include "fs/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <thread>

#include "tiering/base/text.h"

namespace tierfs {
namespace {

Result<std::string> ReadUntilEnd(const Fd& pipe, const std::string& program, Instant deadline) {
  constexpr size_t kLongestOutput = 4 * kMiB;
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

Result<pid_t> Spawn(std::vector<std::string> words, const posix_spawn_file_actions_t* actions,
                    bool stands_apart) {
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  constexpr int kApart = POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF;
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | (stands_apart ? kApart : 0));
  pid_t child = 0;
  const int failure =
      posix_spawnp(&child, words[0].c_str(), actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (failure != 0) return Fail(failure, "run", words[0]);
  return child;
}

std::vector<std::string> WithPath(std::vector<std::string> words, const std::string& path) {
  for (std::string& word : words) {
    for (size_t at = 0; (at = word.find("{}", at)) != std::string::npos; at += path.size())
      word.replace(at, 2, path);
  }
  return words;
}

Fd OpenPidfd(pid_t pid) { return Fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0))); }

std::optional<int> Reap(pid_t child, const std::function<bool()>& give_up) {
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (give_up()) {
      // Waiting could hang: a program that waits for a failing drive outlasts even SIGKILL.
      kill(child, SIGKILL);
      return std::nullopt;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return status;
}

Result<Captured> Capture(const std::vector<std::string>& words, int stream,
                         std::optional<Duration> limit) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return FailErrno("run", words[0]);
  const Fd output(ends[0]);
  Fd input(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.get(), stream);
  for (const int other : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (other != stream) posix_spawn_file_actions_addopen(&actions, other, "/dev/null", O_RDWR, 0);
  }
  const Result<pid_t> child = Spawn(words, &actions);
  posix_spawn_file_actions_destroy(&actions);
  input = Fd();
  if (!child) return Fail(child.error());

  const Instant deadline = limit ? std::chrono::steady_clock::now() + *limit : Instant::max();
  Result<std::string> text = ReadUntilEnd(output, words[0], deadline);
  // One that has closed its output may still go on, until the deadline.
  const std::optional<int> status =
      Reap(*child, [&] { return !text || std::chrono::steady_clock::now() >= deadline; });
  if (!text) return Fail(text.error());
  return Captured{std::move(*text), status == 0};
}

}  // namespace tierfs

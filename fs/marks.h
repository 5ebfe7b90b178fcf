// The daemon's side of marks, with which a program says where its save begins and ends. A mark
// lasts as long as its connection, and its save counts only if the client sends `finish`.
#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <unordered_map>

#include "fs/protocol/control_socket.h"
#include "tiering/engine.h"

namespace tierfs {

// Thread-safe.
class Marks {
 public:
  explicit Marks(Engine& engine) : engine_(engine) {}

  // One mark's connection, from its first request until the mark has ended.
  void Serve(Connection& connection, const Json& request);
  // Returns once the engine knows the end of each mark whose connection has ended.
  void CatchUp();

  // Whether any mark covers a process. It takes no lock.
  bool HasProcesses() const { return with_process_ > 0; }
  // The ids of the marks of the thread's process and of that one's ancestors.
  std::vector<uint64_t> Covering(pid_t thread);

 private:
  struct Open {
    uint64_t id = 0;
    pid_t process = 0;  // 0 if it covers a folder.
    int socket = -1;
  };

  Result<std::unique_ptr<Mark>> Begin(const Json& request, pid_t process);

  Engine& engine_;
  std::atomic<int> with_process_ = 0;
  std::mutex mutex_;  // Guards all below.
  std::list<Open> open_;
  std::condition_variable ended_;
  std::unordered_map<pid_t, std::vector<pid_t>> lineages_;  // By thread.
  Instant lineages_expire_;
};

}  // namespace tierfs

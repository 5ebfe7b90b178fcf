// The daemon's side of marks, with which a program says where its save begins and ends. A mark
// lasts as long as its connection, and its save counts only if the client sends `finish`.
#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <unordered_map>

#include "fs/client.h"
#include "tiering/engine.h"

namespace tierfs {

// Thread-safe.
class Marks {
 public:
  // A mark of the last daemon goes on if its client is among these.
  Marks(Engine& engine, const Items& clients);

  // One mark's connection, until the mark has ended.
  void Serve(Client& client);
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
    std::unique_ptr<Mark> mark;
  };

  Result<std::unique_ptr<Mark>> Begin(const Json& request, pid_t process);
  void Add(std::unique_ptr<Mark> mark, pid_t process);
  Status Start(Client& client);
  Json End(uint64_t id, const Json& word);

  Engine& engine_;
  std::atomic<int> with_process_ = 0;
  std::mutex mutex_;  // Guards all below.
  std::list<Open> open_;
  std::condition_variable ended_;
  std::unordered_map<pid_t, std::vector<pid_t>> lineages_;  // By thread.
  Instant lineages_expire_;
};

}  // namespace tierfs

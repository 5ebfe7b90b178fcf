// What all of a process's saves share. It is never destroyed, since threads may use it during exit.
// A forked child starts with none of it.
//
// Lock order: SlotClient::mutex_, then Process::mutex.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <list>
#include <map>
#include <set>
#include <thread>

#include "cuda/gpu/gpu.h"
#include "cuda/include/tierfs/tierfs.h"

namespace tierfs::direct {

class MappedSlot;
class SlotClient;

// A save that has started and is not yet in place.
struct UnderWay {
  std::string file;  // Stands for its path.
  int folder = -1;
  std::thread::id starter;
  uint64_t number = 0;
};

// The last save of a file has failed after its start, and the program may not have asked.
struct LateFailure {
  std::string path;  // Resolved.
  Error error;
  uint64_t number = 0;  // As UnderWay::number.
};

struct Process {
  std::array<std::atomic<uint64_t>, TIERFS_GPU_CHECKED_BYTES + 1> counters{};

  std::mutex mutex;  // Guards all below.
  std::map<int, std::unique_ptr<Gpu>> gpus;
  std::map<dev_t, std::shared_ptr<SlotClient>> clients;                // By the mount's device.
  std::map<std::pair<dev_t, ino_t>, std::weak_ptr<MappedSlot>> slots;  // By their files.
  std::list<UnderWay> saves;                                           // Oldest first.
  std::map<std::string, LateFailure> failures;                         // By UnderWay::file.
  std::set<int> mark_sockets;
  uint64_t last_save = 0;
  std::condition_variable save_ended;
};

Process& ThisProcess();

// The driver must be loaded.
Result<Gpu*> GetGpu(int device);
// Negative amounts wrap around.
inline void Count(tierfs_counter counter, uint64_t amount) {
  ThisProcess().counters[counter] += amount;
}

}  // namespace tierfs::direct

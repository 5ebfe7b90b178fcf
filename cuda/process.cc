#include "cuda/process.h"

#include <pthread.h>
#include <unistd.h>

#include "cuda/slot_client.h"

namespace tierfs::direct {
namespace {

Process* the_process = nullptr;

// A data loader that outlived its trainer would keep the trainer's slots and marks, and the mount
// busy.
void StartAfreshInChild() {
  for (const auto& [device, client] : the_process->clients) close(client->socket());
  for (const UnderWay& save : the_process->saves) close(save.folder);
  for (const int socket : the_process->mark_sockets) close(socket);
  the_process = new Process;
}

}  // namespace

Process& ThisProcess() {
  [[maybe_unused]] static const int registered = [] {
    the_process = new Process;
    return pthread_atfork([] { the_process->mutex.lock(); }, [] { the_process->mutex.unlock(); },
                          StartAfreshInChild);
  }();
  return *the_process;
}

Result<Gpu*> GetGpu(int device) {
  Process& process = ThisProcess();
  std::unique_lock lock(process.mutex);
  if (!process.gpus.contains(device)) {
    TRY_VALUE(gpu, WithoutLock(lock, [&] { return Gpu::Open(*cu::FindDriver(), device); }));
    process.gpus.try_emplace(device, std::move(gpu));
  }
  return process.gpus[device].get();
}

}  // namespace tierfs::direct

#include "fs/shedding.h"

#include <linux/fuse.h>
#include <sys/uio.h>

#include <array>
#include <condition_variable>

#include "tiering/engine.h"

namespace tierfs {
namespace {

// FUSE_NOTIFY_PRUNE, of protocol 7.45 and Linux 6.18. It passes over what is in use. Invalidating a
// name would work on any kernel, but would also undo a mount on that name, in any container.
bool Prune(const Session& session, std::span<NodeId> files) {
  constexpr int32_t kPrune = 9;
  struct {
    fuse_out_header header;
    uint32_t count, padding;
    uint64_t spare;
  } message{};
  message.header = {.len = static_cast<uint32_t>(sizeof(message) + files.size_bytes()),
                    .error = kPrune};
  message.count = files.size();
  const std::array<iovec, 2> parts = {
      {{&message, sizeof(message)}, {files.data(), files.size_bytes()}}};
  return writev(fuse_session_fd(session.get()), parts.data(), parts.size()) > 0;
}

}  // namespace

std::jthread StartShedding(Engine& engine, const Session& session) {
  return std::jthread([&engine, &session](const std::stop_token& stop) {
    Footprint footprint = engine.NewFootprint();
    const bool can_prune = Prune(session, {});
    std::mutex mutex;
    std::condition_variable_any never;
    for (Lock lock(mutex); !stop.stop_requested();) {
      for (const auto& [folder, name] : engine.TakeVanished())
        session.InvalidateEntry(folder, name);
      footprint.Count();
      std::vector<NodeId> files = can_prune ? footprint.ChooseExcess() : std::vector<NodeId>();
      const bool has_pruned = !files.empty() && Prune(session, files);
      // The kernel tells of what it has forgotten a moment later.
      never.wait_for(lock, stop, std::chrono::milliseconds(has_pruned ? 50 : 500),
                     [] { return false; });
    }
  });
}

}  // namespace tierfs

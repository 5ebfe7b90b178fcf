#include "fs/shedding.h"

#include <condition_variable>

#include "tiering/engine.h"

namespace tierfs {

std::jthread StartShedding(Engine& engine, const Session& session) {
  return std::jthread([&engine, &session](const std::stop_token& stop) {
    Footprint footprint = engine.NewFootprint();
    std::mutex mutex;
    std::condition_variable_any never;
    for (Lock lock(mutex); !stop.stop_requested();) {
      const std::vector<records::Name> names = footprint.Tend();
      for (const auto& [folder, name] : names) {
        if (!stop.stop_requested()) session.Forget(folder, name);
      }
      // The kernel tells of what it has forgotten a moment later.
      const std::chrono::milliseconds rest(names.empty() ? 500 : 50);
      never.wait_for(lock, stop, rest, [] { return false; });
    }
  });
}

}  // namespace tierfs

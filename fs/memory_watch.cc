#include "fs/memory_watch.h"

#include <fstream>
#include <future>

#include "fs/headroom.h"
#include "tiering/base/log.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

// Returns when to try again. What stays may be too small to spill, or pinned by a client.
Instant SpillAndRest(Engine& engine) {
  const uint64_t before = engine.ResidentBytes();
  const Status spilled = engine.SpillExcess();
  if (!spilled) LogWarning("cannot free RAM: " + spilled.error().Message());
  const Duration rest = !spilled ? 10s : engine.ResidentBytes() < before ? 0ms : 200ms;
  return std::chrono::steady_clock::now() + rest;
}

}  // namespace

std::jthread StartMemoryWatch(Engine& engine) {
  return std::jthread([&engine](const std::stop_token& stop) {
    Headroom headroom;
    std::future<Instant> spilling;  // It waits for the disk, while the limit must go on falling.
    Instant next_spill;
    std::mutex mutex;
    std::condition_variable_any never;
    for (Lock lock(mutex); !stop.stop_requested();) {
      const Instant now = std::chrono::steady_clock::now();
      const MemoryLeft memory = MeasureMemoryLeft();
      const uint64_t resident = engine.ResidentBytes();
      const Headroom::Verdict verdict =
          headroom.Note(now, memory, resident, !engine.TakeSlotsChanged());
      const bool fits = engine.SetRamCeiling(verdict.ceiling);
      if (spilling.valid() && spilling.wait_for(0s) == std::future_status::ready)
        next_spill = spilling.get();
      if (!fits && !spilling.valid() && now >= next_spill)
        spilling = std::async(std::launch::async, SpillAndRest, std::ref(engine));
      if (verdict.is_tight) engine.UnmapRam();
      never.wait_for(lock, stop, verdict.next_look, [] { return false; });
    }
  });
}

void AvoidOomKiller() {
  int score = 0;
  std::ifstream("/proc/self/oom_score_adj") >> score;
  std::ofstream("/proc/self/oom_score_adj") << std::min(score, -900);
}

}  // namespace tierfs

#pragma once

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <cstdlib>
#include <functional>

namespace tierfs {

// Runs `test` for seeds from 1 on, until one fails. TIERFS_SEED replays one seed, and
// TIERFS_SEEDS multiplies their number.
inline void ForEachSeed(uint64_t count, const std::function<void(uint64_t)>& test) {
  const auto setting = [](const char* name, uint64_t otherwise) {
    const char* text = std::getenv(name);
    return text != nullptr ? std::strtoull(text, nullptr, 10) : otherwise;
  };
  umask(022);
  const uint64_t last = setting("TIERFS_SEED", count * setting("TIERFS_SEEDS", 1));
  for (uint64_t seed = setting("TIERFS_SEED", 1); seed <= last && !testing::Test::HasFailure();
       ++seed) {
    SCOPED_TRACE("replay with TIERFS_SEED=" + std::to_string(seed));
    try {
      test(seed);
    } catch (const std::runtime_error& failure) {
      ADD_FAILURE() << failure.what();
    }
  }
}

inline bool RunsEverySeed() { return std::getenv("TIERFS_SEED") == nullptr; }

}  // namespace tierfs

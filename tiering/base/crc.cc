#include "tiering/base/crc.h"

#include <libdeflate.h>
#include <sched.h>

#include <array>
#include <bit>
#include <system_error>
#include <thread>

#include "tiering/base/crc_math.h"

namespace tierfs {
namespace {

constexpr uint64_t kBytesPerThread = 16 << 20;

}  // namespace

void OnSeveralCores(uint64_t bytes, int most, const std::function<void()>& work) {
  cpu_set_t allowed;
  const int cores =
      sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : most;
  const uint64_t threads = std::min<uint64_t>(std::min(cores, most), bytes / kBytesPerThread);
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < threads) helpers.emplace_back(work);
  } catch (const std::system_error&) {
    // A container's limit on threads only makes it slower.
  }
  work();
}

uint32_t Crc32(uint32_t crc, std::span<const char> bytes) {
  return bytes.empty() ? crc : libdeflate_crc32(crc, bytes.data(), bytes.size());
}

uint32_t JoinCrcs(uint32_t first, uint32_t second, uint64_t second_size) {
  static constexpr auto kShifts = [] {
    std::array<uint32_t, 64> shifts{crc::ShiftBy(1)};
    for (size_t bit = 1; bit < shifts.size(); ++bit)
      shifts[bit] = crc::Multiply(shifts[bit - 1], shifts[bit - 1]);
    return shifts;
  }();
  for (; second_size != 0; second_size &= second_size - 1) {
    first = crc::Multiply(first, kShifts[std::countr_zero(second_size)]);
  }
  return first ^ second;
}

}  // namespace tierfs

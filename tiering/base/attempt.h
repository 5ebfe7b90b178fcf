// The request that a thread is serving, as far as it must outlive the daemon. A request that a
// daemon leaves unanswered is run again by its successor, and must then not have its effect twice.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

namespace tierfs {

// It lies in memory that the successor gets. A value is stored as one more than it is.
struct Attempt {
  std::atomic<uint64_t> request = 0;
  std::atomic<uint64_t> witness = 0;
  uint64_t earlier_witness = 0;
  std::atomic<bool> owes_bytes = false;  // A write has been answered, and is yet to be stored.
};

inline thread_local Attempt* current_attempt = nullptr;

// Never the same twice in one mount. It is 0 if the thread serves none.
inline uint64_t CurrentRequest() {
  return current_attempt != nullptr ? current_attempt->request.load(std::memory_order_relaxed) : 0;
}

// Says that the request has passed its checks, and is about to take effect. With `value`, a second
// attempt can tell from the tree how far the first one got.
inline void Witness(uint64_t value = 0) {
  if (current_attempt != nullptr) current_attempt->witness = value + 1;
}

// What an earlier attempt has witnessed. It is told once.
inline std::optional<uint64_t> Recall() {
  if (current_attempt == nullptr || current_attempt->earlier_witness == 0) return std::nullopt;
  const uint64_t value = current_attempt->earlier_witness - 1;
  current_attempt->earlier_witness = 0;
  return value;
}

inline void OweBytes(bool owes) {
  if (current_attempt != nullptr)
    current_attempt->owes_bytes.store(owes, std::memory_order_release);
}

}  // namespace tierfs

#include "tiering/model/footprint.h"

namespace tierfs {
namespace {

// As measured with names of 16 bytes.
constexpr uint64_t kBytesPerNode = 450;
constexpr uint64_t kBytesPerSlip = 40;
constexpr uint64_t kBytesPerPendingNode = 550;  // Further: its version, and a flush's plan for it.
constexpr uint64_t kBytesPerRemembered = 64;

constexpr uint64_t kSmallestShare = 16 * kMiB;
constexpr size_t kMostFiles = 4096;
constexpr NodeId kMostLooks = 1 << 17;

uint64_t BytesOfNodes(const ModelLock& lock) {
  return lock->tree().size() * (kBytesPerNode + (lock.core().board.is_live() ? kBytesPerSlip : 0));
}

}  // namespace

std::vector<NodeId> Footprint::ChooseExcess() {
  const ModelLock lock(core_);
  const Tree& tree = lock->tree();
  if (BytesOfNodes(lock) <= std::max(lock->settings().ram / 4, kSmallestShare)) return {};
  std::vector<NodeId> files;
  for (NodeId looks = std::min(kMostLooks, tree.last_id()); looks > 0 && files.size() < kMostFiles;
       --looks) {
    cursor_ = cursor_ % tree.last_id() + 1;
    const Node* node = tree.Find(cursor_);
    if (node != nullptr && !node->IsFolder() && node->lookups > 0 && !node->open && !node->tracked)
      files.push_back(cursor_);
  }
  if (!files.empty()) lock->spares().sheds_files = true;
  return files;
}

void Footprint::Count() {
  ModelLock lock(core_);
  const uint64_t bytes = BytesOfNodes(lock) + lock->journal().count() * kBytesPerPendingNode +
                         lock->tree().remembered() * kBytesPerRemembered;
  const uint64_t ram = lock->settings().ram;
  lock.unlock();
  // Saves must find room whatever the daemon has to remember.
  const auto chunks = static_cast<uint32_t>(std::min(bytes, ram / 2) / SlotPool::kChunkSize);
  if (const uint32_t before = std::exchange(charged_chunks_, chunks); chunks > before) {
    core_.pool->Charge(chunks - before, /*regardless=*/true);
    core_.pool->FreeSpares(false);
  } else {
    core_.pool->Refund(before - chunks);
  }
}

}  // namespace tierfs

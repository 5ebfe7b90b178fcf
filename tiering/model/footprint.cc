#include "tiering/model/footprint.h"

namespace tierfs {
namespace {

// As measured with names of 16 bytes.
constexpr uint64_t kBytesPerNode = 400;
constexpr uint64_t kBytesPerPendingNode = 550;  // Further: its version, and a flush's plan for it.
constexpr uint64_t kBytesPerRemembered = 64;

constexpr uint64_t kSmallestShare = 16 * kMiB;
constexpr size_t kMostNames = 4096;
constexpr NodeId kMostLooks = 1 << 17;

}  // namespace

std::vector<records::Name> Footprint::ChooseNames(Model& model) {
  std::vector<records::Name> names;
  const Tree& tree = model.tree();
  for (NodeId looks = std::min(kMostLooks, tree.last_id()); looks > 0 && names.size() < kMostNames;
       --looks) {
    cursor_ = cursor_ % tree.last_id() + 1;
    const Node* node = tree.Find(cursor_);
    // A folder may be some program's working directory, or have a mount on it.
    if (node == nullptr || node->IsFolder() || node->lookups == 0 || node->open || node->tracked)
      continue;
    for (const Entry& entry : node->names) names.push_back({entry.folder->id, *entry.name});
  }
  return names;
}

std::vector<records::Name> Footprint::Tend() {
  ModelLock lock(core_);
  const uint64_t for_nodes = lock->tree().size() * kBytesPerNode;
  const uint64_t bytes = for_nodes + lock->journal().count() * kBytesPerPendingNode +
                         lock->tree().remembered() * kBytesPerRemembered;
  std::vector<records::Name> names;
  if (for_nodes > std::max(core_.mounted_with.ram / 4, kSmallestShare)) names = ChooseNames(*lock);
  if (!names.empty()) lock->spares().sheds_files = true;
  lock.unlock();

  // Saves must find room whatever the daemon has to remember.
  const auto chunks =
      static_cast<uint32_t>(std::min(bytes, core_.mounted_with.ram / 2) / SlotPool::kChunkSize);
  if (const uint32_t before = std::exchange(charged_chunks_, chunks); chunks > before) {
    core_.pool->Charge(chunks - before, /*regardless=*/true);
    core_.pool->FreeSpares(false);
  } else {
    core_.pool->Refund(before - chunks);
  }
  return names;
}

}  // namespace tierfs

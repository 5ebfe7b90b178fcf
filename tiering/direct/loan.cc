#include "tiering/direct/loan.h"

#include <fcntl.h>

#include "tiering/model/loader.h"

namespace tierfs {
namespace {

Result<RamBytes> BytesInRam(Core& core, const std::string& path, uint64_t number) {
  ModelLock lock(core);
  const Tree::Hold hold(lock->tree());
  const Node* node = LoadPath(lock, path).value_or(nullptr);
  if (node == nullptr || node->number != number || node->draft() != nullptr || !node->version ||
      node->version->spill) {
    return Fail(ENODATA);
  }
  return node->version->ram;
}

}  // namespace

Result<Loan> LendVersion(Core& core, int ram_folder, const std::string& path, uint64_t number) {
  TRY_VALUE(bytes, BytesInRam(core, path, number));
  Loan loan{.bytes = std::move(bytes)};
  std::map<uint32_t, size_t> files;  // By the number of the direct slot.
  for (const Extent& extent : loan.bytes.extents()) {
    const uint32_t slot = DirectSlot::NumberAt(extent.slot.position());
    if (files.try_emplace(slot, loan.files.size()).second) {
      const std::string name = slot == 0 ? SlotPool::kFileName : DirectSlot::FileName(slot);
      TRY_VALUE(file, OpenAt(ram_folder, name, O_RDONLY | O_NOFOLLOW));
      loan.files.push_back(std::move(file));
    }
    const Loan::Run run{extent.offset(), extent.length, files[slot],
                        DirectSlot::OffsetAt(extent.slot.position())};
    Loan::Run* last = loan.runs.empty() ? nullptr : &loan.runs.back();
    if (last != nullptr && last->file == run.file && last->offset + last->length == run.offset &&
        last->position + last->length == run.position) {
      last->length += run.length;
    } else {
      loan.runs.push_back(run);
    }
  }
  return loan;
}

}  // namespace tierfs

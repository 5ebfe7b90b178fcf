#include "tiering/ram/spill.h"

#include <algorithm>

#include "tiering/base/text.h"
#include "tiering/cold/cold_disk.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"

namespace tierfs {
namespace {

std::string PathOf(uint64_t number) { return JoinPath(layout::kSpill, std::to_string(number)); }

}  // namespace

Spill::~Spill() {
  const std::lock_guard lock(folder_.mutex_);
  folder_.unused_.push_back(number_);
}

std::string Spill::Path() const { return PathOf(number_); }

Result<std::shared_ptr<DiskFile>> Spill::Open() const {
  return folder_.files_.Open(number_, OpenMode::kReadWrite, [&] { return Path(); });
}

Result<std::shared_ptr<Spill>> SpillFolder::Create(bool to_cold) {
  Sweep();
  auto spill = std::make_shared<Spill>(*this, ++last_number_, to_cold);
  if (to_cold) {
    if (cold_ == nullptr) return Fail(ENOMEDIUM);
    TRY(cold_->CreateCold(spill->Path(), [](Disk& cold, const std::string& path) {
      return cold.Open(path, OpenMode::kCreate).and_then(&DiskFile::GetStat);
    }));
    return spill;
  }
  TRY(files_.Open(spill->number(), OpenMode::kCreate, [&] { return spill->Path(); }));
  return spill;
}

void SpillFolder::Sweep() {
  std::vector<uint64_t> unused;
  {
    const std::lock_guard lock(mutex_);
    unused.swap(unused_);
  }
  for (const uint64_t number : unused) {
    files_.Close(number);
    // A file that cannot be deleted now is deleted by the next mount.
    std::ignore = disk_.Unlink(PathOf(number));
  }
}

bool SpillFolder::NeedsSweep() {
  const std::lock_guard lock(mutex_);
  return !unused_.empty();
}

std::shared_ptr<Spill> SpillFolder::Adopt(uint64_t number) {
  last_number_ = std::max(last_number_.load(), number);
  std::shared_ptr<Spill> spill = adopted_[number].lock();
  if (spill) return spill;
  const bool is_cold = cold_ != nullptr && cold_->Find(PathOf(number)).value_or(Found{}).link;
  adopted_[number] = spill = std::make_shared<Spill>(*this, number, is_cold);
  return spill;
}

Status SpillFolder::FinishAdoption() {
  std::set<std::string> in_use;
  for (const auto& [number, spill] : std::exchange(adopted_, {})) {
    if (!spill.expired()) in_use.insert(std::to_string(number));
  }
  TRY_VALUE(entries, disk_.List(layout::kSpill));
  for (const DirEntry& entry : entries) {
    if (!in_use.contains(entry.name)) TRY(RemoveTree(disk_, JoinPath(layout::kSpill, entry.name)));
  }
  return {};
}

}  // namespace tierfs

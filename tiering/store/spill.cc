#include "tiering/store/spill.h"

#include <algorithm>

#include "tiering/base/text.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"
#include "tiering/disk/stored.h"
#include "tiering/volumes/cold_disk.h"

namespace tierfs {
namespace {

constexpr FileFormat kNameFormat{"tierfs spill name\n", 1, "the name of a spill"};
constexpr const char* kNameEnding = ".name";

}  // namespace

Spill::~Spill() {
  const std::lock_guard lock(folder_.mutex_);
  folder_.unused_.emplace_back(number_, !name_.empty());
}

std::string Spill::PathOf(uint64_t number) {
  return JoinPath(layout::kSpill, std::to_string(number));
}

void Spill::SetSafety(Safety safety) {
  Safety before = safety_;
  while (before != kLost && !safety_.compare_exchange_weak(before, safety)) {
  }
}

Status Spill::CheckLength(const std::function<Result<Stat>()>& examine) {
  const std::lock_guard lock(size_mutex_);
  TRY_VALUE(stat, examine());
  if (stat.st_dev == kOutOfReach || std::cmp_greater_equal(stat.st_size, size_)) return {};
  safety_ = kLost;
  return Fail(EIO, "read", Path());
}

Result<std::shared_ptr<DiskFile>> Spill::Open() {
  TRY_VALUE(file, folder_.files_.Open(number_, OpenMode::kReadWrite, [&] { return Path(); }));
  TRY(CheckLength([&] { return file->GetStat(); }));
  return std::move(file);
}

Status Spill::Change(uint64_t size_after, const std::function<Status(DiskFile&)>& change) {
  if (safety_ == kLost) return Fail(EIO, "write", Path());
  TRY_VALUE(file, Open());
  std::unique_lock lock(size_mutex_);
  size_ = std::min(size_, size_after);
  lock.unlock();
  Status changed = change(*file);
  unsynced_ = true;
  lock.lock();
  if (changed) size_ = size_after;
  return changed;
}

Status Spill::Sync() {
  const std::lock_guard one_at_a_time(sync_mutex_);
  if (safety_ == kLost) return Fail(EIO, "sync", Path());
  // Only the descriptor that wrote the bytes is sure to hear of their loss.
  TRY_VALUE(file, Open());
  if (Status synced = unsynced_.exchange(false) ? file->Sync() : Status(); !synced) {
    safety_ = kLost;
    return synced;
  }
  // A disk may have come back without them, while the descriptor still shows the old file.
  return CheckLength([&] { return folder_.disk_.GetStat(Path()); });
}

Status Spill::Preserve(const std::string& name) {
  TRY(Sync());
  const std::lock_guard one_at_a_time(sync_mutex_);
  if (name == name_) return {};
  if (is_cold_) TRY(folder_.cold_->SyncCold({Path()}));
  TRY(WriteStored(folder_.disk_, Path() + kNameEnding, kNameFormat, name));
  name_ = name;
  return {};
}

Result<std::shared_ptr<Spill>> SpillFolder::Create(bool to_cold) {
  Sweep();
  auto spill = std::make_shared<Spill>(*this, ++last_number_, to_cold, 0);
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
  decltype(unused_) unused;
  {
    const std::lock_guard lock(mutex_);
    unused.swap(unused_);
  }
  for (const auto& [number, has_name] : unused) {
    files_.Close(number);
    // A file that cannot be deleted now is deleted by the next mount.
    if (has_name) std::ignore = disk_.Unlink(Spill::PathOf(number) + kNameEnding);
    std::ignore = disk_.Unlink(Spill::PathOf(number));
  }
}

bool SpillFolder::NeedsSweep() {
  const std::lock_guard lock(mutex_);
  return !unused_.empty();
}

std::shared_ptr<Spill> SpillFolder::Adopt(uint64_t number, uint64_t size) {
  last_number_ = std::max(last_number_.load(), number);
  std::shared_ptr<Spill> spill = adopted_[number].lock();
  if (spill) return spill;
  const bool is_cold =
      cold_ != nullptr && cold_->Find(Spill::PathOf(number)).value_or(Found{}).link;
  adopted_[number] = spill = std::make_shared<Spill>(*this, number, is_cold, size);
  return spill;
}

Result<std::map<std::string, std::string>> SpillFolder::ListUnclaimed() {
  std::map<std::string, std::string> names;
  TRY_VALUE(entries, disk_.List(layout::kSpill));
  for (const DirEntry& entry : entries) {
    const std::string path = JoinPath(layout::kSpill, entry.name);
    auto name = ReadStored<std::string>(disk_, path + kNameEnding, kNameFormat);
    if (FailedWith(name, EBADMSG)) name = "unnamed-" + entry.name;
    if (!name) return Fail(name.error());
    if (!*name) continue;
    // One with another link has been published, or set aside.
    TRY_VALUE(stat, disk_.GetStat(path));
    if (stat.st_nlink == 1) names[path] = **name;
  }
  for (const auto& [number, spill] : adopted_) names.erase(Spill::PathOf(number));
  return names;
}

Status SpillFolder::FinishAdoption() {
  std::set<std::string> in_use;
  for (const auto& [number, spill] : std::exchange(adopted_, {})) {
    const std::shared_ptr<Spill> held = spill.lock();
    if (!held) continue;
    in_use.insert(std::to_string(number));
    const auto name = ReadStored<std::string>(disk_, held->Path() + kNameEnding, kNameFormat);
    held->name_ = name.value_or(std::nullopt).value_or("");
    if (!held->name_.empty()) in_use.insert(std::to_string(number) + kNameEnding);
  }
  TRY_VALUE(entries, disk_.List(layout::kSpill));
  for (const DirEntry& entry : entries) {
    if (!in_use.contains(entry.name)) TRY(RemoveTree(disk_, JoinPath(layout::kSpill, entry.name)));
  }
  return {};
}

}  // namespace tierfs

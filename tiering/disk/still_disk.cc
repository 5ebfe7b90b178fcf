#include "tiering/disk/still_disk.h"

#include <fcntl.h>

#include "tiering/base/log.h"
#include "tiering/base/text.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"

namespace tierfs {
namespace {

std::string AsidePath(uint64_t key) { return JoinPath(layout::kViews, std::to_string(key)); }

}  // namespace

class StillDisk::File final : public ForwardingFile {
 public:
  File(StillDisk& disk, std::string path, std::shared_ptr<DiskFile> inner)
      : ForwardingFile(std::move(inner)), disk_(disk), path_(std::move(path)) {}

  Status Write(uint64_t offset, std::string_view bytes) override {
    return From(offset, [&] { return inner().Write(offset, bytes); });
  }
  Status Resize(uint64_t size) override {
    return From(size, [&] { return inner().Resize(size); });
  }
  Status Allocate(int mode, uint64_t offset, uint64_t length) override {
    const bool only_reserves = (mode & ~FALLOC_FL_KEEP_SIZE) == 0;
    return From(only_reserves ? UINT64_MAX : offset,
                [&] { return inner().Allocate(mode, offset, length); });
  }

 private:
  Status From(uint64_t offset, const std::function<Status()>& change) {
    return disk_.Change([&] { return disk_.Overwritten(inner(), path_, offset); }, true, change);
  }

  StillDisk& disk_;
  const std::string path_;
};

StillDisk::Halt StillDisk::HaltChanges() {
  const std::lock_guard turn(turnstile_);
  return Halt(mutex_);
}

std::shared_lock<std::shared_mutex> StillDisk::Share() {
  const std::lock_guard turn(turnstile_);
  return std::shared_lock(mutex_);
}

void StillDisk::Hold(const Halt& /*halt*/, uint64_t key, const std::string& path,
                     const Identity& identity, bool is_inherited) {
  const Place place = is_inherited && inner().GetStat(AsidePath(key)) ? kLinked : kInPlace;
  const Held& held = held_[key] = {path, identity, place};
  by_path_.emplace(held.path, key);
  by_inode_.emplace(identity.inode, key);
}

Status StillDisk::HoldCopy(uint64_t key, const std::function<Status(DiskFile&)>& write) {
  TRY(WriteCopy(key, write));
  const Halt halt = HaltChanges();
  held_[key].place = kCopied;
  return {};
}

void StillDisk::Release(uint64_t first, uint64_t end) {
  Halt halt = HaltChanges();
  const auto is_released = [&](const auto& listed) {
    return listed.second >= first && listed.second < end;
  };
  std::erase_if(by_path_, is_released);
  std::erase_if(by_inode_, is_released);
  std::map<uint64_t, Held> released;
  for (auto next = held_.lower_bound(first); next != held_.end() && next->first < end;)
    released.insert(held_.extract(next++));
  halt.unlock();
  for (const auto& [key, held] : released) {
    files_.Close(key);
    if (held.place != kInPlace) std::ignore = inner().Unlink(AsidePath(key));  // Or the next mount.
  }
}

Result<std::shared_ptr<DiskFile>> StillDisk::OpenHeld(uint64_t key, const Held& held) {
  if (held.place == kLost) return Fail(EIO);
  TRY_VALUE(file, files_.Open(key, OpenMode::kRead,
                              [&] { return held.place == kInPlace ? held.path : AsidePath(key); }));
  if (held.place != kInPlace) return std::move(file);
  TRY_VALUE(stat, file->GetStat());
  if (!held.identity.MayHaveInodeOf(stat)) return Fail(EIO);
  return std::move(file);
}

Status StillDisk::ReadHeld(uint64_t key, uint64_t offset, std::span<char> out) {
  const auto shared = Share();
  const auto held = held_.find(key);
  if (held == held_.end()) return Fail(ESTALE);
  const auto file = OpenHeld(key, held->second);
  if (!file || (*file)->Read(offset, out) != out.size()) return Fail(EIO);
  return {};
}

Status StillDisk::WriteCopy(uint64_t key, const std::function<Status(DiskFile&)>& write) {
  SyncBatch unsynced(inner());  // No view outlasts a power cut.
  TRY(MakeFolders(inner(), layout::kViews, unsynced));
  const std::string partial = AsidePath(key) + kReplacementEnding;
  std::ignore = inner().Unlink(partial);
  TRY_VALUE(copy, inner().Open(partial, OpenMode::kCreate));
  Status written = write(*copy).and_then([&] { return inner().Rename(partial, AsidePath(key)); });
  if (!written) std::ignore = inner().Unlink(partial);
  return written;
}

// A failure is the view's loss, and must not stop the change.
void StillDisk::SetAside(uint64_t key, bool overwrites) {
  Held& held = held_.at(key);
  SyncBatch unsynced(inner());
  if (!overwrites && traits().hard_links && OpenHeld(key, held) &&
      MakeFolders(inner(), layout::kViews, unsynced) && inner().Link(held.path, AsidePath(key))) {
    held.place = kLinked;
    return;
  }
  const Status copied = WriteCopy(key, [&](DiskFile& copy) -> Status {
    TRY_VALUE(file, OpenHeld(key, held));
    return CopyBytes(*file, copy, 0, held.identity.size, Uncounted);
  });
  files_.Close(key);
  held.place = copied ? kCopied : kLost;
  if (copied) return;
  on_lost_(key);
  LogWarning("a view has lost " + Printable(held.path) + ": " + copied.error().Message());
}

Status StillDisk::Change(const std::function<Keys()>& endangered, bool overwrites,
                         const std::function<Status()>& change) {
  const auto counted = [&] {
    Status changed = change();
    ++changes_;
    return changed;
  };
  if (const auto shared = Share(); held_.empty() || endangered().empty()) return counted();
  const Halt halt = HaltChanges();
  for (const uint64_t key : endangered()) {
    if (held_.at(key).place < kCopied) SetAside(key, overwrites);
  }
  return counted();
}

void StillDisk::AddInPlace(const std::string& top, Keys& keys) const {
  const auto add = [&](auto next, auto end) {
    for (; next != end; ++next) {
      if (held_.at(next->second).place == kInPlace) keys.push_back(next->second);
    }
  };
  add(by_path_.lower_bound(top), by_path_.upper_bound(top));
  add(by_path_.lower_bound(top + '/'), by_path_.lower_bound(top + char('/' + 1)));
}

// The file is known by the path that it was opened at too, since not every disk keeps its inodes.
StillDisk::Keys StillDisk::Overwritten(DiskFile& file, const std::string& path,
                                       uint64_t from) const {
  Keys keys;
  AddInPlace(path, keys);
  const uint64_t inode = file.GetStat().value_or(Stat{}).st_ino;
  for (auto [next, end] = by_inode_.equal_range(inode); next != end; ++next)
    keys.push_back(next->second);
  std::erase_if(keys, [&](uint64_t key) {
    return held_.at(key).place >= kCopied || held_.at(key).identity.size <= from;
  });
  return keys;
}

Result<std::shared_ptr<DiskFile>> StillDisk::Open(const std::string& path, OpenMode mode) {
  TRY_VALUE(file, inner().Open(path, mode));
  if (mode == OpenMode::kRead) return std::move(file);
  return std::make_shared<File>(*this, path, std::move(file));
}

Status StillDisk::Rename(const std::string& from, const std::string& to) {
  const auto endangered = [&] {
    Keys keys;
    AddInPlace(from, keys);
    if (to != from) AddInPlace(to, keys);
    return keys;
  };
  return Change(endangered, false, [&] { return inner().Rename(from, to); });
}

Status StillDisk::Replace(const std::string& path, const std::function<Status()>& replace) {
  const auto endangered = [&] {
    Keys keys;
    AddInPlace(path, keys);
    return keys;
  };
  return Change(endangered, false, replace);
}

Status StillDisk::Unlink(const std::string& path) {
  return Replace(path, [&] { return inner().Unlink(path); });
}

}  // namespace tierfs

#include "tests/tiering/support/sim_disk.h"

#include "tiering/disk/disk_util.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "tiering/base/text.h"

namespace tierfs {
namespace {

constexpr uint64_t kTop = 1;
constexpr FileTime kTick = 1'000'000;

template <typename Names>
auto EntriesOf(Names& names, uint64_t folder) {
  return std::pair(names.lower_bound({folder, ""}), names.lower_bound({folder + 1, ""}));
}

template <typename Names, typename Change>
void Apply(Names& names, const Change& change) {
  for (const auto& [name, inode] : change.sets) {
    if (inode == 0) {
      names.erase(name);
    } else {
      names[name] = inode;
    }
  }
}

void Overwrite(std::string& bytes, uint64_t offset, std::string_view with) {
  bytes.resize(std::max(bytes.size(), offset + with.size()));
  bytes.replace(offset, with.size(), with);
}

}  // namespace

class SimDisk::File final : public DiskFile {
 public:
  File(SimDisk& disk, uint64_t inode, std::string path)
      : disk_(disk), inode_(inode), path_(std::move(path)) {}

  Result<size_t> Read(uint64_t offset, std::span<char> out) override {
    TRY_VALUE(lock, disk_.Begin("read", path_));
    return offset < bytes().size() ? bytes().copy(out.data(), out.size(), offset) : 0;
  }
  Status Write(uint64_t offset, std::string_view with) override {
    TRY_VALUE(lock, disk_.Begin("write", path_));
    disk_.state_.bytes_written += with.size();
    return disk_.Edit(inode_, [&](std::string& all) { Overwrite(all, offset, with); });
  }
  Status Append(std::string_view with) override {
    TRY_VALUE(lock, disk_.Begin("write", path_));
    disk_.state_.bytes_written += with.size();
    return disk_.Edit(inode_, [&](std::string& all) { all += with; });
  }
  Status Resize(uint64_t size) override {
    TRY_VALUE(lock, disk_.Begin("resize", path_));
    return disk_.Edit(inode_, [&](std::string& all) { all.resize(size); });
  }
  Status Allocate(int mode, uint64_t offset, uint64_t length) override {
    TRY_VALUE(lock, disk_.Begin("allocate", path_));
    return disk_.Edit(inode_, [&](std::string& all) {
      const size_t size =
          (mode & FALLOC_FL_KEEP_SIZE) != 0 ? all.size() : std::max(all.size(), offset + length);
      if ((mode & ~FALLOC_FL_KEEP_SIZE) != 0) Overwrite(all, offset, std::string(length, '\0'));
      all.resize(size);
    });
  }
  Result<uint64_t> Seek(uint64_t offset, int whence) override {
    TRY_VALUE(lock, disk_.Begin("seek", path_));
    if (offset >= bytes().size()) return Fail(ENXIO);
    return whence == SEEK_DATA ? offset : bytes().size();
  }
  Result<Stat> GetStat() override {
    const std::lock_guard lock(disk_.mutex_);  // fstat needs no I/O, so it cannot fail.
    return disk_.StatOf(inode_);
  }
  Status SyncData() override { return Sync(); }
  Status Sync() override {
    auto lock = disk_.Begin("sync", path_);
    if (lock) {
      disk_.SyncInode(inode_);
      return {};
    }
    const std::lock_guard relock(disk_.mutex_);
    disk_.state_.inodes.at(inode_).lost_bytes = true;
    return Fail(lock.error());
  }

 private:
  const std::string& bytes() const { return *disk_.state_.inodes.at(inode_).now.bytes; }

  SimDisk& disk_;
  uint64_t inode_;
  std::string path_;
};

SimDisk::SimDisk(const DiskTraits& traits) : traits_(traits) {
  const Contents top{{S_IFDIR | 0755, geteuid(), getegid()}};
  state_.inodes[state_.last_inode = kTop] = {top, top};
}

void SimDisk::SetHook(Hook hook) {
  const std::lock_guard lock(mutex_);
  hook_ = std::move(hook);
}

void SimDisk::SetCapacity(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  state_.capacity = bytes;
}

uint64_t SimDisk::bytes_written() const {
  const std::lock_guard lock(mutex_);
  return state_.bytes_written;
}

uint64_t SimDisk::changes() const {
  const std::lock_guard lock(mutex_);
  return state_.changes;
}

Result<std::unique_lock<std::mutex>> SimDisk::Begin(const char* call, const std::string& path) {
  std::unique_lock lock(mutex_);
  if (const Hook hook = hook_) {
    if (const int code = WithoutLock(lock, [&] { return hook(call, path); }))
      return Fail(code, call, path);
  }
  return lock;
}

bool SimDisk::IsFolder(uint64_t inode) const {
  return S_ISDIR(state_.inodes.at(inode).now.metadata.mode);
}

bool SimDisk::HasEntries(uint64_t folder) const {
  const auto [first, last] = EntriesOf(state_.names, folder);
  return first != last;
}

Result<SimDisk::Name> SimDisk::Locate(std::string_view path) const {
  TRY_VALUE(folder, Find(FolderOf(path)));
  if (!IsFolder(folder)) return Fail(ENOTDIR, "find", std::string(path));
  return Name(folder, NameOf(path));
}

Result<uint64_t> SimDisk::Find(std::string_view path) const {
  if (path.empty()) return kTop;
  TRY_VALUE(name, Locate(path));
  const auto found = state_.names.find(name);
  if (found == state_.names.end()) return Fail(ENOENT, "find", std::string(path));
  return found->second;
}

Stat SimDisk::StatOf(uint64_t inode) const {
  const auto& [metadata, bytes] = state_.inodes.at(inode).now;
  Stat stat{};
  stat.st_ino = inode + state_.renumbered_by;
  if (!traits_.lasting_inodes) stat.st_dev = kRenumbering;
  stat.st_mode = metadata.mode;
  stat.st_uid = metadata.uid;
  stat.st_gid = metadata.gid;
  stat.st_size = std::ssize(*bytes);
  stat.st_blocks = (stat.st_size + 511) / 512;
  stat.st_atim = ToTimespec(metadata.atime);
  stat.st_mtim = ToTimespec(metadata.mtime);
  stat.st_nlink =
      IsFolder(inode) ? 1 : std::ranges::count(state_.names, inode, &Names::value_type::second);
  return stat;
}

void SimDisk::Change(NameChange change) {
  ++state_.changes;
  Apply(state_.names, change);
  for (const auto& [name, inode] : change.sets)
    state_.inodes.at(name.first).now.metadata.mtime = (state_.clock += kTick);
  state_.unsynced.push_back(std::move(change));
}

Result<uint64_t> SimDisk::Create(const std::string& path, mode_t mode) {
  TRY_VALUE(name, Locate(path));
  if (state_.names.contains(name)) return Fail(EEXIST, "create", path);
  const Contents empty{{mode, geteuid(), getegid(), true, state_.clock, (state_.clock += kTick)}};
  const uint64_t inode = ++state_.last_inode;
  state_.inodes[inode] = {empty, empty};
  Change({{{name, inode}}, S_ISDIR(mode) ? inode : 0});
  return inode;
}

uint64_t SimDisk::BytesBeside(uint64_t inode) const {
  std::set<uint64_t> linked;
  uint64_t used = 0;
  for (const auto& [name, other] : state_.names) {
    if (other != inode && linked.insert(other).second)
      used += state_.inodes.at(other).now.bytes->size();
  }
  return used;
}

Status SimDisk::Edit(uint64_t inode, const std::function<void(std::string&)>& edit) {
  Contents& contents = state_.inodes.at(inode).now;
  std::string bytes = *contents.bytes;
  edit(bytes);
  const uint64_t used = bytes.size() + BytesBeside(inode);
  if (bytes.size() > contents.bytes->size() && used > state_.capacity) return Fail(ENOSPC, "write");
  contents.bytes = std::make_shared<std::string>(std::move(bytes));
  contents.metadata.mtime = (state_.clock += kTick);
  ++state_.changes;
  return {};
}

// Makes the chosen changes durable, with the earlier ones that they depend on.
void SimDisk::Persist(std::vector<bool> chosen) {
  std::set<Name> names;
  std::set<uint64_t> emptied;
  bool folder_moved = false;
  for (size_t i = chosen.size(); i-- > 0;) {
    const NameChange& change = state_.unsynced[i];
    const bool moves_folder = change.folder != 0 && change.sets.size() == 2;
    for (const auto& [name, inode] : change.sets) {
      if (names.contains(name) || emptied.contains(name.first) || (moves_folder && folder_moved))
        chosen[i] = true;
    }
    if (!chosen[i]) continue;
    for (const auto& [name, inode] : change.sets) names.insert(name);
    folder_moved = folder_moved || moves_folder;
    if (change.folder != 0 && !moves_folder && change.sets.front().second == 0)
      emptied.insert(change.folder);
  }
  std::vector<NameChange> rest;
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (chosen[i]) {
      Apply(state_.synced_names, state_.unsynced[i]);
    } else {
      rest.push_back(std::move(state_.unsynced[i]));
    }
  }
  state_.unsynced = std::move(rest);
}

void SimDisk::SyncInode(uint64_t number) {
  Inode& inode = state_.inodes.at(number);
  inode.synced.metadata = inode.now.metadata;
  if (!inode.lost_bytes) inode.synced.bytes = inode.now.bytes;
  if (!IsFolder(number)) return;
  std::vector<bool> chosen;
  for (const NameChange& change : state_.unsynced) {
    chosen.push_back(std::ranges::any_of(
        change.sets, [&](const auto& set) { return set.first.first == number; }));
  }
  Persist(std::move(chosen));
}

void SimDisk::FixInPlace(const std::string& folder) {
  const std::lock_guard lock(mutex_);
  state_.inodes.at(Find(folder).value()).is_fixed = true;
}

void SimDisk::Protect(const std::string& folder) {
  const std::lock_guard lock(mutex_);
  state_.protected_folder = folder;
}

Status SimDisk::CheckChangeable(const std::string& path) {
  const std::lock_guard lock(mutex_);
  if (state_.protected_folder.empty() || !IsWithin(path, state_.protected_folder)) return {};
  return Fail(EPERM, "change", path);
}

std::unique_ptr<SimDisk> SimDisk::Clone() const {
  auto clone = std::make_unique<SimDisk>(traits_);
  const std::lock_guard lock(mutex_);
  clone->state_ = state_;
  if (!traits_.lasting_inodes) ++clone->state_.renumbered_by;
  return clone;
}

std::unique_ptr<SimDisk> SimDisk::AfterPowerCut(std::mt19937_64& random) const {
  std::unique_ptr<SimDisk> disk = Clone();
  State& state = disk->state_;
  const uint64_t share = random() % 5;  // In quarters: from losing all that is unsynced to none.
  const auto survives = [&] { return random() % 4 < share; };
  std::vector<bool> chosen;
  for (size_t i = 0; i < state.unsynced.size(); ++i) chosen.push_back(survives());
  disk->Persist(std::move(chosen));
  state.unsynced.clear();

  // What no name leads to is gone.
  state.names.clear();
  std::map<uint64_t, Inode> inodes;
  for (std::vector<uint64_t> open = {kTop}; !open.empty();) {
    const uint64_t number = open.back();
    open.pop_back();
    if (!inodes.try_emplace(number, state.inodes.at(number)).second) continue;
    for (auto [entry, last] = EntriesOf(state.synced_names, number); entry != last; ++entry) {
      state.names.insert(*entry);
      open.push_back(entry->second);
    }
  }
  for (auto& [number, inode] : inodes) {
    if (survives()) inode.synced.metadata = inode.now.metadata;
    if (inode.now.bytes != inode.synced.bytes && survives()) {
      std::string bytes = *inode.now.bytes;
      const std::string& old = *inode.synced.bytes;
      const size_t intact = std::ranges::mismatch(bytes, old).in1 - bytes.begin();
      if (intact < bytes.size() && (inode.lost_bytes || !survives()))
        bytes[intact + random() % (bytes.size() - intact)] ^= 0x55;
      inode.synced.bytes = std::make_shared<std::string>(std::move(bytes));
    }
    inode = {inode.synced, inode.synced, false, inode.is_fixed};
  }
  state.inodes = std::move(inodes);
  state.synced_names = state.names;
  return disk;
}

Result<Space> SimDisk::GetSpace() {
  TRY_VALUE(lock, Begin("statfs", ""));
  const uint64_t blocks = state_.capacity / 4096;
  const uint64_t free = blocks - std::min(blocks, (BytesBeside(0) + 4095) / 4096);
  return Space{
      .f_bsize = 4096, .f_frsize = 4096, .f_blocks = blocks, .f_bfree = free, .f_bavail = free};
}

Result<Stat> SimDisk::GetStat(const std::string& path) {
  TRY_VALUE(lock, Begin("stat", path));
  TRY_VALUE(inode, Find(path));
  return StatOf(inode);
}

Result<std::vector<DirEntry>> SimDisk::List(const std::string& path) {
  TRY_VALUE(lock, Begin("list", path));
  TRY_VALUE(folder, Find(path));
  if (!IsFolder(folder)) return Fail(ENOTDIR, "list", path);
  std::vector<DirEntry> entries;
  for (auto [entry, last] = EntriesOf(state_.names, folder); entry != last; ++entry) {
    entries.push_back({entry->first.second, entry->second + state_.renumbered_by,
                       state_.inodes.at(entry->second).now.metadata.mode & S_IFMT});
  }
  return entries;
}

Result<std::string> SimDisk::ReadLink(const std::string& path) {
  TRY_VALUE(lock, Begin("readlink", path));
  TRY_VALUE(inode, Find(path));
  return *state_.inodes.at(inode).now.bytes;
}

Result<Xattrs> SimDisk::ReadXattrs(const std::string& path) {
  TRY_VALUE(lock, Begin("getxattr", path));
  TRY_VALUE(inode, Find(path));
  return state_.inodes.at(inode).now.metadata.xattrs.value_or(Xattrs());
}

Result<std::shared_ptr<DiskFile>> SimDisk::Open(const std::string& path, OpenMode mode) {
  TRY_VALUE(lock, Begin(mode == OpenMode::kCreate ? "create" : "open", path));
  TRY_VALUE(inode, mode == OpenMode::kCreate ? Create(path, S_IFREG | 0600) : Find(path));
  if (IsFolder(inode)) return Fail(EISDIR, "open", path);
  return std::make_shared<File>(*this, inode, path);
}

Result<Stat> SimDisk::WriteFile(const std::string& path, const Image& image,
                                const Metadata& metadata, const OnWritten& on_written) {
  TRY_VALUE(file, Open(path, OpenMode::kCreate));
  for (const Piece& piece : image.pieces) {
    TRY(file->Write(piece.offset, piece.bytes));
    TRY(on_written(piece.bytes.size()));
  }
  if (file->GetStat()->st_size != static_cast<off_t>(image.size)) TRY(file->Resize(image.size));
  return SetMetadata(path, metadata);
}

Status SimDisk::MakeNode(const std::string& path, mode_t mode, dev_t /*device*/,
                         const std::string& target) {
  TRY_VALUE(lock, Begin("create", path));
  TRY_VALUE(number, Create(path, mode));
  Inode& inode = state_.inodes.at(number);
  inode.now.bytes = inode.synced.bytes = std::make_shared<std::string>(target);
  return {};
}

Status SimDisk::Reflink(const std::string& from, const std::string& path) {
  TRY(Begin("reflink", path));
  TRY_VALUE(bytes, ReadSmallFile(*this, from));
  TRY_VALUE(copy, Open(path, OpenMode::kCreate));
  return traits_.reflinks ? copy->Write(0, bytes) : Fail(EOPNOTSUPP, "clone", from);
}

Status SimDisk::Link(const std::string& from, const std::string& path) {
  TRY_VALUE(lock, Begin("link", path));
  TRY_VALUE(inode, Find(from));
  TRY_VALUE(name, Locate(path));
  if (state_.names.contains(name)) return Fail(EEXIST, "link", path);
  if (!traits_.hard_links || IsFolder(inode)) return Fail(EPERM, "link", path);
  Change({{{name, inode}}});
  return {};
}

Result<Stat> SimDisk::SetMetadata(const std::string& path, const Metadata& metadata) {
  TRY_VALUE(lock, Begin("setattr", path));
  TRY_VALUE(inode, Find(path));
  Metadata& stored = state_.inodes.at(inode).now.metadata;
  const Metadata old = std::exchange(stored, metadata);
  if (!metadata.set_times) std::tie(stored.atime, stored.mtime) = std::tie(old.atime, old.mtime);
  if (!metadata.xattrs) stored.xattrs = old.xattrs;
  ++state_.changes;
  return StatOf(inode);
}

Status SimDisk::Rename(const std::string& from, const std::string& to) {
  TRY_VALUE(lock, Begin("rename", to));
  TRY_VALUE(source, Locate(from));
  TRY_VALUE(target, Locate(to));
  TRY_VALUE(inode, Find(from));
  const Result<uint64_t> old = Find(to);
  if (old && *old == inode) return {};
  if (state_.inodes.at(inode).is_fixed) return Fail(EXDEV, "rename", to);
  if (IsWithin(to, from)) return Fail(EINVAL, "rename", to);
  if (old && IsFolder(*old) != IsFolder(inode))
    return Fail(IsFolder(inode) ? ENOTDIR : EISDIR, "rename", to);
  if (old && HasEntries(*old)) return Fail(ENOTEMPTY, "rename", to);
  Change({{{source, 0}, {target, inode}}, IsFolder(inode) ? inode : 0});
  return {};
}

Status SimDisk::Unlink(const std::string& path) {
  TRY_VALUE(lock, Begin("unlink", path));
  TRY_VALUE(inode, Find(path));
  if (IsFolder(inode)) return Fail(EISDIR, "unlink", path);
  Change({{{*Locate(path), 0}}});
  return {};
}

Status SimDisk::RemoveFolder(const std::string& path) {
  TRY_VALUE(lock, Begin("rmdir", path));
  TRY_VALUE(inode, Find(path));
  if (!IsFolder(inode) || HasEntries(inode))
    return Fail(IsFolder(inode) ? ENOTEMPTY : ENOTDIR, "rmdir", path);
  Change({{{*Locate(path), 0}}, inode});
  return {};
}

Status SimDisk::Sync(const std::string& path) {
  std::unique_lock lock(mutex_);
  TRY_VALUE(inode, Find(path));
  lock.unlock();
  return File(*this, inode, path).Sync();
}

Status SimDisk::SyncAll() {
  TRY_VALUE(lock, Begin("sync", ""));
  if (!traits_.sync_all) return {};
  Persist(std::vector<bool>(state_.unsynced.size(), true));
  for (auto& [number, inode] : state_.inodes) SyncInode(number);
  return {};
}

}  // namespace tierfs

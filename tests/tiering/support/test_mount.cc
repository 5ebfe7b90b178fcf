#include "tests/tiering/support/test_mount.h"

#include <fmt/core.h>
#include <libdeflate.h>

#include <bit>
#include <filesystem>

#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"
#include "tiering/disk/posix_disk.h"

namespace tierfs {
namespace {

Credentials Me() { return {geteuid(), getegid()}; }

std::string Describe(const Stat& stat, std::string_view bytes, const Xattrs& xattrs) {
  std::string text = fmt::format("{:o}", stat.st_mode);
  if (!S_ISDIR(stat.st_mode)) {
    text += fmt::format(" {} bytes {} #{:x}", bytes.size(), Printable(bytes.substr(0, 24)),
                        std::hash<std::string_view>()(bytes));
  }
  for (const auto& [name, value] : xattrs) text += fmt::format(" {}={}", name, value);
  return text;
}

}  // namespace

TempFolder::TempFolder(const std::string& parent) : path_(parent + "/tierfs-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot create " + path_);
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::unique_ptr<Disk> TempFolder::AsDisk() const {
  return Must(PosixDisk::Create(Must(OpenAt(AT_FDCWD, path_, O_RDONLY | O_DIRECTORY))));
}

std::optional<std::string> BytesOnDisk(Disk& disk, const std::string& path) {
  Result<std::string> bytes = ReadSmallFile(disk, path);
  if (IsMissing(bytes)) return std::nullopt;
  return Must(std::move(bytes));
}

std::string DescribeFile(Disk& disk, const std::string& path) {
  const Stat stat = Must(disk.GetStat(path));
  const std::string bytes = S_ISREG(stat.st_mode)   ? Must(ReadSmallFile(disk, path))
                            : S_ISLNK(stat.st_mode) ? Must(disk.ReadLink(path))
                                                    : "";
  return Describe(stat, bytes, Must(disk.ReadXattrs(path)));
}

Snapshot SnapshotOf(Disk& disk) {
  Snapshot snapshot;
  Must(Walk(disk, "", [&](const std::string& path, const DirEntry& /*entry*/) {
    if (path != layout::kOwn) snapshot[path] = DescribeFile(disk, path);
    return path != layout::kOwn;
  }));
  return snapshot;
}

std::string BytesPart(const std::string& text) {
  const size_t begin = text.find(' ');
  return begin == std::string::npos || text.starts_with("40")
             ? ""
             : text.substr(begin, text.find(" user.") - begin);
}

// Looks paths up, and forgets what it looked up when it ends.
class TestMount::Walker {
 public:
  explicit Walker(TestMount& mount) : names_(mount.engine_->names()) { mount.CheckInvariants(); }
  ~Walker() {
    for (; !referred_.empty(); referred_.pop_back()) names_.Forget(referred_.back(), 1);
  }
  Walker(const Walker&) = delete;
  Walker& operator=(const Walker&) = delete;

  Result<NodeId> Keep(const Result<NodeInfo>& info) {
    if (!info) return Fail(info.error());
    return referred_.emplace_back(info->id);
  }
  Result<NodeId> Find(std::string_view path) {
    if (path.empty()) return kRootId;
    TRY_VALUE(folder, Parent(path));
    return Keep(names_.Lookup(folder, NameOf(path)));
  }
  Result<NodeId> Parent(std::string_view path) { return Find(FolderOf(path)); }

 private:
  Names& names_;
  std::vector<NodeId> referred_;
};

Result<std::unique_ptr<TestMount>> TestMount::Open(Disk& disk, Clock& clock,
                                                   const std::string& ram_parent,
                                                   const Settings& settings,
                                                   const DiskOpener& open) {
  TRY_VALUE(engine, Engine::Open(settings, disk, clock, ram_parent, open));
  return std::unique_ptr<TestMount>(new TestMount(std::move(engine)));
}

// Each check looks at every node, so a long test gets fewer and fewer.
void TestMount::CheckInvariants() {
  const uint64_t step = ++steps_;
  if (step < 1000 || std::has_single_bit(step)) Must(engine_->CheckInvariants());
}

TestMount::~TestMount() = default;

Result<Handle*> TestMount::OpenFile(const std::string& path, int flags, mode_t mode) {
  Walker walker(*this);
  TRY_VALUE(folder, walker.Parent(path));
  const Result<NodeInfo> found = engine_->names().Lookup(folder, NameOf(path));
  Result<Opened> opened = Fail(EEXIST);
  if (!found) {
    if (!FailedWith(found, ENOENT) || (flags & O_CREAT) == 0) return Fail(found.error());
    opened = files().Create(folder, NameOf(path), {S_IFREG | mode, Me()}, flags);
  } else if ((flags & O_EXCL) == 0) {
    opened = files().Open(found->id, flags);
  }
  if (!opened) {
    std::ignore = walker.Keep(found);
    return Fail(opened.error());
  }
  const std::lock_guard lock(mutex_);
  handles_[opened->handle] = found ? found->id : opened->info.id;
  return opened->handle;
}

Status TestMount::Write(Handle* handle, uint64_t offset, std::string_view bytes) {
  for (size_t done = 0; done < bytes.size(); done += kMiB) {
    const Mutation write{.offset = offset + done, .bytes = bytes.substr(done, kMiB)};
    if (!files().ContinueSave(*handle, write, {}, [] {})) TRY(files().Mutate(*handle, write));
  }
  return {};
}

Status TestMount::Append(Handle* handle, std::string_view bytes) {
  const auto size = static_cast<uint64_t>(engine_->attributes().Get(handle->node->id).st_size);
  return files().Mutate(*handle, {.offset = size, .bytes = bytes, .append = true});
}

Result<std::string> TestMount::Read(Handle* handle) {
  std::string bytes;
  for (size_t before = SIZE_MAX; std::exchange(before, bytes.size()) != bytes.size();) {
    TRY(files().Read(*handle, bytes.size(), kMiB, [&](auto views) {
      for (const std::string_view view : views) bytes += view;
    }));
  }
  return bytes;
}

void TestMount::Release(Handle* handle) {
  std::unique_lock lock(mutex_);
  const NodeId node = handles_.extract(handle).mapped();
  lock.unlock();
  files().Release(handle);
  engine_->names().Forget(node, 1);
}

Status TestMount::Close(Handle* handle) {
  Status closed = files().Close(*handle);
  Release(handle);
  return closed;
}

Status TestMount::Save(const std::string& path, std::string_view bytes) {
  TRY_VALUE(handle, OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC));
  Status written = Write(handle, 0, bytes);
  TRY(Close(handle));
  return written;
}

Result<uint32_t> TestMount::Reserve(const std::string& path, std::string_view bytes,
                                    const std::optional<std::string>& folder) {
  const uint64_t replaces = GetStat(path).value_or(Stat{}).st_ino;
  for (;;) {
    TRY_VALUE(reservation, saver_->Reserve(bytes.size(), replaces, folder));
    for (const uint32_t slot : reservation.to_release) TRY(saver_->Release(slot));
    if (reservation.number == 0) continue;
    TRY(WriteAt(reservation.file.get(), 0, bytes));
    return reservation.number;
  }
}

Status TestMount::Commit(uint32_t slot, const std::string& path, std::string_view bytes) {
  const auto rename = [&]() -> Status {
    const uint32_t crc = libdeflate_crc32(0, bytes.data(), bytes.size());
    TRY_VALUE(name, saver_->MakeOffer(slot, crc, 0644));
    Walker walker(*this);
    TRY_VALUE(folder, walker.Parent(path));
    TRY(walker.Keep(engine_->names().Lookup(folder, name, Me())));
    return engine_->names().Rename(folder, name, folder, NameOf(path), 0);
  };
  Status renamed = rename();
  TRY(saver_->Finish(slot));
  return renamed;
}

Status TestMount::SaveDirect(const std::string& path, std::string_view bytes) {
  TRY_VALUE(slot, Reserve(path, bytes));
  return Commit(slot, path, bytes);
}

Status TestMount::Append(const std::string& path, std::string_view bytes) {
  TRY_VALUE(handle, OpenFile(path, O_WRONLY | O_CREAT | O_APPEND));
  Status written = Append(handle, bytes);
  TRY(Close(handle));
  return written;
}

Result<std::string> TestMount::Read(const std::string& path) {
  TRY_VALUE(handle, OpenFile(path, O_RDONLY));
  Result<std::string> bytes = Read(handle);
  Release(handle);
  return bytes;
}

Result<Stat> TestMount::GetStat(const std::string& path) {
  Walker walker(*this);
  TRY_VALUE(node, walker.Find(path));
  return engine_->attributes().Get(node);
}

Status TestMount::Make(const std::string& path, mode_t mode, const std::string& target) {
  Walker walker(*this);
  TRY_VALUE(folder, walker.Parent(path));
  TRY(walker.Keep(engine_->names().Make(folder, NameOf(path), {mode, Me(), 0, target})));
  return {};
}

Status TestMount::Link(const std::string& from, const std::string& to) {
  Walker walker(*this);
  TRY_VALUE(node, walker.Find(from));
  TRY_VALUE(folder, walker.Parent(to));
  TRY(walker.Keep(engine_->names().Link(node, folder, NameOf(to))));
  return {};
}

Status TestMount::Rename(const std::string& from, const std::string& to, unsigned flags) {
  Walker walker(*this);
  TRY_VALUE(from_folder, walker.Parent(from));
  TRY_VALUE(to_folder, walker.Parent(to));
  return engine_->names().Rename(from_folder, NameOf(from), to_folder, NameOf(to), flags);
}

Status TestMount::Unlink(const std::string& path) {
  Walker walker(*this);
  TRY_VALUE(folder, walker.Parent(path));
  return engine_->names().Unlink(folder, NameOf(path));
}

Status TestMount::RemoveFolder(const std::string& path) {
  Walker walker(*this);
  TRY_VALUE(folder, walker.Parent(path));
  return engine_->names().RemoveFolder(folder, NameOf(path));
}

Status TestMount::Truncate(const std::string& path, uint64_t size) {
  Walker walker(*this);
  TRY_VALUE(node, walker.Find(path));
  return files().Truncate(node, size);
}

Status TestMount::SetAttributes(const std::string& path, const AttributeChanges& changes) {
  Walker walker(*this);
  TRY_VALUE(node, walker.Find(path));
  TRY(engine_->attributes().Set(node, changes));
  return {};
}

Status TestMount::SetXattr(const std::string& path, const std::string& name,
                           std::optional<std::string_view> value) {
  Walker walker(*this);
  TRY_VALUE(node, walker.Find(path));
  return engine_->attributes().SetXattr(node, name, value, 0);
}

Status TestMount::SyncFolder(const std::string& path) {
  Walker walker(*this);
  TRY_VALUE(node, walker.Find(path));
  return files().SyncFolder(node);
}

Snapshot TestMount::TakeSnapshot() {
  Snapshot snapshot;
  AttributeOps& attributes = engine_->attributes();
  for (std::vector<std::string> folders = {""}; !folders.empty();) {
    const std::string folder = std::move(folders.back());
    folders.pop_back();
    Walker walker(*this);
    for (const DirEntry& entry : Must(engine_->names().List(Must(walker.Find(folder))))) {
      if (entry.name == "." || entry.name == "..") continue;
      const std::string path = JoinPath(folder, entry.name);
      const NodeId node = Must(walker.Find(path));
      const Stat stat = attributes.Get(node);
      const std::string bytes = S_ISREG(stat.st_mode)   ? Must(Read(path))
                                : S_ISLNK(stat.st_mode) ? Must(engine_->names().ReadLink(node))
                                                        : "";
      if (stat.st_ino != entry.inode ||
          (S_ISREG(stat.st_mode) && stat.st_size != std::ssize(bytes))) {
        throw std::runtime_error("the inode or size of " + path + " is inconsistent");
      }
      Xattrs xattrs;
      for (const std::string& name : Must(attributes.ListXattrs(node)))
        xattrs[name] = Must(attributes.GetXattr(node, name));
      snapshot[path] = Describe(stat, bytes, xattrs);
      if (S_ISDIR(stat.st_mode)) folders.push_back(path);
    }
  }
  return snapshot;
}

}  // namespace tierfs

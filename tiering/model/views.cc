#include "tiering/model/views.h"

#include <fmt/core.h>

#include <charconv>

#include "tiering/base/random.h"
#include "tiering/base/text.h"
#include "tiering/store/sources.h"

namespace tierfs {
namespace {

constexpr std::string_view kViewPrefix = ".tierfs-view-";
constexpr int kIndexBits = 20;
constexpr uint64_t kViewNumbers = uint64_t{1} << (62 - kIndexBits);

NodeId IdIn(uint64_t view, size_t index) { return (kViewNumbers + view) << kIndexBits | index; }
uint64_t ViewOf(NodeId id) { return (id >> kIndexBits) - kViewNumbers; }

}  // namespace

struct Views::View {
  using Item = Picture::value_type;

  explicit View(PastSave from) : stored(std::move(from)) {
    for (const Item& item : stored.after) items.push_back(&item);
    std::ranges::sort(items, {}, PlaceOf);
  }

  static std::pair<std::string_view, std::string_view> PlaceOf(const Item* item) {
    return {FolderOf(item->first), NameOf(item->first)};
  }
  // The index of the first item at or after that place, but never that of the top.
  size_t From(std::string_view folder, std::string_view name) const {
    const auto found = std::ranges::lower_bound(items.begin() + 1, items.end(),
                                                std::pair(folder, name), {}, PlaceOf);
    return found - items.begin();
  }
  Stat StatOf(size_t index) const {
    const FileState& state = items[index]->second;
    Node node{.number = IdIn(stored.id, index), .disk_blocks = (state.size + 511) / 512};
    node.attr = {state.mode, state.uid,   state.gid,   1,          0,
                 state.size, state.mtime, state.mtime, state.mtime};
    return node.ToStat();
  }

  PastSave stored;
  std::vector<const Item*> items;  // Those of one folder lie together.
};

struct Views::Found {
  std::shared_ptr<const View> view;
  size_t index;

  const std::string& path() const { return view->items[index]->first; }
  const FileState& state() const { return view->items[index]->second; }
};

std::string Views::NameOfView(uint64_t view) { return fmt::format("{}{:x}", kViewPrefix, view); }

std::optional<uint64_t> Views::ViewNamed(std::string_view name) {
  if (!name.starts_with(kViewPrefix)) return std::nullopt;
  uint64_t view = 0;
  std::from_chars(name.begin() + kViewPrefix.size(), name.end(), view, 16);
  return NameOfView(view) == name && view < kViewNumbers ? std::optional(view) : std::nullopt;
}

void Views::Enter(const StillDisk::Halt& halt, PastSave stored, bool is_inherited) {
  const auto view = std::make_shared<const View>(std::move(stored));
  for (size_t index = 0; index < view->items.size(); ++index) {
    const FileState& state = view->items[index]->second;
    if (state.IsFile() && !state.version && state.size > 0)
      disk_.Hold(halt, IdIn(view->stored.id, index), state.source, state.disk, is_inherited);
  }
  const std::lock_guard lock(mutex_);
  open_[view->stored.id] = view;
}

Result<uint64_t> Views::Open(const StillDisk::Halt& halt, Picture picture) {
  if (const std::lock_guard lock(mutex_); open_.size() >= kMostOpen)
    return Refuse(fmt::format("the mount has {} views open already", kMostOpen));
  const uint64_t view = RandomNumber() % (kViewNumbers - 1);
  PastSave stored{.id = view, .after = std::move(picture)};
  std::ignore = album_.Store(Album::kView, stored);  // It then ends with this daemon.
  Enter(halt, std::move(stored), false);
  return view;
}

void Views::Inherit(const Album::LoadVersion& load) {
  Result<std::vector<PastSave>> views = album_.Load(Album::kView, load);
  if (!views) return album_.RemoveAll(Album::kView);
  for (PastSave& view : *views) Enter(disk_.HaltChanges(), std::move(view), true);
}

void Views::NoteLost(NodeId id) {
  const std::lock_guard lock(mutex_);
  spoiled_.insert(ViewOf(id));
  album_.Remove(Album::kView, ViewOf(id));
}

void Views::Close(uint64_t view) {
  const std::lock_guard one_at_a_time(changing_);
  album_.Remove(Album::kView, view);
  std::unique_lock lock(mutex_);
  const auto closed = open_.extract(view);
  spoiled_.erase(view);
  lock.unlock();
  if (closed) disk_.Release(IdIn(view, 0), IdIn(view + 1, 0));
}

void Views::CloseAllBut(const std::set<uint64_t>& wanted) {
  std::unique_lock lock(mutex_);
  const auto open = open_;
  lock.unlock();
  for (const auto& [number, view] : open) {
    if (!wanted.contains(number)) Close(number);
  }
}

Status Views::Evacuate(std::atomic<uint64_t>& written_bytes) {
  const std::lock_guard one_at_a_time(changing_);
  std::unique_lock lock(mutex_);
  const auto open = open_;
  lock.unlock();
  for (const auto& [number, view] : open) {
    std::optional<PastSave> moved;
    for (size_t index = 0; index < view->items.size(); ++index) {
      const auto& [path, state] = *view->items[index];
      if (!state.version || state.size == 0) continue;
      TRY(disk_.HoldCopy(IdIn(number, index), [&version = *state.version](DiskFile& file) {
        return CopyVersion(version, file);
      }));
      written_bytes += state.size;
      if (!moved) moved = view->stored;
      moved->after.at(path).version.reset();
    }
    if (!moved) continue;
    const auto replacement = std::make_shared<const View>(std::move(*moved));
    const std::lock_guard relock(mutex_);
    if (!spoiled_.contains(number)) std::ignore = album_.Store(Album::kView, replacement->stored);
    open_[number] = replacement;
  }
  return {};
}

Result<Views::Found> Views::Find(NodeId id) {
  const std::lock_guard lock(mutex_);
  const auto view = open_.find(ViewOf(id));
  const size_t index = id % (1 << kIndexBits);
  if (view == open_.end() || index >= view->second->items.size()) return Fail(ESTALE);
  return Found{view->second, index};
}

Result<Stat> Views::Top(uint64_t view) { return GetStat(IdIn(view, 0)); }

Result<Stat> Views::GetStat(NodeId id) {
  TRY_VALUE(found, Find(id));
  return found.view->StatOf(found.index);
}

Result<Stat> Views::Lookup(NodeId folder, std::string_view name) {
  TRY_VALUE(found, Find(folder));
  const View& view = *found.view;
  const size_t index = view.From(found.path(), name);
  if (index == view.items.size() || view.items[index]->first != JoinPath(found.path(), name))
    return Fail(ENOENT);
  return view.StatOf(index);
}

Result<std::string> Views::ReadLink(NodeId id) {
  TRY_VALUE(found, Find(id));
  return found.state().source;
}

Status Views::List(NodeId folder, size_t first,
                   const std::function<bool(const std::string&, const Stat&)>& take) {
  TRY_VALUE(found, Find(folder));
  const View& view = *found.view;
  for (size_t index = view.From(found.path(), "") + std::min(first, view.items.size());
       index < view.items.size(); ++index) {
    const auto [above, name] = View::PlaceOf(view.items[index]);
    if (above != found.path() || !take(std::string(name), view.StatOf(index))) break;
  }
  return {};
}

Result<std::string> Views::Read(NodeId id, uint64_t offset, size_t length) {
  TRY_VALUE(found, Find(id));
  const FileState& state = found.state();
  std::string bytes(std::min<uint64_t>(length, state.size - std::min(offset, state.size)), '\0');
  if (bytes.empty()) return bytes;
  if (!state.version) TRY(disk_.ReadHeld(id, offset, bytes));
  if (state.version && !RamSource(*state.version).Read(offset, bytes)) return Fail(EIO);
  return bytes;
}

}  // namespace tierfs

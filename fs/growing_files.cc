#include "fs/growing_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <condition_variable>
#include <filesystem>

#include "fs/holders.h"

namespace tierfs {
namespace {

constexpr std::chrono::milliseconds kBetweenLooks(100);
// The rest of a pipeline starts together with the mount, and may open its file a little later.
constexpr int kLookOfSecondSearch = 10;

// The inode, the size and the mtime. All are 0 if the descriptor is closed.
using Glance = std::tuple<uint64_t, uint64_t, int64_t, uint32_t>;

// By now the descriptor may be another file, even one on this mount, so no daemon is asked.
Glance GlanceAt(const std::string& link) {
  struct statx stat {};
  if (statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &stat) != 0 ||
      !S_ISREG(stat.stx_mode) || stat.stx_nlink == 0)
    return {};
  return {stat.stx_ino, stat.stx_size, stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec};
}

// The handle keeps the node in the tree, and its file from being demoted.
Result<std::pair<NodeId, Handle*>> OpenByPath(Engine& engine, const std::string& path) {
  NodeId node = kRootId;
  const auto forget = [&] {
    if (node != kRootId) engine.names().Forget(node, 1);
  };
  for (const auto& name : std::filesystem::path(path)) {
    const Result<NodeInfo> child = engine.names().Lookup(node, name.native());
    forget();
    TRY(child);
    node = child->id;
  }
  const Result<Opened> opened = engine.files().Open(node, O_RDONLY);
  forget();
  TRY(opened);
  return std::pair(node, opened->handle);
}

}  // namespace

class GrowingFiles::File {
 public:
  File(GrowingFiles& owner, NodeId node, Handle* hold, WrittenFile written, uint64_t inode)
      : owner_(owner), node_(node), hold_(hold), written_(std::move(written)), inode_(inode) {}
  ~File() {
    CatchUp();
    owner_.engine_.files().Release(hold_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  // False once the descriptor is closed.
  bool CatchUp() {
    const std::lock_guard lock(looking_);
    const Glance now = GlanceAt(written_.link);
    if (std::exchange(seen_, now) != now && owner_.engine_.files().NoteGrowth(*hold_))
      owner_.session_.InvalidateAttributes(node_);
    return std::get<0>(now) == inode_;
  }

 private:
  GrowingFiles& owner_;
  const NodeId node_;
  Handle* const hold_;
  const WrittenFile written_;
  const uint64_t inode_;
  std::mutex looking_;  // Guards `seen_`.
  std::optional<Glance> seen_;
};

GrowingFiles::GrowingFiles(Engine& engine, const Session& session)
    : engine_(engine), session_(session) {
  Search();
  thread_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
}

void GrowingFiles::CatchUp(NodeId node) {
  std::unique_lock lock(mutex_);
  const auto found = files_.find(node);
  const std::shared_ptr<File> file = found == files_.end() ? nullptr : found->second;
  lock.unlock();
  if (file) file->CatchUp();
}

void GrowingFiles::Stop() { thread_ = std::jthread(); }

void GrowingFiles::Search() {
  ByNode found;
  for (const WrittenFile& written : FilesWrittenBeneath(session_.mount())) {
    const uint64_t inode = std::get<0>(GlanceAt(written.link));
    if (inode == 0) continue;
    if (const auto opened = OpenByPath(engine_, written.path)) {
      const auto [node, hold] = *opened;
      found.emplace(node, std::make_shared<File>(*this, node, hold, written, inode));
    }
  }
  const std::lock_guard lock(mutex_);
  files_.swap(found);
}

void GrowingFiles::Watch(const std::stop_token& stop) {
  std::condition_variable_any stopped;
  for (int64_t look = 1; look <= kLookOfSecondSearch || !files_.empty(); ++look) {
    {
      std::unique_lock lock(mutex_);
      stopped.wait_for(lock, stop, kBetweenLooks, [] { return false; });
    }
    if (stop.stop_requested()) break;
    // When a descriptor is closed, a child of its process may have it still.
    bool search = look == kLookOfSecondSearch;
    for (const auto& [node, file] : files_) search = !file->CatchUp() || search;
    if (search) Search();
  }
  ByNode last;
  const std::lock_guard lock(mutex_);
  files_.swap(last);
}

}  // namespace tierfs

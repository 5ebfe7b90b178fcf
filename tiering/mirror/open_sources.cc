#include "tiering/mirror/open_sources.h"

#include <sys/resource.h>
#include <algorithm>
#include "tiering/base/text.h"

namespace tierfs {
namespace {

size_t MostOpenSources() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<rlim_t>(limit.rlim_cur / 4, 4096);
}

}  // namespace

void OpenSources::Renew(const MirrorBacklog& backlog, Differences& differences,
                        const Copier& copier) {
  if (backlog.everything) return OpenTree("", MostOpenSources(), differences, copier);
  for (const auto& [path, noted] : backlog.paths) {
    const auto found = differences.find(path);
    if (noted == Noted::kReplaced || found == differences.end() || !IsFolder(found->second.source))
      OpenTree(path, 2 * MostOpenSources(), differences, copier);
  }
}

// Those that have changed before come first, and then those that take longest to copy.
void OpenSources::OpenTree(const std::string& top, size_t most, Differences& differences,
                           const Copier& copier) {
  EraseTree(open_, top);
  std::vector<std::tuple<bool, uint64_t, const std::string*>> files;
  for (auto next = differences.lower_bound(top);
       next != differences.end() && next->first.starts_with(top); ++next) {
    auto& [path, difference] = *next;
    if (IsWithin(path, top) && IsFile(difference.source) && !copier.Recall(path, difference))
      files.emplace_back(restless_.contains(path), difference.source->identity.size, &path);
  }
  std::ranges::sort(files, std::greater());
  for (const auto& [restless, size, path] : files) {
    if (open_.size() >= most) break;
    if (auto file = source_.Open(*path, OpenMode::kRead)) open_[*path] = std::move(*file);
  }
}

Result<std::shared_ptr<DiskFile>> OpenSources::OpenAsScanned(const std::string& path,
                                                             const Facts& scanned) {
  if (auto opened = open_.extract(path)) return std::move(opened.mapped());
  auto file = source_.Open(path, OpenMode::kRead);
  const Result<Stat> stat = file ? (*file)->GetStat() : source_.GetStat(path);
  if (!IsMissing(stat)) TRY(stat);
  if (stat && scanned.identity.Matches(*stat)) return file;
  NoteChanged(path);
  return nullptr;
}

void OpenSources::NoteChanged(const std::string& path) {
  changed_.insert(path);
  restless_.insert(path);
}

}  // namespace tierfs

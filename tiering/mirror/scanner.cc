#include "tiering/mirror/scanner.h"

#include <unistd.h>

#include "tiering/base/text.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"

namespace tierfs {
namespace {

// From the top down, without the path itself.
std::vector<std::string> FoldersAbove(std::string_view path) {
  std::vector<std::string> folders;
  while (!path.empty()) folders.emplace_back(path = FolderOf(path));
  return {folders.rbegin(), folders.rend()};
}

bool AreFolders(const Difference& found) {
  return IsFolder(found.source) && IsFolder(found.mirrored);
}

}  // namespace

Status Scanner::Scan(const MirrorBacklog& backlog) {
  noted_.Merge(backlog);
  in_source_.Forget();
  if (backlog.everything) {
    source_bytes_ = 0;
    return Walk("");
  }
  for (const auto& [path, noted] : backlog.paths) TRY(ScanPath(path, noted == Noted::kReplaced));
  return {};
}

std::optional<Noted> Scanner::NoteOn(const std::string& path) const {
  if (noted_.paths.empty()) return std::nullopt;
  for (const std::string& folder : FoldersAbove(path)) {
    const auto above = noted_.paths.find(folder);
    if (above != noted_.paths.end() && above->second == Noted::kReplaced) return Noted::kReplaced;
  }
  const auto own = noted_.paths.find(path);
  if (own == noted_.paths.end()) return std::nullopt;
  // It may have had other edits, of which nothing has told.
  return own->second == Noted::kAppended && noted_.everything ? Noted::kEdited : own->second;
}

Result<Difference> Scanner::Look(const std::string& path) {
  TRY_VALUE(source, in_source_.FactsAt(path));
  TRY_VALUE(mirrored, in_mirror_.FactsAt(path));
  Difference found{source, mirrored, NoteOn(path)};
  if (source && S_ISLNK(source->mode)) {
    // It fails if a flush has just replaced it, and that flush has it looked at again.
    Result<std::string> target = source_.ReadLink(path);
    if (!IsMissing(target) && !FailedWith(target, EINVAL)) TRY(target);
    found.target = target.value_or("");
  } else if (source) {
    Result<Xattrs> xattrs = source_.ReadXattrs(path);
    // A file that cannot be read is left out when it is to be copied.
    if (!IsMissing(xattrs) && !IsRefused(xattrs) && !IsFile(source)) TRY(xattrs);
    if (xattrs) found.xattrs = std::move(*xattrs);
  }
  return found;
}

Result<bool> Scanner::Differs(const std::string& path, Difference& found) {
  const auto& [source, mirrored] = std::tie(found.source, found.mirrored);
  if (!source || !mirrored) return source || mirrored;
  if (found.noted || source->mode != mirrored->mode) return true;
  if (geteuid() == 0 &&
      std::tie(source->uid, source->gid) != std::tie(mirrored->uid, mirrored->gid))
    return true;
  if (IsFolder(source)) mirrored->identity.size = source->identity.size;
  if (!source->HasSizeAndTimeOf(*mirrored)) return true;
  return found.xattrs && mirror_.traits().xattrs && mirror_.ReadXattrs(path) != *found.xattrs;
}

Status Scanner::ScanPath(const std::string& path, bool deep) {
  for (const std::string& folder : FoldersAbove(path)) {
    if (const auto known = differences_.find(folder); known != differences_.end()) {
      if (!IsFolder(known->second.source)) return {};
      continue;
    }
    TRY_VALUE(found, Look(folder));
    if (!AreFolders(found)) return Walk(folder);
    differences_[folder] = std::move(found);
  }
  if (deep) return Walk(path);
  TRY_VALUE(found, Look(path));
  const auto known = differences_.find(path);
  const bool was_walked = known != differences_.end() && IsFolder(known->second.source);
  if (!AreFolders(found) && !(IsFolder(found.source) && was_walked)) return Walk(path);
  differences_[path] = std::move(found);
  return {};
}

Status Scanner::Walk(const std::string& top) {
  EraseTree(differences_, top);
  for (std::vector<std::string> open = {top}; !open.empty();) {
    const std::string path = std::move(open.back());
    open.pop_back();
    if (path == layout::kOwn || path == layout::kLostAndFound) continue;
    TRY_VALUE(found, Look(path));
    TRY_VALUE(readable, AddNames(path, found, open));
    if (!readable) forbidden_.insert(path);
    if (IsFile(found.source) && top.empty()) source_bytes_ += found.source->identity.size;
    TRY_VALUE(differs, Differs(path, found));
    if (!differs || !readable) continue;
    if (!differences_.contains(std::string(FolderOf(path)))) {
      for (const std::string& folder : FoldersAbove(path)) {
        if (differences_.contains(folder)) continue;
        TRY_VALUE(above, Look(folder));
        differences_[folder] = std::move(above);
      }
    }
    differences_[path] = std::move(found);
  }
  return {};
}

// Those of both sides. False if the source's may not be read.
Result<bool> Scanner::AddNames(const std::string& path, const Difference& folder,
                               std::vector<std::string>& paths) {
  std::set<std::string> names;
  for (Disk* disk : {&source_, &mirror_}) {
    if (!IsFolder(disk == &source_ ? folder.source : folder.mirrored)) continue;
    auto entries = disk->List(path);
    if (IsMissing(entries)) continue;
    if (FailedWith(entries, EACCES) && disk == &source_) return false;
    TRY(entries);
    for (DirEntry& entry : *entries) names.insert(std::move(entry.name));
  }
  for (const std::string& name : names) paths.push_back(JoinPath(path, name));
  return true;
}

}  // namespace tierfs

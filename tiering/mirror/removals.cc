#include "tiering/mirror/removals.h"

#include <algorithm>
#include "tiering/base/text.h"

namespace tierfs {

uint64_t UnexplainedLoss(const Differences& differences) {
  uint64_t bytes = 0;
  for (const auto& [path, difference] : differences) {
    if (difference.noted || !IsFile(difference.mirrored)) continue;
    const uint64_t size = difference.mirrored->identity.size;
    bytes +=
        size - std::min(size, IsFile(difference.source) ? difference.source->identity.size : 0);
  }
  return bytes;
}

void KeepOnlyRemovals(Differences& differences) {
  std::vector<std::string> others;
  for (const auto& [path, difference] : differences) {
    if (difference.source && !(IsFolder(difference.source) && IsFolder(difference.mirrored)))
      others.push_back(path);
  }
  for (const std::string& path : others) EraseTree(differences, path);
}

void HoldRemovals(Differences& differences, MirrorBacklog& undone,
                  const std::function<bool(const std::string& path)>& among) {
  std::vector<std::string> held;
  for (const auto& [path, difference] : differences) {
    if (!difference.source && IsFile(difference.mirrored) && among(path)) held.push_back(path);
  }
  for (std::string_view path : held) {
    for (auto next = differences.find(std::string(path));
         next != differences.end() && !next->second.source;
         next = differences.find(std::string(path = FolderOf(path)))) {
      if (next->second.noted) undone.Add(next->first, Noted::kReplaced);
      undone.everything = undone.everything || !next->second.noted;
      differences.erase(next);
    }
  }
}

}  // namespace tierfs

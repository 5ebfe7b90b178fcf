#include "tiering/rules/pattern.h"

#include <fnmatch.h>

#include <algorithm>

namespace tierfs {
namespace {

std::string_view TakeName(std::string_view& path) {
  const std::string_view name = path.substr(0, path.find('/'));
  path.remove_prefix(std::min(path.size(), name.size() + 1));
  return name;
}

}  // namespace

Result<Pattern> Pattern::Parse(std::string_view text) {
  Pattern pattern;
  pattern.text_ = text;
  pattern.folders_only_ = text.ends_with('/');
  if (pattern.folders_only_) text.remove_suffix(1);
  if (text.empty()) return Refuse("it is empty");
  if (text.find('/') == std::string_view::npos) pattern.parts_.emplace_back("**");
  while (!text.empty()) {
    if (const std::string_view name = TakeName(text); !name.empty())
      pattern.parts_.emplace_back(name);
  }
  if (pattern.parts_.empty()) return Refuse("it is empty");
  // At the end, it stands for what is inside a folder, and not for that folder.
  if (pattern.parts_.back() == "**") pattern.parts_.emplace_back("*");
  return pattern;
}

// Follows all the parts that the names so far can have led to, so it never has to go back.
bool Pattern::Matches(std::string_view path, bool is_folder) const {
  std::vector<bool> reached(parts_.size() + 1);
  reached[0] = true;
  while (!path.empty()) {
    const std::string name(TakeName(path));
    std::vector<bool> next(reached.size());
    for (size_t i = 0; i < parts_.size(); ++i) {
      if (!reached[i]) continue;
      if (parts_[i] == "**") {
        next[i] = reached[i + 1] = true;
      } else if (fnmatch(parts_[i].c_str(), name.c_str(), 0) == 0) {
        next[i + 1] = true;
      }
    }
    if (next.back() && (!folders_only_ || is_folder || !path.empty())) return true;
    reached = std::move(next);
  }
  return false;
}

}  // namespace tierfs

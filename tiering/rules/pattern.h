// A pattern in the style of a line of .gitignore.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tiering/base/error.h"

namespace tierfs {

class Pattern {
 public:
  static Result<Pattern> Parse(std::string_view text);

  // Whether it matches the path, which is relative to the top of the mount, or a folder above it.
  bool Matches(std::string_view path, bool is_folder) const;
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::vector<std::string> parts_;  // One for each name; "**" stands for any number of names.
  bool folders_only_ = false;
};

}  // namespace tierfs

// A pattern in the style of a line of .gitignore. Like git, it compares bytes, in any locale.
#pragma once

#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tiering/base/error.h"

namespace tierfs {

class Pattern {
 public:
  static constexpr size_t kLongest = 1024;

  // Refuses negation, and what git would take for a comment or never match. A leading "./" is "/".
  static Result<Pattern> Parse(std::string_view text);

  // Whether it matches the path, which is relative to the top of the mount, or a folder above it.
  // It allocates nothing, and its time is at most the product of the two lengths.
  bool Matches(std::string_view path, bool is_folder) const;
  const std::string& text() const { return text_; }

 private:
  // A byte that stands for itself, kStar, or kFirstSet plus an index into `sets_`.
  using Token = uint16_t;
  static constexpr Token kStar = 256;
  static constexpr Token kFirstSet = 257;

  struct Part {
    std::vector<Token> tokens;  // For one name.
    bool at_any_depth = false;  // Any number of folders may come before it.
  };

  Result<std::vector<Token>> TakeTokens(std::string_view& text);
  bool MatchesName(const std::vector<Token>& tokens, std::string_view name) const;

  std::string text_;
  std::vector<Part> parts_;
  std::vector<std::bitset<256>> sets_;
  bool folders_only_ = false;
};

}  // namespace tierfs

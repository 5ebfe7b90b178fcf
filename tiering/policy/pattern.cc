#include "tiering/policy/pattern.h"

#include <fmt/core.h>

#include <algorithm>
#include <cwctype>
#include <optional>

#include "tiering/base/text.h"

namespace tierfs {
namespace {

using ByteSet = std::bitset<256>;

std::string_view TakeName(std::string_view& path) {
  const std::string_view name = path.substr(0, path.find('/'));
  path.remove_prefix(std::min(path.size(), name.size() + 1));
  return name;
}

bool TakePrefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// `text` is not empty.
Result<uint8_t> TakeLiteral(std::string_view& text) {
  if (TakePrefix(text, "\\") && text.empty())
    return Refuse("a backslash at its end escapes nothing");
  const auto byte = static_cast<uint8_t>(text.front());
  text.remove_prefix(1);
  return byte;
}

// Takes a class such as [:digit:], if one comes next.
Result<bool> TakeClass(std::string_view& text, ByteSet& set) {
  const size_t end = text.find(']');
  if (!text.starts_with("[:") || end == std::string_view::npos || end < 3 || text[end - 1] != ':')
    return false;
  const std::string name(text.substr(2, end - 3));
  const std::wctype_t type = std::wctype(name.c_str());
  if (type == 0) return Refuse(fmt::format("there is no class [:{}:]", Printable(name)));
  for (wint_t byte = 0; byte < 128; ++byte) {
    if (std::iswctype(byte, type) != 0) set.set(byte);
  }
  text.remove_prefix(end + 1);
  return true;
}

// Takes what follows a '[', through its ']'.
Result<ByteSet> TakeSet(std::string_view& text) {
  const bool negated = TakePrefix(text, "!") || TakePrefix(text, "^");
  ByteSet set;
  do {
    if (text.empty()) return Refuse("a [ has no ]; for the bracket itself, write [[]");
    TRY_VALUE(was_class, TakeClass(text, set));
    if (was_class) continue;
    TRY_VALUE(first, TakeLiteral(text));
    set.set(first);
    if (text.size() < 2 || text[1] == ']' || !TakePrefix(text, "-")) continue;
    TRY_VALUE(last, TakeLiteral(text));
    for (size_t byte = first; byte <= last; ++byte) set.set(byte);
  } while (!TakePrefix(text, "]"));
  return negated ? ~set : set;
}

std::string_view WithoutTrailingSpaces(std::string_view text) {
  size_t end = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == ' ') continue;
    if (text[i] == '\\') ++i;
    end = i + 1;
  }
  return text.substr(0, end);
}

Status CheckPatternText(std::string_view text) {
  if (text.size() > Pattern::kLongest)
    return Refuse(fmt::format("it is longer than {} bytes", Pattern::kLongest));
  if (text.find_first_of(std::string_view("\n\0", 2)) != std::string_view::npos)
    return Refuse("it has a line break or a NUL; write one rule for each pattern");
  if (text.starts_with('!')) {
    return Refuse(
        "a pattern cannot be negated; to make an exception, add a later rule that matches it and "
        "sets the key back, such as tier = \"auto\"");
  }
  if (text.starts_with('#'))
    return Refuse("# would begin a comment; for a name that begins with it, write [#]");
  return {};
}

}  // namespace

// Takes the pattern for one name, up to a slash that is not in brackets.
Result<std::vector<Pattern::Token>> Pattern::TakeTokens(std::string_view& text) {
  std::vector<Token> tokens;
  while (!text.empty() && !text.starts_with('/')) {
    if (text.starts_with("\\/")) return Refuse("a slash cannot be escaped");
    if (TakePrefix(text, "*")) {
      tokens.push_back(kStar);
    } else if (const bool is_any = TakePrefix(text, "?"); is_any || TakePrefix(text, "[")) {
      TRY_VALUE(set, is_any ? ~ByteSet() : TakeSet(text));
      tokens.push_back(static_cast<Token>(kFirstSet + sets_.size()));
      sets_.push_back(set);
    } else {
      TRY_VALUE(byte, TakeLiteral(text));
      tokens.push_back(byte);
    }
  }
  if (tokens.size() <= 2 && std::ranges::all_of(tokens, [](Token each) { return each == '.'; }))
    return Refuse("no path inside the mount has //, . or .. in it");
  return tokens;
}

Result<Pattern> Pattern::Parse(std::string_view text) {
  TRY(CheckPatternText(text));
  Pattern pattern;
  pattern.text_ = text;
  text = WithoutTrailingSpaces(text);
  if (text.starts_with("./")) text.remove_prefix(1);
  pattern.folders_only_ = text.ends_with('/');
  if (pattern.folders_only_) text.remove_suffix(1);
  if (text.empty() || text == ".") return Refuse("it names nothing; for every file, write *");
  bool at_any_depth = text.find('/') == std::string_view::npos;
  TakePrefix(text, "/");
  do {
    TRY_VALUE(tokens, pattern.TakeTokens(text));
    const bool is_any_folders =
        tokens.size() > 1 && std::ranges::all_of(tokens, [](Token each) { return each == kStar; });
    // At the end, ** stands for what is inside a folder, and so does a plain star.
    if (!is_any_folders || text.empty())
      pattern.parts_.push_back({std::move(tokens), at_any_depth || is_any_folders});
    at_any_depth = is_any_folders;
  } while (TakePrefix(text, "/"));
  return pattern;
}

// After a mismatch, only the latest star has to take more: the earlier ones could gain nothing.
bool Pattern::MatchesName(const std::vector<Token>& tokens, std::string_view name) const {
  const auto accepts = [&](Token token, uint8_t byte) {
    return token == byte || (token >= kFirstSet && sets_[token - kFirstSet][byte]);
  };
  size_t next = 0;
  size_t after_star = 0;  // 0 before the first.
  size_t star_end = 0;
  for (size_t at = 0; at < name.size();) {
    if (next < tokens.size() && tokens[next] == kStar) {
      after_star = ++next;
      star_end = at;
    } else if (next < tokens.size() && accepts(tokens[next], name[at])) {
      ++next;
      ++at;
    } else if (after_star > 0) {
      next = after_star;
      at = ++star_end;
    } else {
      return false;
    }
  }
  while (next < tokens.size() && tokens[next] == kStar) ++next;
  return next == tokens.size();
}

// The same method, with names for bytes. It finds the match that ends highest up.
bool Pattern::Matches(std::string_view path, bool is_folder) const {
  std::optional<size_t> retried_part;
  std::string_view retried_path;
  for (size_t next = 0; next < parts_.size() && !path.empty();) {
    const Part& part = parts_[next];
    const std::string_view name = TakeName(path);
    if (part.at_any_depth) {
      retried_part = next;
      retried_path = path;
    }
    if (MatchesName(part.tokens, name)) {
      if (++next == parts_.size()) return !folders_only_ || is_folder || !path.empty();
    } else if (retried_part) {
      next = *retried_part;
      path = retried_path;
    } else {
      return false;
    }
  }
  return false;
}

}  // namespace tierfs

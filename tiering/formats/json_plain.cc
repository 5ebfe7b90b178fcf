#include "tiering/formats/json_plain.h"

#include <algorithm>

namespace tierfs::formats {
namespace {

// Each of these appends the token that starts `rest`, and returns how much of `rest` it stood for.

size_t AppendString(std::string_view rest, std::string& out) {
  for (size_t at = 1; at < rest.size(); ++at) {
    // A raw line break means a missing quote. It is kept, for the parser to reject.
    if (rest[at] == '"' || rest[at] == '\n') {
      out += rest.substr(0, at + 1);
      return at + 1;
    }
    if (rest[at] == '\\') ++at;
  }
  out += "\"\"";
  return rest.size();
}

size_t AppendComment(std::string_view rest, std::string& out) {
  if (rest.starts_with("//")) return std::min(rest.find_first_of("\r\n"), rest.size());
  if (!rest.starts_with("/*")) {
    out += '/';
    return 1;
  }
  const size_t end = rest.find("*/", 2);
  out += end == std::string_view::npos ? "/*" : " ";
  return end == std::string_view::npos ? rest.size() : end + 2;
}

size_t AppendNonFinite(std::string_view rest, std::string& out) {
  for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
    const std::string_view found = rest.substr(0, word.size());
    // A minus sign at the very end may as well belong to an exponent.
    if (word.starts_with(found) && found != "-") {
      out += "null";
      return found.size();
    }
  }
  out += rest[0];
  return 1;
}

}  // namespace

std::string PlainJson(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const char c = text[0];
    size_t taken = 1;
    if (c == '"') {
      taken = AppendString(text, out);
    } else if (c == '/') {
      taken = AppendComment(text, out);
    } else if (c == 'N' || c == 'I' || c == '-') {
      taken = AppendNonFinite(text, out);
    } else {
      out += c == '\n' || c == '\r' || c == '\t' ? ' ' : c;
    }
    text.remove_prefix(taken);
  }
  return out;
}

}  // namespace tierfs::formats

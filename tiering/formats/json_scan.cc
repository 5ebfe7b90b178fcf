#include "tiering/formats/json_scan.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "tiering/formats/cursor.h"

namespace tierfs::formats {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kWords[] = {"true", "false", "null", "NaN", "Infinity", "-Infinity"};
constexpr size_t kMaxDepth = 10'000;
constexpr int kEndOfText = -1;

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsInNumber(char c) {
  return IsDigit(c) || c == '.' || c == '-' || c == '+' || c == 'e' || c == 'E';
}

// A step fails at a mistake, and at the end of the text. The cursor tells which.
class Scanner {
 public:
  Scanner(const ByteSource& text, JsonListener& listener) : cursor_(text), listener_(listener) {}

  JsonShape Run() {
    if (const std::string_view start = Ahead(kByteOrderMark.size());
        kByteOrderMark.starts_with(start)) {
      cursor_.Skip(start.size());
    }
    if (SkipSpaces() == kEndOfText) return JsonShape::kBlank;
    if (const int first = NextToken(); first != '{' && first != '[') return JsonShape::kOther;
    do {
      if (!TakeUpToAValuesEnd() || !TakeUpToNextValue()) {
        return cursor_.ran_out() ? JsonShape::kCutShort : JsonShape::kOther;
      }
    } while (!closers_.empty());
    return NextToken() == kEndOfText ? JsonShape::kWhole : JsonShape::kOther;
  }

 private:
  // Opens objects and arrays until a scalar, or an empty one, has been taken.
  bool TakeUpToAValuesEnd() {
    for (int c = NextToken(); c == '{' || c == '['; c = NextToken()) {
      if (closers_.size() == kMaxDepth) return false;
      closers_ += c == '{' ? '}' : ']';
      cursor_.Skip(1);
      if (NextToken() == closers_.back()) return true;
      if (c == '{' && !TakeKey()) return false;
    }
    if (!Take('"')) return !cursor_.ran_out() && TakeNumberOrWord();
    listener_.OnString(closers_.size(), StartOfString());
    return TakeRestOfString();
  }

  // Closes objects and arrays until a comma comes, or none is open.
  bool TakeUpToNextValue() {
    for (; !closers_.empty(); closers_.pop_back()) {
      if (Take(',')) return closers_.back() == ']' || TakeKey();
      if (!Take(closers_.back())) return false;
    }
    return true;
  }

  bool TakeKey() {
    if (!Take('"')) return false;
    listener_.OnKey(closers_.size(), StartOfString());
    return TakeRestOfString() && Take(':');
  }

  std::string_view StartOfString() {
    const std::string_view start = Ahead(Cursor::kMaxText);
    return start.substr(0, start.find('"'));
  }

  bool TakeRestOfString() {
    for (;;) {
      // A raw line break means a missing quote.
      const int c = SkipWhile([](char in) { return in != '"' && in != '\\' && in != '\n'; });
      if (c != '\\') return c == '"' && cursor_.Skip(1);
      if (!cursor_.Skip(2)) return false;
    }
  }

  bool TakeNumberOrWord() {
    const std::string_view ahead = Ahead(24);
    if (ahead.empty()) return false;
    if (!IsDigit(ahead[0])) {
      for (const std::string_view word : kWords) {
        if (word.starts_with(ahead.substr(0, word.size()))) return cursor_.Skip(word.size());
      }
      if (ahead[0] != '-') return false;
    }
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(ahead.data(), ahead.data() + ahead.size(), value);
    if (error == std::errc()) listener_.OnUnsigned(closers_.size(), value);
    return SkipWhile([](char in) { return IsInNumber(in); }) != kEndOfText;
  }

  bool Take(char token) { return NextToken() == token && cursor_.Skip(1); }

  // Passes white space and comments, and returns the character that it stops at.
  int NextToken() {
    // Most tokens follow the last at once.
    const std::string_view window = cursor_.window();
    if (!window.empty() && window[0] > ' ' && window[0] != '/') return window[0];
    return SkipSpacesAndComments();
  }

  int SkipSpacesAndComments() {
    for (;;) {
      if (const int c = SkipSpaces(); c != '/') return c;
      if (!cursor_.Fill(2)) return '/';
      if (cursor_.window()[1] == '/') {
        SkipWhile([](char in) { return in != '\n' && in != '\r'; });
      } else if (cursor_.window()[1] != '*' || !SkipBlockComment()) {
        return '/';
      }
    }
  }

  bool SkipBlockComment() {
    for (cursor_.Skip(2); cursor_.Fill(2); cursor_.Skip(1)) {
      if (cursor_.window().starts_with("*/")) return cursor_.Skip(2);
    }
    cursor_.Skip(cursor_.left());
    return false;
  }

  int SkipSpaces() {
    return SkipWhile([](char in) { return in == ' ' || in == '\n' || in == '\r' || in == '\t'; });
  }

  // Returns the character that it stops at.
  int SkipWhile(auto passes) {
    while (cursor_.Fill(1)) {
      const std::string_view window = cursor_.window();
      size_t count = 0;
      while (count < window.size() && passes(window[count])) ++count;
      cursor_.Skip(count);
      if (count < window.size()) return static_cast<uint8_t>(window[count]);
    }
    return kEndOfText;
  }

  // Shorter only at the end of the text.
  std::string_view Ahead(uint64_t length) {
    cursor_.Fill(std::min(length, cursor_.left()));
    return cursor_.window().substr(0, length);
  }

  Cursor cursor_;
  JsonListener& listener_;
  std::string closers_;  // Of what is open, outermost first.
};

}  // namespace

JsonShape ScanJson(const ByteSource& text, JsonListener& listener) {
  return Scanner(text, listener).Run();
}

}  // namespace tierfs::formats

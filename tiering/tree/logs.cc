#include "tiering/tree/logs.h"

#include <algorithm>
#include <array>

#include "tiering/base/text.h"

namespace tierfs {
namespace {

using namespace std::string_view_literals;

constexpr std::array kLogEndings = {".log"sv, ".out"sv, ".err"sv, ".wal"sv, ".wandb"sv};
constexpr std::array kTableEndings = {".txt"sv, ".csv"sv, ".tsv"sv, ".jsonl"sv};
constexpr std::array kLogWords = {"log"sv, "stdout"sv, "stderr"sv, "wal"sv};
constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";

bool IsAmong(std::string_view text, const auto& texts) {
  return std::ranges::find(texts, text) != texts.end();
}

}  // namespace

bool IsSureLogName(std::string_view name) {
  const std::string whole = Lowercase(name);
  std::string_view lower = whole;
  const std::string_view ending = EndingOf(lower);
  if (IsAmong(ending, kLogEndings) || lower.find(".tfevents.") != std::string_view::npos)
    return true;
  // The last word, as in LOG, train_log.csv and stdout.0.
  if (IsAmong(ending, kTableEndings) || ending == ".json") lower.remove_suffix(ending.size());
  lower = lower.substr(0, lower.find_last_of(kLetters) + 1);
  return IsAmong(lower.substr(lower.find_last_not_of(kLetters) + 1), kLogWords);
}

bool IsLogName(std::string_view name) {
  const std::string lower = Lowercase(name);
  return IsAmong(EndingOf(lower), kTableEndings) || IsSureLogName(lower);
}

bool HasLogName(const Node& node) {
  return !node.names.empty() && IsLogName(*node.names.front().name);
}

bool IsSurelyLog(const Node& node) {
  return !node.names.empty() && IsSureLogName(*node.names.front().name);
}

bool StartsWithLines(const RamBytes& bytes) {
  bool line_ends = false;
  for (const std::string_view view : bytes.Gather(0, kLogHead)) {
    for (const unsigned char byte : view) {
      // Terminals take the codes from bell to carriage return, and escape.
      if (byte < ' ' && (byte < '\a' || byte > '\r') && byte != '\x1b') return false;
      line_ends = line_ends || byte == '\n' || byte == '\r';
    }
  }
  return line_ends;
}

}  // namespace tierfs

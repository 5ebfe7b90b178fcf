#include "tiering/policy/series.h"

#include <charconv>

#include "tiering/policy/rhythm.h"

namespace tierfs {
namespace {

constexpr const char* kDigits = "0123456789";

bool HasAnyOf(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return text.find(word) != std::string_view::npos; });
}

// Without an ending such as .h5, whose number counts nothing.
std::string_view StemOf(std::string_view name) {
  const std::string_view ending = EndingOf(name);
  const bool is_word = ending.size() > 1 && std::isalpha(static_cast<uint8_t>(ending[1])) != 0;
  return name.substr(0, name.size() - (is_word ? ending.size() : 0));
}

}  // namespace

bool HasSeries(const Settings& settings) {
  return !settings.latest.empty() ||
         std::ranges::any_of(settings.rules, [](const Rule& rule) { return !!rule.latest; });
}

const Pattern* SeriesAt(const Settings& settings, std::string_view path, bool is_folder) {
  if (NameOf(path).find_first_of(kDigits) == std::string_view::npos) return nullptr;
  const auto names_it = [&](const Pattern& pattern) {
    return pattern.Matches(path, is_folder) && !pattern.Matches(FolderOf(path), true);
  };
  const Pattern* found = nullptr;
  for (const Pattern& pattern : settings.latest) {
    if (names_it(pattern)) found = &pattern;
  }
  for (const Rule& rule : settings.rules) {
    if (!rule.latest || !rule.match.Matches(path, is_folder)) continue;
    if (rule.latest->text().empty()) found = nullptr;
    if (names_it(*rule.latest)) found = &*rule.latest;
  }
  return found;
}

std::string GuessSeries(std::string_view name, bool is_in_doubt) {
  const std::string lower = Lowercase(name);
  const bool counts_steps = HasAnyOf(lower, {"step", "epoch", "iter", "checkpoint", "ckpt"});
  const bool is_a_model = HasAnyOf(lower, {"model", "weights", "snapshot", "policy"});
  if (HasAnyOf(lower, {"-of-"}) || !(counts_steps || (is_a_model && !is_in_doubt))) return "";
  const std::string_view stem = StemOf(name);
  if (stem.find_first_of(kDigits) == std::string_view::npos) return "";
  std::string pattern = SeriesOf(stem).append(name.substr(stem.size()));
  // Only what means nothing to a pattern, a list of options or a quoting shell stands for itself.
  for (char& letter : pattern) {
    const bool is_plain = std::isalnum(static_cast<uint8_t>(letter)) != 0 ||
                          std::string_view("._=+-").find(letter) != std::string_view::npos;
    if (!is_plain) letter = letter == '#' ? '*' : '?';
  }
  return pattern;
}

std::vector<uint64_t> RankOf(std::string_view name) {
  if (const std::optional<Step> step = StepOf(name)) return {step->number};
  if (StemOf(name).find_first_of(kDigits) != std::string_view::npos) name = StemOf(name);
  std::vector<uint64_t> numbers;
  for (size_t at = 0; (at = name.find_first_of(kDigits, at)) != std::string_view::npos;)
    at = std::from_chars(&name[at], name.end(), numbers.emplace_back(UINT64_MAX)).ptr - name.data();
  return numbers;
}

bool Supersedes(const Member& newer, const Member& older) {
  // Of several numbers, one may count the ranks or shards of a single save.
  const Duration apart = newer.rank.size() > 1 ? kQuiet : Duration::zero();
  return newer.is_sound && newer.rank > older.rank &&
         newer.saved_at - apart.count() >= older.saved_at && newer.files >= older.files &&
         newer.bytes >= older.bytes / 2;
}

}  // namespace tierfs

#include "fs/config_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>

#include "fs/units.h"
#include "tiering/base/fd.h"
#include "tiering/base/text.h"

namespace tierfs {
namespace {

// As a JSON string it can double, and must still fit in a request to the daemon.
constexpr size_t kLargestConfig = 30 * kKiB;
constexpr size_t kMostRules = 256;
// toml++ limits the nesting of brackets, but recurses without a limit over the parts of a.b.c.
constexpr ptrdiff_t kMostDotsInLine = 256;

std::vector<std::string_view> LinesOf(std::string_view text) {
  std::vector<std::string_view> lines;
  for (size_t begin = 0; begin <= text.size(); begin += lines.back().size() + 1)
    lines.push_back(text.substr(begin, text.find('\n', begin) - begin));
  return lines;
}

constexpr const char* kRuleHeaderAdvice = "begin each rule with [[rule]], in double brackets";

// What the user most likely meant by a line that is not TOML.
std::string AdviceOn(std::string_view line, std::string_view problem) {
  line = Trim(line);
  if (problem.find("utf-8") != std::string_view::npos) return "save the file as UTF-8";
  if (line.find('\r') != std::string_view::npos) return "end the lines with LF or CRLF, not CR";
  if (line.find("\u00a0") != std::string_view::npos)
    return "the line has a no-break space; type a plain one";
  if (line.starts_with("```")) return "remove the ``` lines, which are Markdown";
  if (Lowercase(line).starts_with("[rule]")) return kRuleHeaderAdvice;
  if (line.empty() || line.starts_with('[') || line.starts_with('#')) return "";
  if (problem.find("redefine") != std::string_view::npos)
    return "a key belongs to the [[rule]] above it, so options go before the first rule";
  if (problem.find("escape") != std::string_view::npos)
    return "put a value with a backslash in single quotes";
  const size_t equals = line.find('=');
  if (equals == std::string_view::npos) return "write key = value, and true for a flag's value";
  const std::string value = Lowercase(Trim(line.substr(equals + 1)));
  if (value.starts_with("true") || value.starts_with("false"))
    return "write true or false in lower case, alone";
  if (value.find_first_of("\"'[{") != 0) return "put the value in plain quotes, as in \"30m\"";
  return "";
}

Result<toml::table> ParseToml(const Config& config, std::string_view text) {
  if (text.size() > kLargestConfig)
    return Refuse(fmt::format("{}: it is larger than {}", config.name, FormatSize(kLargestConfig)));
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") ||
      text.substr(0, 2).find('\0') != std::string_view::npos) {
    return config.RefuseAt(1, "the file is UTF-16, or not text; save it as UTF-8");
  }
  const std::vector<std::string_view> lines = LinesOf(text);
  for (uint32_t i = 0; i < lines.size(); ++i) {
    if (std::ranges::count(lines[i], '.') > kMostDotsInLine)
      return config.RefuseAt(i + 1, fmt::format("the line has over {} dots", kMostDotsInLine));
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const uint32_t line = std::clamp<uint32_t>(error.source().begin.line, 1, lines.size());
    const std::string advice = AdviceOn(lines[line - 1], error.description());
    return config.RefuseAt(line, fmt::format("not valid TOML{}{} ({})", advice.empty() ? "" : "; ",
                                             advice, Printable(error.description())));
  }
}

struct KeyedNode {
  std::string key;
  toml::source_position place;
  const toml::node* node;
};

std::vector<KeyedNode> InFileOrder(const toml::table& table) {
  std::vector<KeyedNode> nodes;
  for (const auto& [key, node] : table)
    nodes.push_back({Lowercase(Trim(key.str())), key.source().begin, &node});
  std::sort(nodes.begin(), nodes.end(),
            [](const KeyedNode& a, const KeyedNode& b) { return a.place < b.place; });
  return nodes;
}

Result<std::string> ValueOf(const std::string& key, const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* real = node.as_floating_point()) return fmt::format("{}", real->get());
  if (node.is_table() || node.is_array_of_tables()) {
    return Refuse(
        fmt::format("unknown table '{}'; the only one is [[rule]], and options stand before it, "
                    "under no header",
                    Printable(key)));
  }
  if (!node.is_array())
    return Refuse(Printable(key) + " is a date or a time of day; write a value such as \"30m\"");
  return Refuse(fmt::format("{} takes one value, not a list{}", Printable(key),
                            key == "match" ? "; write one rule for each pattern" : ""));
}

// Empty unless the key is one that takes a list, and has one.
Result<std::optional<std::vector<std::string>>> WordsOf(const KeyedNode& keyed) {
  const toml::array* list = keyed.node->as_array();
  if (list == nullptr || (keyed.key != "on_flush" && keyed.key != "latest")) return std::nullopt;
  std::vector<std::string> words;
  for (const toml::node& word : *list) {
    if (!word.is_string() || word.as_string()->get().find('\0') != std::string::npos)
      return Refuse("each word of " + keyed.key + " must be a text in quotes, without a NUL");
    words.push_back(word.as_string()->get());
  }
  return words;
}

// Whoever put another file in its place would own that.
bool IsPrivate(const Fd& file) {
  struct stat about {};
  return fstat(file.get(), &about) == 0 && (about.st_uid == 0 || about.st_uid == geteuid()) &&
         (about.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

Status AddEntry(const Config& config, const KeyedNode& keyed, std::vector<ConfigEntry>& entries) {
  const auto& [key, place, node] = keyed;
  const auto words = WordsOf(keyed);
  if (!words) return config.RefuseAt(place.line, words.error().Message());
  const Result<std::string> value = *words ? std::string() : ValueOf(key, *node);
  if (!value) return config.RefuseAt(place.line, value.error().Message());
  if (const auto twin = std::ranges::find(entries, key, &ConfigEntry::key); twin != entries.end()) {
    return config.RefuseAt(place.line,
                           fmt::format("{} is already set on line {}", Printable(key), twin->line));
  }
  entries.push_back({key, *value, node->is_string(), place.line, *words});
  return {};
}

Status AddRules(Config& config, const KeyedNode& keyed) {
  const toml::array* tables = keyed.node->as_array();
  if (tables == nullptr) return config.RefuseAt(keyed.place.line, kRuleHeaderAdvice);
  for (const toml::node& table : *tables) {
    ConfigRule rule{.line = table.source().begin.line};
    if (!table.is_table()) return config.RefuseAt(rule.line, kRuleHeaderAdvice);
    if (config.rules.size() == kMostRules)
      return config.RefuseAt(rule.line, fmt::format("there are over {} rules", kMostRules));
    for (const KeyedNode& each : InFileOrder(*table.as_table()))
      TRY(AddEntry(config, each, rule.entries));
    config.rules.push_back(std::move(rule));
  }
  return {};
}

}  // namespace

tl::unexpected<Error> Config::RefuseAt(uint32_t line, const std::string& cause) const {
  return Refuse(fmt::format("{}:{}: {}", name, line, cause));
}

Result<ConfigText> ReadConfigText(const std::string& path) {
  const std::string name = Printable(path);
  // It is examined first because merely opening a device can have effects.
  struct stat about {};
  if (stat(path.c_str(), &about) == 0 && !S_ISREG(about.st_mode))
    return Refuse(name + ": the config must be a regular file, not a folder, pipe or device");
  const Result<Fd> file = OpenAt(AT_FDCWD, path, O_RDONLY | O_NONBLOCK);
  if (FailedWith(file, ENOTCONN)) {
    return Refuse(name +
                  ": the config file is inside a mount whose daemon has died. Detach that with "
                  "`fusermount3 -uz DIR`, and mount again; the saves in RAM are then recovered.");
  }
  std::string text(kLargestConfig + 1, '\0');
  const Result<size_t> size = file ? ReadAt(file->get(), 0, text) : Fail(file.error());
  if (!size) return Fail(size.error().code, "read the config file", path);
  text.resize(*size);
  std::error_code error;
  const std::filesystem::path whole = std::filesystem::absolute(path, error);
  if (error) return Fail(error.value(), "find the folder of", path);
  return ConfigText{name, whole.parent_path(), std::move(text), IsPrivate(*file)};
}

Result<Config> ParseConfig(const ConfigText& source) {
  Config config{.name = source.name, .folder = source.folder, .is_private = source.is_private};
  TRY_VALUE(top, ParseToml(config, source.text));
  for (const KeyedNode& keyed : InFileOrder(top))
    TRY(keyed.key == "rule" ? AddRules(config, keyed) : AddEntry(config, keyed, config.options));
  // To TOML, [[rule]] and [[Rule]] are two lists.
  std::ranges::stable_sort(config.rules, {}, &ConfigRule::line);
  return config;
}

}  // namespace tierfs

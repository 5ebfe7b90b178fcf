#include "fs/config_options.h"

#include <fmt/core.h>

#include <algorithm>

#include "fs/units.h"

namespace tierfs {
namespace {

Status SetOnFlush(const Config& config, const ConfigEntry& entry, Settings& settings) {
  if (!entry.words && Lowercase(Trim(entry.value)) != "off")
    return Refuse(
        R"(on_flush takes a list, since no shell reads it: ["rclone", "sync", "{}", "to:dir"])");
  const std::vector<std::string> words = entry.words.value_or(std::vector<std::string>());
  if (!words.empty() && !config.is_private) {
    return Refuse(
        "others can write to this file, so it may not name a command; make it your own, and run "
        "`chmod go-w` on it");
  }
  if (!words.empty() && words.front().empty()) return Refuse("on_flush must begin with a program");
  settings.on_flush = {words, words.empty() ? "" : config.folder};
  return {};
}

// False if it was passed over.
Result<bool> ApplyEntry(const Config& config, const ConfigEntry& entry, OptionTarget& target,
                        bool mounted) {
  const std::string& key = entry.key;
  if (key == "on_flush") {
    TRY(SetOnFlush(config, entry, target.options.settings));
    return true;
  }
  if (key == "latest") {
    target.options.settings.latest.clear();
    for (const std::string& pattern : entry.words.value_or(std::vector{entry.value}))
      TRY(ApplyOption(target, key, Trim(pattern)));
    return true;
  }
  if (key == "config") return Refuse("a config file cannot name another; remove this line");
  if (key == "match" || key == "tier")
    return Refuse(key + " belongs in a rule; put a line with [[rule]] above it");
  TRY_VALUE(traits, FindOption(key));
  if (mounted && !traits.is_policy) return false;
  std::string value(Trim(entry.value));
  if (traits.is_flag) {
    value = Lowercase(value);
    if (value != "true" && value != "false") return Refuse(key + " must be true or false");
  }
  if (traits.is_path && !entry.is_string) return Refuse(key + " must be a path, in quotes");
  TRY(ApplyOption(target, key, value));
  return true;
}

Result<Tier> ParseTier(std::string_view text) {
  const std::string name = Lowercase(Trim(text));
  if (name == "auto") return Tier::kAuto;
  if (name == "ram") return Tier::kRam;
  if (name == "disk") return Tier::kDisk;
  if (name == "cold") return Tier::kCold;
  return Refuse(fmt::format("tier={}: it must be ram, disk, cold or auto", Printable(text)));
}

Status RefuseRuleKey(const std::string& key) {
  if (FindOption(key)) {
    return Refuse(Printable(key) +
                  " is an option of the whole mount, but here it belongs to a rule; move it above "
                  "the first [[rule]]");
  }
  const auto nearest = NearestName(key, {"match", "flush", "fsync", "keep", "tier", "latest"});
  return Refuse(fmt::format("unknown key '{}' in a rule; {}", Printable(key),
                            nearest ? fmt::format("did you mean '{}'?", *nearest)
                                    : "it can have match, flush, fsync, keep, tier and latest"));
}

Status ApplyRuleEntry(const ConfigEntry& entry, Rule& rule) {
  const std::string& key = entry.key;
  if (key == "match") {
    if (!entry.is_string) return Refuse("match must be a pattern, in quotes");
    Result<Pattern> pattern = Pattern::Parse(entry.value);
    if (!pattern) return Refuse("match: " + pattern.error().Message());
    rule.match = std::move(*pattern);
  } else if (key == "tier") {
    TRY_VALUE(tier, ParseTier(entry.value));
    rule.tier = tier;
  } else if (key == "latest") {
    // MakeRule() deals with it, since it may stand for the rule's own pattern.
  } else if (key == "flush" && Lowercase(Trim(entry.value)) == "now") {
    rule.flush = kNoDelay;
  } else if (key == "flush" || key == "fsync" || key == "keep") {
    MountOptions parsed;
    OptionTarget target{parsed};
    TRY(ApplyOption(target, key, Trim(entry.value)));
    if (key == "flush") rule.flush = parsed.settings.flush.value_or(Duration::max());
    if (key == "fsync") rule.fsync = parsed.settings.fsync;
    if (key == "keep") rule.keep = parsed.settings.keep;
  } else {
    return RefuseRuleKey(key);
  }
  return {};
}

// Either of `latest` and `match` can take its pattern from the other.
Status SetRuleSeries(const ConfigEntry& entry, Rule& rule) {
  if (entry.words) return Refuse("a rule has one series; write one rule for each");
  const bool is_match = Lowercase(Trim(entry.value)) == "true";
  if (is_match && rule.match.text().empty()) return {};
  Result<Pattern> series = ParseSeries(is_match ? rule.match.text() : Trim(entry.value));
  if (!series) return Refuse("latest: " + series.error().Message());
  if (rule.match.text().empty()) rule.match = *series;
  rule.latest = std::move(*series);
  return {};
}

Result<Rule> MakeRule(const Config& config, const ConfigRule& table) {
  Rule rule{.line = table.line};
  for (const ConfigEntry& entry : table.entries) {
    const Status applied = ApplyRuleEntry(entry, rule);
    if (!applied) return config.RefuseAt(entry.line, applied.error().Message());
  }
  const auto series = std::ranges::find(table.entries, "latest", &ConfigEntry::key);
  if (series != table.entries.end()) {
    const Status set = SetRuleSeries(*series, rule);
    if (!set) return config.RefuseAt(series->line, set.error().Message());
  }
  if (rule.match.text().empty())
    return config.RefuseAt(rule.line, "the rule needs a pattern, such as match = \"*.tmp\"");
  if (table.entries.size() == 1 && !rule.latest)
    return config.RefuseAt(rule.line,
                           "the rule does nothing; give it flush, fsync, keep, tier or latest");
  return rule;
}

}  // namespace

Result<std::vector<std::string>> ApplyConfig(const Config& config, OptionTarget target,
                                             bool mounted) {
  target.folder = config.folder;
  std::vector<std::string> passed_over;
  for (const ConfigEntry& entry : config.options) {
    const Result<bool> applied = ApplyEntry(config, entry, target, mounted);
    if (!applied) return config.RefuseAt(entry.line, applied.error().Message());
    if (!*applied) passed_over.push_back(entry.key);
  }
  std::vector<Rule>& rules = target.options.settings.rules;
  rules.clear();
  for (const ConfigRule& table : config.rules) {
    TRY_VALUE(rule, MakeRule(config, table));
    rules.push_back(std::move(rule));
  }
  return passed_over;
}

}  // namespace tierfs

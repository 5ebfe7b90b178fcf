#include "fs/options.h"

#include <fmt/core.h>

#include <algorithm>

#include "fs/config_options.h"
#include "fs/option_table.h"
#include "fs/ram_limit.h"
#include "fs/units.h"

namespace tierfs {
namespace {

constexpr size_t kLongestOption = 8192;

struct TypedOption {
  std::string name;
  std::string value;
};
using TypedOptions = std::vector<TypedOption>;

// Only a quote that starts a value opens one, so that any other can be part of a path.
std::vector<std::string> Split(std::string_view list) {
  std::vector<std::string> items(1);
  size_t quoted_until = 0;
  for (size_t i = 0; i < list.size(); ++i) {
    std::string& item = items.back();
    if (list[i] == '"' && i > quoted_until && Trim(item).ends_with('=') &&
        std::ranges::count(item, '=') == 1) {
      const size_t closing = list.find('"', i + 1);
      if (closing != std::string_view::npos) quoted_until = closing;
    }
    if (list[i] == ',' && i >= quoted_until) {
      items.emplace_back();
    } else {
      item += list.substr(i).starts_with("\\,") ? list[++i] : list[i];
    }
  }
  return items;
}

Result<TypedOption> ParseTyped(std::string_view text, bool mounted) {
  if (text.size() > kLongestOption) return Refuse("an option is longer than 8192 bytes");
  const size_t equals = text.find('=');
  const std::string name = Lowercase(Trim(text.substr(0, equals)));
  TRY_VALUE(traits, FindOption(name));
  if (mounted && !traits.is_policy) {
    return Refuse(
        fmt::format("{} cannot change while mounted; unmount, and mount again", Printable(name)));
  }
  if (equals == std::string_view::npos) return TypedOption{name, traits.is_flag ? "true" : ""};
  if (traits.is_flag) return Refuse(fmt::format("the option {} takes no value", name));
  std::string_view value = Trim(text.substr(equals + 1));
  if (value.starts_with('"')) {
    if (value.size() < 2 || !value.ends_with('"'))
      return Refuse(fmt::format("the value of {} starts with a quote, and must end with one",
                                Printable(name)));
    value = value.substr(1, value.size() - 2);
  }
  return TypedOption{name, std::string(value)};
}

Result<TypedOptions> ParseLists(const std::vector<std::string>& lists, bool mounted) {
  TypedOptions options;
  for (const std::string& list : lists) {
    for (const std::string& item : Split(list)) {
      if (Trim(item).empty()) continue;
      TRY_VALUE(option, ParseTyped(Trim(item), mounted));
      options.push_back(std::move(option));
    }
  }
  return options;
}

Status ApplyTyped(OptionTarget target, const TypedOptions& typed) {
  for (const auto& [name, value] : typed) TRY(ApplyOption(target, name, value));
  return {};
}

Result<std::optional<ConfigText>> ReadNamedConfig(const TypedOptions& typed, uint64_t total_ram) {
  MountOptions options;
  TRY(ApplyTyped({options, total_ram}, typed));
  if (options.config.empty()) return std::nullopt;
  return ReadConfigText(options.config);
}

Status CheckCold(const Settings& settings, const Config& config, const TypedOptions& typed,
                 bool mounted) {
  if (!settings.cold.empty()) return {};
  const std::string lack =
      mounted ? "needs a cold tier, and this mount has none; mount again with cold=DIR"
              : "needs a cold tier; name its folder with the option cold";
  if (settings.demote) {
    const auto entry = std::ranges::find(config.options, "demote", &ConfigEntry::key);
    if (entry == config.options.end() ||
        std::ranges::count(typed, "demote", &TypedOption::name) > 0)
      return Refuse("demote " + lack);
    return config.RefuseAt(entry->line, "demote " + lack);
  }
  const auto rule = std::ranges::find(settings.rules, Tier::kCold, &Rule::tier);
  if (rule == settings.rules.end()) return {};
  return config.RefuseAt(rule->line, "this rule's tier = \"cold\" " + lack);
}

Status ApplyBoth(const OptionTarget& target, const std::optional<ConfigText>& text,
                 const TypedOptions& typed, bool mounted) {
  TRY_VALUE(config, text ? ParseConfig(*text) : Config());
  if (text) TRY(ApplyConfig(config, target, mounted));
  // Those that are typed add up, and replace any that were given before.
  if (std::ranges::count(typed, "latest", &TypedOption::name) > 0)
    target.options.settings.latest.clear();
  TRY(ApplyTyped(target, typed));
  return CheckCold(target.options.settings, config, typed, mounted);
}

}  // namespace

Result<MountOptions> ParseMountOptions(const std::vector<std::string>& lists, uint64_t total_ram) {
  TRY_VALUE(typed, ParseLists(lists, false));
  TRY_VALUE(text, ReadNamedConfig(typed, total_ram));
  MountOptions options;
  TRY(ApplyBoth({options, total_ram}, text, typed, false));
  if (!options.sync && !options.dirsync) return options;

  // These two change the defaults, so that all that is finished is flushed at the first pause.
  options = {};
  options.settings.fsync = FsyncMode::kDisk;
  options.settings.idle = std::chrono::milliseconds(100);
  options.settings.idle_follows = false;
  TRY(ApplyBoth({options, total_ram}, text, typed, false));
  return options;
}

std::vector<std::string> DropUnknownOptions(std::vector<std::string>& lists) {
  std::vector<std::string> unknown;
  for (std::string& list : lists) {
    for (const std::string& item : Split(std::exchange(list, ""))) {
      const std::string name = Lowercase(Trim(item.substr(0, item.find('='))));
      if (!name.empty() && !FindOption(name)) {
        unknown.push_back(name);
        continue;
      }
      list += ',';
      for (const char letter : item) list += letter == ',' ? "\\," : std::string(1, letter);
    }
  }
  return unknown;
}

Result<PolicyChange> PreparePolicyChange(const std::vector<std::string>& lists) {
  TRY_VALUE(typed, ParseLists(lists, true));
  TRY_VALUE(text, ReadNamedConfig(typed, TotalRam()));
  if (!text) return PolicyChange{};
  TRY_VALUE(config, ParseConfig(*text));
  MountOptions trial;
  TRY_VALUE(passed_over, ApplyConfig(config, {trial, TotalRam()}, true));
  return PolicyChange{std::move(text), std::move(passed_over)};
}

Status ApplyPolicyOptions(const std::vector<std::string>& lists,
                          const std::optional<ConfigText>& config, Settings& settings) {
  TRY_VALUE(typed, ParseLists(lists, true));
  if (std::erase_if(typed, [](const TypedOption& each) { return each.name == "config"; }) > 0 &&
      !config) {
    return Refuse("the request lacks the config file's text; is `tierfs` older than the daemon?");
  }
  MountOptions options{.settings = settings};
  TRY(ApplyBoth({options, TotalRam()}, config, typed, true));
  settings = options.settings;
  settings.ram = options.ram.value_or(settings.ram);
  return {};
}

}  // namespace tierfs

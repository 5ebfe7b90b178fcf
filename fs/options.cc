#include "fs/options.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include "fs/units.h"

namespace tierfs {
namespace {

constexpr size_t kLongestOption = 8192;
constexpr uint32_t kMostKept = 1000;

struct Context {
  MountOptions& options;
  uint64_t total_ram;
  bool mounted = false;
};

struct Option {
  std::string_view name;
  std::string_view value;  // As shown in the help; empty for a flag.
  std::string_view help;
  Status (*apply)(Context&, std::string_view value);
  bool is_policy = false;  // It can change while mounted.
};

template <auto kField>
Status SetDuration(Context& context, std::string_view value) {
  TRY_VALUE(duration, ParseDuration(value));
  context.options.settings.*kField = duration;
  return {};
}

template <auto kField>
Status SetPath(Context& context, std::string_view value) {
  context.options.*kField = value;
  return {};
}

template <auto kField>
Status SetFlag(Context& context, std::string_view /*value*/) {
  context.options.*kField = true;
  return {};
}

template <bool kReadOnly>
Status SetReadOnly(Context& context, std::string_view /*value*/) {
  context.options.settings.read_only = kReadOnly;
  return {};
}

Status SetRam(Context& context, std::string_view value) {
  TRY_VALUE(bytes, ParseSize(value, context.total_ram));
  if (bytes < Settings::kSmallestRam) {
    return Refuse(fmt::format("{} is less than the smallest RAM tier, {}; is the unit missing?",
                              FormatSize(bytes), FormatSize(Settings::kSmallestRam)));
  }
  context.options.ram = bytes;
  return {};
}

Status SetFsync(Context& context, std::string_view value) {
  const std::string mode = Lowercase(value);
  if (mode != "ram" && mode != "disk") return Refuse("it must be ram or disk");
  context.options.settings.fsync = mode == "ram" ? FsyncMode::kRam : FsyncMode::kDisk;
  return {};
}

Status SetKeep(Context& context, std::string_view value) {
  uint32_t& keep = context.options.settings.keep;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), keep);
  if (error != std::errc() || end != value.end() || keep > kMostKept) {
    return Refuse(fmt::format("it must be a whole number from 0 to {}", kMostKept));
  }
  return {};
}

Status SetBudget(Context& context, std::string_view value) {
  std::optional<uint64_t>& budget = context.options.settings.budget;
  budget.reset();
  if (Lowercase(value) == "off") return {};
  if (value.ends_with('%')) return Refuse("it must be a size, such as 20G, or off");
  TRY_VALUE(bytes, ParseSize(value, 0));
  if (bytes < kMiB)
    return Refuse(
        FormatSize(bytes) +
        " is less than the smallest budget, 1 MiB; is the unit missing? For none, say off");
  budget = bytes;
  return {};
}

constexpr std::array kOptions = {
    Option{"flush", "TIME", "flush when the oldest change is this old (30m; or never)",
           SetDuration<&Settings::flush>, true},
    Option{"idle", "TIME", "flush when nothing was saved for this long (10m; or never)",
           SetDuration<&Settings::idle>, true},
    Option{"ram", "SIZE", "limit of the RAM tier: 2G, 512MiB, 25% (a quarter of RAM)", SetRam},
    Option{"ramdir", "DIR", "tmpfs folder in which to keep the RAM tier (/dev/shm)",
           SetPath<&MountOptions::ramdir>},
    Option{"fsync", "ram|disk", "where fsync puts a saved file (ram)", SetFsync, true},
    Option{"keep", "COUNT", "replaced versions of each file to keep on disk (1)", SetKeep, true},
    Option{"budget", "SIZE", "most that flushes may write in any 24 hours: 20G (off)", SetBudget,
           true},
    Option{"log", "FILE", "log to this file, not to syslog", SetPath<&MountOptions::log>},
    Option{"foreground", "", "stay in the foreground, and log to stderr",
           SetFlag<&MountOptions::foreground>},
    Option{"allow_other", "", "let other users in, as far as the modes allow",
           SetFlag<&MountOptions::allow_other>},
    Option{"ro", "", "mount read-only", SetReadOnly<true>},
    Option{"rw", "", "mount read-write (the default)", SetReadOnly<false>},
};

constexpr std::array<std::string_view, 6> kKernelFlags = {"dev",    "nodev", "suid",
                                                          "nosuid", "exec",  "noexec"};
// Words of mount(8) and fstab that ask nothing of tierfs.
constexpr std::array<std::string_view, 17> kIgnored = {"defaults",
                                                       "auto",
                                                       "noauto",
                                                       "user",
                                                       "users",
                                                       "nouser",
                                                       "owner",
                                                       "nofail",
                                                       "_netdev",
                                                       "async",
                                                       "atime",
                                                       "noatime",
                                                       "relatime",
                                                       "nodiratime",
                                                       "lazytime",
                                                       "comment",
                                                       "default_permissions"};

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

Status RefuseUnknown(const std::string& name) {
  // An option that the name starts with, as in flush_interval, is nearer than any other.
  const auto distance = [&](const Option& option) {
    const size_t edits = EditDistance(name, option.name);
    return option.name.size() > 2 && name.starts_with(option.name) ? std::min<size_t>(edits, 2)
                                                                   : edits;
  };
  const Option& nearest = *std::ranges::min_element(kOptions, {}, distance);
  const bool close = distance(nearest) <= std::max<size_t>(2, name.size() / 2);
  return Refuse(fmt::format("unknown option '{}'; {}", Printable(name),
                            close ? fmt::format("did you mean '{}'?", nearest.name)
                                  : "mount.tierfs --help lists the options"));
}

Status Apply(Context& context, std::string_view text) {
  if (text.size() > kLongestOption) return Refuse("an option is longer than 8192 bytes");
  const size_t equals = text.find('=');
  const std::string name = Lowercase(Trim(text.substr(0, equals)));
  const std::string_view value =
      equals == std::string_view::npos ? "" : Trim(text.substr(equals + 1));
  const bool is_ignored = std::ranges::count(kIgnored, name) > 0 || name.starts_with("x-");
  const bool is_for_kernel = std::ranges::count(kKernelFlags, name) > 0;
  const auto* option = std::ranges::find(kOptions, name, &Option::name);
  if (option == kOptions.end() && !is_ignored && !is_for_kernel) return RefuseUnknown(name);
  if (context.mounted && (option == kOptions.end() || !option->is_policy)) {
    return Refuse(
        fmt::format("{} cannot change while mounted; unmount, and mount again", Printable(name)));
  }
  if (is_for_kernel) context.options.kernel_flags.push_back(name);
  if (option == kOptions.end()) return {};
  if (option->value.empty() && equals != std::string_view::npos) {
    return Refuse(fmt::format("the option {} takes no value", name));
  }
  if (!option->value.empty() && value.empty()) {
    return Refuse(fmt::format("the option {0} needs a value: {0}={1}", name, option->value));
  }
  const Status applied = option->apply(context, value);
  if (applied) return {};
  return Refuse(fmt::format("{}={}: {}", name, Printable(value), applied.error().Message()));
}

std::vector<std::string> Split(std::string_view list) {
  std::vector<std::string> items(1);
  for (size_t i = 0; i < list.size(); ++i) {
    if (list[i] == ',') {
      items.emplace_back();
    } else {
      items.back() += list.substr(i).starts_with("\\,") ? list[++i] : list[i];
    }
  }
  return items;
}

Status ApplyAll(Context context, const std::vector<std::string>& lists) {
  for (const std::string& list : lists) {
    for (const std::string& item : Split(list)) {
      if (!Trim(item).empty()) TRY(Apply(context, Trim(item)));
    }
  }
  return {};
}

}  // namespace

Result<MountOptions> ParseMountOptions(const std::vector<std::string>& lists, uint64_t total_ram) {
  MountOptions options;
  TRY(ApplyAll({options, total_ram}, lists));
  return options;
}

Status ApplyPolicyOptions(const std::vector<std::string>& lists, Settings& settings) {
  MountOptions options{.settings = settings};
  TRY(ApplyAll({.options = options, .mounted = true}, lists));
  settings = options.settings;
  return {};
}

std::string MountOptionsHelp() {
  std::string help;
  for (const Option& option : kOptions) {
    const std::string usage =
        fmt::format("{}{}{}", option.name, option.value.empty() ? "" : "=", option.value);
    help += fmt::format("  {:<16}{}\n", usage, option.help);
  }
  return help;
}

}  // namespace tierfs

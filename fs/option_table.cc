#include "fs/option_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include "fs/mount_words.h"
#include "fs/units.h"
#include "tiering/base/codec.h"

namespace tierfs {
namespace {

constexpr uint32_t kMostKept = 1000;
constexpr size_t kMostSeries = 64;

// How the value of an option passes to the next daemon.
struct Stored {
  void (*put)(Encoder&, const MountOptions&) = nullptr;
  void (*take)(Decoder&, MountOptions&) = nullptr;
};

template <typename T>
auto& FieldOf(auto& options, T MountOptions::*field) {
  return options.*field;
}

template <typename T>
auto& FieldOf(auto& options, T Settings::*field) {
  return options.settings.*field;
}

constexpr Stored kNotStored;
template <auto... kFields>
constexpr Stored kIn = {
    [](Encoder& out, const MountOptions& options) { (out.Put(FieldOf(options, kFields)), ...); },
    [](Decoder& in, MountOptions& options) { (in.TakeInto(FieldOf(options, kFields)), ...); }};

struct Option {
  std::string_view name;
  std::string_view value;  // As shown in the help; empty for a flag.
  std::string_view help;
  Status (*apply)(OptionTarget&, std::string_view value);
  Stored stored;
  bool is_policy = false;  // It can change while mounted.
};

template <auto kField>
Status SetDuration(OptionTarget& target, std::string_view value) {
  TRY_VALUE(duration, ParseDuration(value));
  target.options.settings.*kField = duration;
  return {};
}

template <auto kField>
Status SetPath(OptionTarget& target, std::string_view value) {
  TRY_VALUE(path, ParsePath(value, target.folder));
  target.options.*kField = path;
  return {};
}

template <auto kField>
Status SetTierPath(OptionTarget& target, std::string_view value) {
  TRY_VALUE(path, Lowercase(value) == "off" ? std::string() : ParsePath(value, target.folder));
  target.options.settings.*kField = path;
  return {};
}

Status SetDemote(OptionTarget& target, std::string_view value) {
  return SetDuration<&Settings::demote>(target, Lowercase(value) == "off" ? "never" : value);
}

template <auto kField>
Status SetFlag(OptionTarget& target, std::string_view value) {
  target.options.*kField = value == "true";
  return {};
}

Status SetNoKeeper(OptionTarget& target, std::string_view value) {
  target.options.has_keeper = value != "true";
  return {};
}

template <bool kReadOnly>
Status SetReadOnly(OptionTarget& target, std::string_view value) {
  target.options.settings.read_only = kReadOnly == (value == "true");
  return {};
}

Status SetRam(OptionTarget& target, std::string_view value) {
  TRY_VALUE(bytes, ParseSize(value, target.total_ram));
  if (bytes < Settings::kSmallestRam) {
    return Refuse(fmt::format("{} is less than the smallest RAM tier, {}; is the unit missing?",
                              FormatSize(bytes), FormatSize(Settings::kSmallestRam)));
  }
  target.options.ram = bytes;
  return {};
}

Status SetFsync(OptionTarget& target, std::string_view value) {
  const std::string mode = Lowercase(value);
  if (mode != "ram" && mode != "disk") return Refuse("it must be ram or disk");
  target.options.settings.fsync = mode == "ram" ? FsyncMode::kRam : FsyncMode::kDisk;
  return {};
}

template <auto kField>
Status SetCount(OptionTarget& target, std::string_view value) {
  uint32_t& count = target.options.settings.*kField;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), count);
  if (error != std::errc() || end != value.end() || count > kMostKept) {
    return Refuse(fmt::format("it must be a whole number from 0 to {}", kMostKept));
  }
  return {};
}

Status SetFlush(OptionTarget& target, std::string_view value) {
  if (Lowercase(value) == "now")
    return Refuse("only a rule for some files can say that; for all of them, write flush=1s");
  return SetDuration<&Settings::flush>(target, value);
}

Status SetIdle(OptionTarget& target, std::string_view value) {
  Settings& settings = target.options.settings;
  settings.idle_follows = Lowercase(value) == "auto";
  settings.idle = Settings().idle;
  return settings.idle_follows ? Status() : SetDuration<&Settings::idle>(target, value);
}

Status SetHistory(OptionTarget& target, std::string_view value) {
  return SetCount<&Settings::history>(target, Lowercase(value) == "off" ? "0" : value);
}

Status AddLatest(OptionTarget& target, std::string_view value) {
  std::vector<Pattern>& patterns = target.options.settings.latest;
  TRY_VALUE(pattern, ParseSeries(value));
  if (pattern.text().empty()) patterns.clear();
  if (pattern.text().empty() || std::ranges::count(patterns, pattern.text(), &Pattern::text) > 0)
    return {};
  if (patterns.size() == kMostSeries)
    return Refuse(fmt::format("there are over {} series", kMostSeries));
  patterns.push_back(std::move(pattern));
  return {};
}

// A command needs a list of words, and a file that is known to be the owner's.
Status StopOnFlush(OptionTarget& target, std::string_view value) {
  if (Lowercase(value) != "off")
    return Refuse(
        R"(name it in the config file, as on_flush = ["rclone", "sync", "{}", "to:dir"])");
  target.options.settings.on_flush = {};
  return {};
}

Status SetBudget(OptionTarget& target, std::string_view value) {
  std::optional<uint64_t>& budget = target.options.settings.budget;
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

// Patterns are not stored from here: the charter parses those of `latest` and of the rules anew.
constexpr std::array kOptions = {
    Option{"flush", "TIME", "flush when the oldest change is this old (30m; or never)", SetFlush,
           kIn<&Settings::flush>, true},
    Option{"idle", "TIME", "flush when nothing was saved for this long (auto; or never)", SetIdle,
           kIn<&Settings::idle, &Settings::idle_follows>, true},
    Option{"ram", "SIZE", "limit of the RAM tier: 2G, 512MiB, 25% (a quarter of RAM)", SetRam,
           kIn<&MountOptions::ram, &Settings::ram>, true},
    Option{"ramdir", "DIR", "tmpfs folder in which to keep the RAM tier (in /dev/shm)",
           SetPath<&MountOptions::ramdir>, kIn<&MountOptions::ramdir>},
    Option{"fsync", "ram|disk", "where fsync puts a saved file (ram)", SetFsync,
           kIn<&Settings::fsync>, true},
    Option{"keep", "COUNT", "replaced versions of each file to keep on disk (1)",
           SetCount<&Settings::keep>, kIn<&Settings::keep>, true},
    Option{"history", "COUNT", "earlier savepoints of each job to keep in spare RAM (3)",
           SetHistory, kIn<&Settings::history>, true},
    Option{"latest", "PATTERN", "flush only the newest of a series, and DISCARD the rest (off)",
           AddLatest, kNotStored, true},
    Option{"on_flush", "off", "run no command after flushes; a config file can name one",
           StopOnFlush, kIn<&Settings::on_flush>, true},
    Option{"budget", "SIZE", "most that flushes may write in any 24 hours: 20G (off)", SetBudget,
           kIn<&Settings::budget>, true},
    Option{"cold", "DIR", "folder of the cold tier, on a hard disk or the network (off)",
           SetTierPath<&Settings::cold>, kIn<&Settings::cold>},
    Option{"demote", "TIME", "move a file that is unused for this long to cold (never)", SetDemote,
           kIn<&Settings::demote>, true},
    Option{"mirror", "DIR", "folder in which to keep a second copy of everything (off)",
           SetTierPath<&Settings::mirror>, kIn<&Settings::mirror>},
    Option{"config", "FILE", "TOML file with any of these options, and rules by path",
           SetPath<&MountOptions::config>, kNotStored, true},
    Option{"log", "FILE", "log to this file, not to syslog", SetPath<&MountOptions::log>,
           kIn<&MountOptions::log>},
    Option{"foreground", "", "stay in the foreground, and log to stderr",
           SetFlag<&MountOptions::foreground>, kIn<&MountOptions::foreground>},
    Option{"nokeeper", "", "do not restart a daemon that dies; no `tierfs upgrade` either",
           SetNoKeeper, kIn<&MountOptions::has_keeper>},
    Option{"allow_other", "", "let other users in, as far as the modes allow",
           SetFlag<&MountOptions::allow_other>, kIn<&MountOptions::allow_other>},
    Option{"ro", "", "mount read-only", SetReadOnly<true>, kIn<&Settings::read_only>},
    Option{"rw", "", "mount read-write (the default)", SetReadOnly<false>, kNotStored},
};

Status ApplyMountWord(MountOptions& options, MountWord word, const std::string& name,
                      std::string_view value) {
  if (word == MountWord::kContext) {
    if (value.empty() || value.find('"') != std::string_view::npos)
      return Refuse(fmt::format("the option {0} needs an SELinux label: {0}=\"LABEL\"", name));
    options.contexts[name] = value;
  } else if (word == MountWord::kSymfollow) {
    options.follows_symlinks = (name == "symfollow") == (value == "true");
  } else if (word == MountWord::kSync) {
    (name == "dirsync" ? options.dirsync : options.sync) = (name != "async") == (value == "true");
  } else if (word == MountWord::kFuseFlag && value == "true") {
    options.kernel_flags.push_back(name);
  } else if (word == MountWord::kPropagation && value == "true") {
    options.propagation.push_back(name);
  }
  return {};
}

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

}  // namespace

std::optional<std::string_view> NearestName(std::string_view name,
                                            const std::vector<std::string_view>& names) {
  // One that the name starts with, as in flush_interval, is nearer than any other.
  const auto distance = [&](std::string_view known) {
    const size_t edits = EditDistance(name, known);
    return known.size() > 2 && name.starts_with(known) ? std::min<size_t>(edits, 2) : edits;
  };
  const std::string_view nearest = *std::ranges::min_element(names, {}, distance);
  if (distance(nearest) > std::max<size_t>(2, name.size() / 2)) return std::nullopt;
  return nearest;
}

Result<Pattern> ParseSeries(std::string_view text) {
  if (const std::string word = Lowercase(text); word == "off" || word == "false") return Pattern();
  if (text.find_first_of("*?[") == std::string_view::npos)
    return Refuse("it needs a * where the number is, as in checkpoint-*; in a shell, quote it");
  return Pattern::Parse(text);
}

Result<OptionTraits> FindOption(const std::string& name) {
  const auto* option = std::ranges::find(kOptions, name, &Option::name);
  if (option != kOptions.end()) {
    return OptionTraits{.is_flag = option->value.empty(),
                        .is_path = option->value == "DIR" || option->value == "FILE",
                        .is_policy = option->is_policy};
  }
  if (const std::optional<MountWord> word = FindMountWord(name))
    return OptionTraits{.is_flag = word != MountWord::kNoEffect && word != MountWord::kContext};
  if (name == "remount") return OptionTraits{};
  std::vector<std::string_view> names(kOptions.size());
  std::ranges::transform(kOptions, names.begin(), &Option::name);
  const std::optional<std::string_view> nearest = NearestName(name, names);
  return Refuse(fmt::format("unknown option '{}'; {}", Printable(name),
                            nearest ? fmt::format("did you mean '{}'?", *nearest)
                                    : "mount.tierfs --help lists the options"));
}

Status ApplyOption(OptionTarget& target, const std::string& name, std::string_view value) {
  if (name == "remount") return Refuse("tierfs cannot remount; `tierfs set` changes the policy");
  if (const std::optional<MountWord> word = FindMountWord(name))
    return ApplyMountWord(target.options, *word, name, value);
  const auto* option = std::ranges::find(kOptions, name, &Option::name);
  if (option == kOptions.end()) return {};
  if (value.empty())
    return Refuse(fmt::format("the option {0} needs a value: {0}={1}", name, option->value));
  const Status applied = option->apply(target, value);
  if (applied) return {};
  return Refuse(fmt::format("{}={}: {}", name, Printable(value), applied.error().Message()));
}

OptionValues StoreOptions(const MountOptions& options) {
  OptionValues values;
  for (const Option& option : kOptions) {
    if (option.stored.put == nullptr) continue;
    Encoder encoder(values[std::string(option.name)]);
    option.stored.put(encoder, options);
  }
  return values;
}

void RestoreOptions(const OptionValues& values, MountOptions& options) {
  for (const auto& [name, value] : values) {
    const auto* option = std::ranges::find(kOptions, name, &Option::name);
    Decoder decoder(value);
    if (option != kOptions.end() && option->stored.take != nullptr)
      option->stored.take(decoder, options);
  }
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

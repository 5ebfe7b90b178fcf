// tierfs COMMAND [PATH]
#include <CLI/CLI.hpp>
#include <span>

#include "fs/units.h"
#include "tiering/base/text.h"
#include "tools/arguments.h"
#include "tools/cli/commands.h"
#include "tools/cli/endurance.h"
#include "tools/cli/unmounting.h"
#include "tools/umount_helper.h"

namespace {

// CLI11 learns of bad usage only through an exception.
template <typename T>
T ValueOfOption(const CLI::Option* option, const tierfs::Result<T>& parsed) {
  if (!parsed) throw CLI::ValidationError(option->get_name(), parsed.error().Message());
  return *parsed;
}

tierfs::Result<tierfs::Duration> ParseInterval(const std::string& text) {
  const auto duration = tierfs::ParseDuration(text);
  if (!duration || !*duration) return tierfs::Refuse("write it like 500ms or 10s, from 100ms");
  return **duration;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 0 && tierfs::NameOf(argv[0]).starts_with("umount."))
    return tierfs::UmountHelperMain(argc, argv);

  constexpr int kExitFailed = 1;
  constexpr int kExitUsage = 2;
  const std::string path_help =
      "Anything inside a mount; by default the current directory's mount, else the only one";

  CLI::App app("Controls a tierfs mount.", "tierfs");
  app.set_version_flag("--version", "tierfs " TIERFS_VERSION);
  app.require_subcommand(1);
  std::string path;
  bool force = false;
  bool json = false;
  tierfs::Status outcome;

  CLI::App* flush =
      app.add_subcommand("flush-now", "Put all that is finished on disk, and wait for it");
  flush->add_option("PATH", path, path_help);
  flush->add_flag("--force", force, "Also publish what is held back, and apply removals first");
  flush->callback([&] { outcome = tierfs::FlushNow(path, force); });

  CLI::App* status =
      app.add_subcommand("status", "Show what was written, what was saved and what is at risk");
  status->add_option("PATH", path, path_help);
  CLI::Option* as_json =
      status->add_flag("--json", json, "Print one JSON object; with --watch, one a line");
  CLI::Option* watch =
      status->add_flag("--watch")->description("Keep a live view, until Ctrl-C or the unmount");
  std::string pause = "1s";
  const CLI::Option* interval =
      status->add_option("--interval", pause, "Time between two views (1s)")->needs(watch);
  const CLI::Option* prometheus = status->add_flag("--prometheus")
                                      ->description("Print Prometheus's text format")
                                      ->excludes(as_json, watch);
  status->callback([&] {
    using Format = tierfs::StatusFormat;
    if (*watch) {
      outcome = tierfs::WatchStatus(path, json, ValueOfOption(interval, ParseInterval(pause)));
    } else {
      const Format format = json ? Format::kJson : Format::kPlain;
      outcome = tierfs::ShowStatus(path, *prometheus ? Format::kPrometheus : format);
    }
  });

  CLI::App* wear =
      app.add_subcommand("wear", "Show the writes of all mounts so far, and the drive's own count");
  wear->add_option("PATH", path, "A file or folder, mounted or not; by default the current one");
  wear->add_flag("--json", json, "Print one JSON object");
  std::string rated;
  const CLI::Option* tbw = wear->add_option(
      "--tbw", rated, "The drive's rating, such as 600T (powers of 1000), to show the years left");
  wear->callback([&] {
    std::optional<uint64_t> rating;
    if (*tbw) rating = ValueOfOption(tbw, tierfs::ParseRating(rated));
    outcome = tierfs::ShowWear(path, json, rating);
  });

  std::vector<std::string> words;
  CLI::App* set = app.add_subcommand("set", "Change the policy of a mount, until it is unmounted");
  set->add_option("WORDS", words, "[PATH] OPTION=VALUE..., such as flush=10m or config=FILE")
      ->required();
  set->callback([&] { outcome = tierfs::ChangePolicy(words); });

  CLI::App* upgrade =
      app.add_subcommand("upgrade", "Hand a live mount to the installed version of tierfs");
  upgrade->add_option("PATH", path, path_help);
  upgrade->callback([&] { outcome = tierfs::Upgrade(path); });

  CLI::App* explain = app.add_subcommand(
      "explain", "Say where a file is, which rule applies, and when it will be flushed");
  explain->add_option("PATH", path, "A path inside a mount; it need not exist")->required();
  explain->add_flag("--json", json, "Print one JSON object");
  explain->callback([&] { outcome = tierfs::Explain(path, json); });

  CLI::App* demote = app.add_subcommand("demote", "Move files to the cold tier");
  demote->add_option("PATH", words, "Files or folders inside a mount")->required();
  demote->callback([&] { outcome = tierfs::Demote(words); });

  CLI::App* promote =
      app.add_subcommand("promote", "Move files from the cold tier to the main disk");
  promote->add_option("PATH", words, "Files or folders inside a mount")->required();
  promote->callback([&] { outcome = tierfs::Promote(words); });

  CLI::App* unmount = app.add_subcommand("unmount", "Flush, unmount, and wait for the daemon");
  unmount->alias("umount");
  unmount->add_option("DIR", path, "The mount")->required();
  unmount->callback([&] {
    tierfs::RunFromOutsideMounts(argv);
    outcome = tierfs::FlushAndUnmount(path);
  });

  CLI::App* versions =
      app.add_subcommand("versions", "List earlier complete versions, newest first");
  versions->add_option("PATH", path, "A file or folder, mounted or not")->required();
  versions->add_flag("--json", json, "Print one JSON object");
  versions->callback([&] { outcome = tierfs::ListVersions(path, json); });

  CLI::App* history = app.add_subcommand(
      "history", "List the earlier savepoints in RAM and the versions on disk, newest first");
  history->add_option("PATH", path, "A job's folder, or one of its files")->required();
  history->add_flag("--json", json, "Print one JSON object");
  history->callback([&] { outcome = tierfs::ListHistory(path, json); });

  int number = 1;
  CLI::App* restore = app.add_subcommand(
      "restore", "Bring back an earlier savepoint or version, or take back a failed save");
  restore->add_option("PATH", path, "A file or folder, mounted or not")->required();
  CLI::Option* version =
      restore->add_option("--version", number, "Its number in `tierfs versions` (1)")
          ->check(CLI::PositiveNumber);
  CLI::Option* back =
      restore->add_option("--back", number, "The whole job, as it was this many saves ago")
          ->check(CLI::PositiveNumber)
          ->excludes(version);
  const CLI::Option* last_good = restore->add_flag("--last-good")
                                     ->description("The last savepoint before NaNs appeared")
                                     ->excludes(version, back);
  restore->callback([&] {
    outcome = *back || *last_good ? tierfs::GoBack(path, *back ? number : 0)
                                  : tierfs::Restore(path, number);
  });

  CLI::App* pin = app.add_subcommand("pin", "Put a member of a series on disk, so that it stays");
  pin->add_option("PATH", path, "A checkpoint that `latest` could discard")->required();
  pin->callback([&] { outcome = tierfs::Pin(path); });

  CLI::App* unpin = app.add_subcommand("unpin", "Let go of the last savepoint without NaNs");
  unpin->add_option("PATH", path, "A job's folder, mounted or not; by default the current one");
  unpin->callback([&] { outcome = tierfs::Unpin(path.empty() ? "." : path); });

  // CLI11 would split or unquote some of COMMAND's words, so it never sees them.
  const std::span<char*> typed(argv, argc);
  const std::string_view first = argc > 1 ? argv[1] : "";
  const bool has_command = first == "run" || first == "mark" || first == "snapshot";
  const auto dashes = has_command ? std::ranges::find(typed, std::string_view("--")) : typed.end();
  const auto command_of = [&](const CLI::App* subcommand, const std::string& usage) {
    if (typed.end() - dashes < 2 || subcommand->remaining_size() > 0)
      throw CLI::ValidationError("write it as: " + usage);
    return std::vector<std::string>(dashes + 1, typed.end());
  };
  int exit_status = 0;
  CLI::App* run = app.add_subcommand("run", "Mount, run a command, flush, and unmount");
  run->add_option("DIR", path, "The directory to mount in place; it is created if missing")
      ->required();
  run->add_option("-o", words, "Mount options, as for mount.tierfs")
      ->allow_extra_args(false)
      ->type_name("OPTIONS");
  bool no_hooks = false;
  run->add_flag("--no-hooks", no_hooks,
                "Leave the saves of PyTorch and its frameworks as they are");
  run->footer("The command comes last, as in: tierfs run workspace -- python train.py");
  run->allow_extras();
  run->callback([&] {
    const auto command = command_of(run, "tierfs run DIR [-o OPTIONS] -- COMMAND");
    exit_status = tierfs::RunOnMount(path, words, !no_hooks, command);
  });

  CLI::App* mark =
      app.add_subcommand("mark", "Run a command as one save, flushed whole or not at all");
  const CLI::Option* marked = mark->add_option(
      "PATH", path, "The save's folder; by default, whatever the command changes on any mount");
  mark->footer("The command comes last, as in: tierfs mark -- ./save.sh");
  mark->allow_extras();
  mark->callback([&] {
    const auto command = command_of(mark, "tierfs mark [PATH] -- COMMAND");
    exit_status = tierfs::RunMarked(*marked ? std::optional(path) : std::nullopt, command);
  });

  CLI::App* snapshot = app.add_subcommand(
      "snapshot", "Run a command on a read-only view of the last savepoint, which stays still");
  snapshot->add_option("PATH", path, "A file or folder inside a mount")->required();
  snapshot->footer("{} stands for the view, as in: tierfs snapshot out -- rsync -a {}/ host:out");
  snapshot->allow_extras();
  snapshot->callback([&] {
    const auto command = command_of(snapshot, "tierfs snapshot PATH -- COMMAND");
    exit_status = tierfs::RunOnSnapshot(path, command);
  });

  CLI::App* doctor = app.add_subcommand("doctor", "Check this machine, and try a real mount");
  doctor->add_option("DIR", path, "A folder on the disk to try; by default the current one");
  doctor->callback([&] { outcome = tierfs::Doctor(path); });

  try {
    tierfs::ParseArguments(app, {typed.begin(), dashes});
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }
  if (outcome) return exit_status;
  std::fprintf(stderr, "tierfs: %s\n", outcome.error().Message().c_str());
  return kExitFailed;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "tierfs: %s\n", failure.what());
  return 1;
}

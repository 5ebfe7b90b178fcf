// tierfs COMMAND [PATH]
#include <CLI/CLI.hpp>

#include "tools/cli/commands.h"

int main(int argc, char** argv) try {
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
  status->add_flag("--json", json, "Print one JSON object");
  status->callback([&] { outcome = tierfs::ShowStatus(path, json); });

  CLI::App* unmount = app.add_subcommand("unmount", "Flush, unmount, and wait for the daemon");
  unmount->alias("umount");
  unmount->add_option("DIR", path, "The mount")->required();
  unmount->callback([&] { outcome = tierfs::FlushAndUnmount(path); });

  CLI::App* versions =
      app.add_subcommand("versions", "List earlier complete versions, newest first");
  versions->add_option("PATH", path, "A file or folder, mounted or not")->required();
  versions->add_flag("--json", json, "Print one JSON object");
  versions->callback([&] { outcome = tierfs::ListVersions(path, json); });

  int number = 1;
  CLI::App* restore = app.add_subcommand("restore", "Bring an earlier version back");
  restore->add_option("PATH", path, "A file or folder, mounted or not")->required();
  restore->add_option("--version", number, "Its number in `tierfs versions` (1)")
      ->check(CLI::PositiveNumber);
  restore->callback([&] { outcome = tierfs::Restore(path, number); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }
  if (outcome) return 0;
  std::fprintf(stderr, "tierfs: %s\n", outcome.error().Message().c_str());
  return kExitFailed;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "tierfs: %s\n", failure.what());
  return 1;
}

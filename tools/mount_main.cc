// mount.tierfs [SOURCE] DIR [-sfnv] [-N NAMESPACE] [-o OPTIONS] [-t TYPE], as mount(8) calls it.
#include <fcntl.h>
#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "fs/daemon.h"
#include "fs/mount_namespace.h"
#include "fs/protocol/mount_table.h"
#include "fs/ram_limit.h"
#include "fs/takeover.h"
#include "tools/arguments.h"

namespace {

int Complain(const tierfs::Error& error, tierfs::ExitCode code) {
  fmt::print(stderr, "mount.tierfs: {}\n", error.Message());
  return code;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc >= 4 && std::string_view(argv[1]) == "--as") return tierfs::RunInRole(argv[2], argv[3]);

  CLI::App app(
      "Mounts a directory so that rewrites are absorbed in RAM, and only the latest version is "
      "flushed to disk.",
      "mount.tierfs");
  std::vector<std::string> paths;
  std::vector<std::string> option_lists;
  std::string mount_namespace;
  app.add_option("paths", paths, "DIR to mount in place, or SOURCE and DIR")
      ->required()
      ->expected(1, 2)
      ->type_name("[SOURCE] DIR");
  app.add_option("-o", option_lists, "Comma-separated options; see below")
      ->allow_extra_args(false)
      ->type_name("OPTIONS");
  bool sloppy = false;
  app.add_flag("-s", sloppy, "Pass over unknown options");
  bool fake = false;
  app.add_flag("-f", fake, "Check the options and the paths, and do not mount");
  bool no_table = false;
  app.add_flag("-n", no_table, "Do not add the mount to /run/mount/utab");
  bool verbose = false;
  app.add_flag("-v", verbose, "Say what is mounted where");
  app.add_option("-N", mount_namespace, "Mount in the namespace of this pid, or of this file")
      ->type_name("NAMESPACE");
  app.add_option("-t")
      ->description("The type, which mount(8) may pass; it is ignored")
      ->type_name("TYPE");
  bool for_run = false;
  app.add_flag("--for-run", for_run)->group("");  // Only `tierfs` passes it.
  app.set_version_flag("--version", "tierfs " TIERFS_VERSION);
  app.footer("Mount options:\n" + tierfs::MountOptionsHelp());
  try {
    tierfs::ParseArguments(app, std::span(argv, argc));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? tierfs::kExitOk : tierfs::kExitUsage;
  }

  if (!mount_namespace.empty()) {
    const auto entered = tierfs::EnterMountNamespace(mount_namespace);
    if (!entered) return Complain(entered.error(), tierfs::kExitSystemError);
  }
  if (sloppy) {
    for (const std::string& name : tierfs::DropUnknownOptions(option_lists))
      fmt::print(stderr, "mount.tierfs: passed over the unknown option '{}'\n",
                 tierfs::Printable(name));
  }
  auto options = tierfs::ParseMountOptions(option_lists, tierfs::TotalRam());
  if (!options) return Complain(options.error(), tierfs::kExitUsage);
  options->in_utab = !no_table;
  options->for_run = for_run;
  if (for_run) options->foreground = false;  // The run waits for this process to exit.

  if (verbose) {
    fmt::print("mount.tierfs: {} {} on {}\n", fake ? "would mount" : "mounting",
               tierfs::Printable(tierfs::Resolve(paths.front())),
               tierfs::Printable(tierfs::Resolve(paths.back())));
    std::fflush(stdout);
  }
  if (!fake) return tierfs::RunDaemon(paths.front(), paths.back(), std::move(*options));
  for (const std::string& path : paths) {
    const auto folder = tierfs::OpenAt(AT_FDCWD, path, O_PATH | O_DIRECTORY);
    if (!folder) return Complain(folder.error(), tierfs::kExitMountFailed);
  }
  return tierfs::kExitOk;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "mount.tierfs: %s\n", failure.what());
  return tierfs::kExitSystemError;
}

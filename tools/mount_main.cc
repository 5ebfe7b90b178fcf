// mount.tierfs [SOURCE] DIR [-o OPTIONS]
#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "fs/daemon.h"
#include "fs/ram_limit.h"

int main(int argc, char** argv) try {
  CLI::App app(
      "Mounts a directory so that rewrites are absorbed in RAM, and only the latest version is "
      "flushed to disk.",
      "mount.tierfs");
  std::vector<std::string> paths;
  std::vector<std::string> option_lists;
  app.add_option("paths", paths, "DIR to mount in place, or SOURCE and DIR")
      ->required()
      ->expected(1, 2)
      ->type_name("[SOURCE] DIR");
  app.add_option("-o", option_lists, "Comma-separated options; see below")
      ->allow_extra_args(false)
      ->type_name("OPTIONS");
  app.set_version_flag("--version", "tierfs " TIERFS_VERSION);
  app.footer("Mount options:\n" + tierfs::MountOptionsHelp());
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? tierfs::kExitOk : tierfs::kExitUsage;
  }

  auto options = tierfs::ParseMountOptions(option_lists, tierfs::TotalRam());
  if (!options) {
    fmt::print(stderr, "mount.tierfs: {}\n", options.error().Message());
    return tierfs::kExitUsage;
  }
  return tierfs::RunDaemon(paths.front(), paths.back(), std::move(*options));
} catch (const std::exception& failure) {
  std::fprintf(stderr, "mount.tierfs: %s\n", failure.what());
  return tierfs::kExitMountFailed;
}

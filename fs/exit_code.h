// How mount.tierfs exits.
#pragma once

namespace tierfs {

// Those of mount(8), but for the last.
enum ExitCode {
  kExitOk = 0,
  kExitUsage = 1,
  kExitSystemError = 2,
  kExitMountFailed = 32,
  kExitMountedAlready = 33,  // Only `tierfs run` gets it, and no message with it.
};

}  // namespace tierfs

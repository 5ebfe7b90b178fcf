// Runs the user's command for `tierfs run`, `mark` and `snapshot`, and passes signals on to it.
#pragma once

#include <csignal>
#include <functional>
#include <string>
#include <vector>

#include "tiering/base/error.h"

namespace tierfs {

// Those of env(1) and the shells.
constexpr int kExitOwnFailure = 125;
constexpr int kExitSignalled = 128;

struct CommandEnd {
  int status = 0;  // To exit with.
  int signal = 0;  // That killed it, if one did.
};

void Say(const std::string& message);  // On stderr, as this program's.
// Prints the error, and returns `status`.
int Complain(const Error& error, int status);
// Opens it if it is closed. A socket could else get its number, and a message would end the talk.
void ReserveStderr();
// Blocks the signals that are passed on. They stay blocked to the end: in a container, this
// process's exit would kill the daemon.
sigset_t HoldSignals();
// Prints why, if it cannot be run.
CommandEnd RunCommand(const std::vector<std::string>& command, const sigset_t& held,
                      const std::function<void()>& on_started = {});

}  // namespace tierfs

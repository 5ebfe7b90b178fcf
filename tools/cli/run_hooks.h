// Puts the hooks into every Python process of a run, and hears from them how their saves went.
#pragma once

#include <string>

#include "tiering/base/fd.h"

namespace tierfs {

// The path of their archive.
Result<std::string> FindHooks();

class RunHooks {
 public:
  // Both change this process's environment, for the command to inherit. A run goes on without hooks
  // that it cannot find, and says so.
  static RunHooks TurnOn();
  static RunHooks TurnOff();

  // Prints how many saves went direct, and why any did not. Nothing, if the hooks saw none.
  void Summarize() const;

 private:
  explicit RunHooks(Fd report) : report_(std::move(report)) {}

  // The hooks append a line for each save: "+" if it went direct, else "-" and the reason. A line
  // that starts with "!" says why a hook is not in place.
  Fd report_;
};

}  // namespace tierfs

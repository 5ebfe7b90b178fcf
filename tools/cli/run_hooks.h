// Puts the hooks into every Python process of a run, and hears from them how their saves went.
#pragma once

#include <string>

#include "tiering/base/fd.h"

namespace tierfs {

class RunHooks {
 public:
  // Both change this process's environment, for the command to inherit.
  static Result<RunHooks> TurnOn();
  static RunHooks TurnOff();

  const std::string& archive() const { return archive_; }  // Its path.
  // Prints how many saves went direct, and why any did not. Nothing, if the hooks saw none.
  void Summarize() const;

 private:
  RunHooks(std::string archive, Fd report)
      : archive_(std::move(archive)), report_(std::move(report)) {}

  std::string archive_;
  // The hooks append a line for each save: "+" if it went direct, else "-" and the reason. A line
  // that starts with "!" says why a hook is not in place.
  Fd report_;
};

}  // namespace tierfs

// What the daemon's reply to a flush says went wrong. All is printed on stderr.
#pragma once

#include "fs/protocol/control_socket.h"

namespace tierfs {

// Empty if the reply has none.
std::string ErrorIn(const Json& report, const char* key);
// What was left or held back, by a mount that goes on.
void PrintUnflushed(const Json& report);
void PrintConflicts(const Json& report);
// Leaves out what the `earlier` flush has already said.
void PrintDiskErrors(const Json& report, const Json& earlier);

}  // namespace tierfs

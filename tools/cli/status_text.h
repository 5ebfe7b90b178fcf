// The daemon's status in words, in the parts that the plain and the live view arrange.
#pragma once

#include "fs/protocol/control_socket.h"
#include "tools/cli/rows.h"

namespace tierfs {

std::string StatusTitle(const Json& status);
Rows AlarmRows(const Json& status);   // Errors and held-back files.
Rows FigureRows(const Json& status);  // What was written and flushed, and what comes next.
std::string RamText(const Json& status);
Rows JobRows(const Json& status);  // Those that wait come first, then the other pending ones.
std::vector<std::string> SeriesHints(const Json& status);
Rows NoticeRows(const Json& status);         // Open saves, warnings and hints.
std::string PolicyLine(const Json& status);  // What `tierfs set` can change.

}  // namespace tierfs

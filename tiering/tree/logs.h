// The signs by which an open file is told from a save: a log is of use at any length.
#pragma once

#include "tiering/tree/node.h"

namespace tierfs {

// Whether programs often keep a file of this name open and add to it. It may be an export, too.
bool IsLogName(std::string_view name);
bool HasLogName(const Node& node);
// Whether its name leaves no doubt of that, so that it may replace a file while it is open.
bool IsSureLogName(std::string_view name);
bool IsSurelyLog(const Node& node);

constexpr uint64_t kLogHead = 4096;
// Whether the first kLogHead bytes are text, with a line's end among them.
bool StartsWithLines(const RamBytes& bytes);

}  // namespace tierfs

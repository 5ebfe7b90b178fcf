// Runs another program for its output.
#pragma once

#include <string>
#include <vector>

#include "tiering/base/clock.h"
#include "tiering/base/error.h"

namespace tierfs {

// What the program wrote to stdout, whatever its exit status. No shell reads the words. Fails with
// ENOENT if there is no such program, and with ETIMEDOUT, having killed it, after `limit`.
Result<std::string> OutputOf(std::vector<std::string> words, Duration limit);

}  // namespace tierfs

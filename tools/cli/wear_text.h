// The figures of `tierfs wear` in words, each with what it leaves out.
#pragma once

#include <string>

#include "fs/protocol/control_socket.h"

namespace tierfs {

// `wear` is the object that `tierfs wear --json` prints.
std::string WearText(const Json& wear);

}  // namespace tierfs

// The daemon's reply to `explain`, in words.
#pragma once

#include "fs/protocol/control_socket.h"

namespace tierfs {

std::string ExplainText(const Json& reply);

}  // namespace tierfs

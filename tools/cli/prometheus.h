// The daemon's status in Prometheus's text exposition format.
#pragma once

#include <string>

#include "fs/protocol/control_socket.h"

namespace tierfs {

std::string PrometheusText(const Json& status);

}  // namespace tierfs

// The daemon's log. spdlog stays behind these calls because its headers are slow to compile.
#pragma once

#include <string>
#include <string_view>

#include "tiering/base/error.h"

namespace tierfs {

void LogInfo(std::string_view message);
void LogWarning(std::string_view message);
void LogError(std::string_view message);

// Until one of these is called, nothing is logged.
void LogToStderr();
void LogToSyslog();
Status LogToFile(const std::string& path);

}  // namespace tierfs

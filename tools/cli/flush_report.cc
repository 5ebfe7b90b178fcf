#include "tools/cli/flush_report.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tools/cli/client.h"

namespace tierfs {

std::string ErrorIn(const Json& report, const char* key) {
  const Json error = report.value(key, Json());
  return error.is_null() ? "" : error.get<std::string>();
}

void PrintUnflushed(const Json& report) {
  PrintFiles(report.at("left"), "left");
  PrintFiles(report.at("held_back"), "held back",
             ". The disk keeps the last complete version; `tierfs restore` goes back to it, and "
             "--force replaces it.");
}

void PrintConflicts(const Json& report) {
  for (const Json& conflict : report.at("conflicts"))
    fmt::print(stderr, "tierfs: conflict: {}\n", conflict.get<std::string>());
}

void PrintDiskErrors(const Json& report, const Json& earlier) {
  for (const auto& [key, label] : {std::pair{"main_error", ""}, {"mirror_error", "warning: "}}) {
    const std::string error = ErrorIn(report, key);
    if (!error.empty() && error != ErrorIn(earlier, key))
      fmt::print(stderr, "tierfs: {}{}\n", label, error);
  }
}

}  // namespace tierfs

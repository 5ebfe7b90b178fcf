// tierfs set [PATH] OPTION=VALUE...
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tiering/base/text.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"

namespace tierfs {

Status ChangePolicy(const std::vector<std::string>& words) {
  // No option that can be set has a slash, so ./lr=0.1 is a path.
  const bool has_path = !words.empty() && (words.front().find('=') == std::string::npos ||
                                           words.front().find('/') != std::string::npos);
  const std::vector<std::string> options(words.begin() + (has_path ? 1 : 0), words.end());
  if (options.empty()) return Refuse("say what to set, as in: tierfs set flush=10m");
  TRY_VALUE(mount, FindMount(has_path ? words.front() : ""));
  TRY_VALUE(status, Call(mount, {{"command", "set"}, {"options", options}}));

  const auto time = [&](const char* key) {
    const Json& seconds = status.at(key);
    if (seconds.is_null()) return std::string("never");
    const auto duration =
        std::chrono::round<Duration>(std::chrono::duration<double>(seconds.get<double>()));
    return seconds < 60 ? fmt::format("{:g}s", seconds.get<double>()) : FormatDuration(duration);
  };
  const Json& budget = status.at("budget_bytes");
  fmt::print("flush={}, idle={}, fsync={}, keep={}, budget={}\n", time("flush_seconds"),
             time("idle_seconds"), status.at("fsync").get<std::string>(),
             status.at("keep").get<uint32_t>(), budget.is_null() ? "off" : FormatSize(budget));
  return {};
}

}  // namespace tierfs

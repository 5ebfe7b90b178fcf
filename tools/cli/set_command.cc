// tierfs set [PATH] OPTION=VALUE...
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "fs/options.h"
#include "tiering/base/text.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/status_text.h"

namespace tierfs {
namespace {

// So ./lr=0.1 and lr=0.1/ are paths, and config=a/b.toml and keep=2,config=a/b.toml are not.
bool IsPathWord(const std::string& word) {
  const size_t slash = word.find('/');
  if (slash == std::string::npos) return word.find('=') == std::string::npos;
  const std::string before = Lowercase(word.substr(0, slash));
  for (const char* option : {"config=", "cold=", "mirror=", "ramdir=", "log=", "latest="}) {
    if (before.starts_with(option) || before.find(std::string(",") + option) != std::string::npos)
      return false;
  }
  return true;
}

}  // namespace

Status ChangePolicy(const std::vector<std::string>& words) {
  const bool has_path = !words.empty() && IsPathWord(words.front());
  const std::vector<std::string> options(words.begin() + (has_path ? 1 : 0), words.end());
  if (options.empty()) return Refuse("say what to set, as in: tierfs set flush=10m");
  TRY_VALUE(mount, FindMount(has_path ? words.front() : ""));
  TRY_VALUE(change, PreparePolicyChange(options));
  Json request = {{"command", "set"}, {"options", options}};
  if (const std::optional<ConfigText>& config = change.config)
    request["config"] = {{"name", config->name},
                         {"text", config->text},
                         {"folder", PathToJson(config->folder)},
                         {"is_private", config->is_private}};
  TRY_VALUE(status, Call(mount, request));
  if (!change.passed_over.empty()) {
    fmt::print(stderr, "tierfs: passed over what cannot change while mounted: {}\n",
               Printable(fmt::format("{}", fmt::join(change.passed_over, ", "))));
  }
  if (status.contains("note"))
    fmt::print(stderr, "tierfs: {}\n", status.at("note").get<std::string>());
  const bool has_resized = status.value("resized", false);
  fmt::print("{}{}\n", PolicyLine(status),
             has_resized ? ", ram=" + FormatSize(status.at("ram_limit_bytes")) : "");
  return {};
}

}  // namespace tierfs

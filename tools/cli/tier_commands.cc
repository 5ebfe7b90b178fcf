// tierfs explain, tierfs demote and tierfs promote.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tiering/base/text.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/explain_text.h"
#include "tools/cli/rows.h"

namespace tierfs {
namespace {

Result<Json> AskMountAbout(const std::string& typed, const char* command) {
  if (typed.empty()) return Refuse("the path is empty");
  const std::string path = Resolve(typed);
  TRY_VALUE(mount, FindMount(path));
  return CallAbout(mount, path, {{"command", command}});
}

// As with mv, a path that fails does not stop the others.
Status MoveBetweenTiers(const std::vector<std::string>& paths, const char* command) {
  uint64_t files = 0;
  uint64_t bytes = 0;
  bool all_moved = true;
  for (const std::string& path : paths) {
    const Result<Json> reply = AskMountAbout(path, command);
    if (!reply && paths.size() == 1) return Fail(reply.error());
    all_moved = all_moved && reply && reply->at("left").empty();
    if (!reply) {
      fmt::print(stderr, "tierfs: left {}: {}\n", Printable(path), reply.error().Message());
      continue;
    }
    files += reply->at("moved_files").get<uint64_t>();
    bytes += reply->at("moved_bytes").get<uint64_t>();
    PrintFiles(reply->at("left"), "left");
  }
  fmt::print("{}d {} in {}\n", command, FormatSize(bytes), Count(files, "file", "files"));
  std::fflush(stdout);
  if (!all_moved) return Refuse(fmt::format("not everything could be {}d", command));
  return {};
}

}  // namespace

Status Explain(const std::string& path, bool as_json) {
  TRY_VALUE(reply, AskMountAbout(path, "explain"));
  fmt::print("{}", as_json ? reply.dump(2) + '\n' : ExplainText(reply));
  return {};
}

Status Demote(const std::vector<std::string>& paths) { return MoveBetweenTiers(paths, "demote"); }

Status Promote(const std::vector<std::string>& paths) { return MoveBetweenTiers(paths, "promote"); }

}  // namespace tierfs

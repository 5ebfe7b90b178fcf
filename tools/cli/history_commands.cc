// tierfs versions, history, restore, pin and unpin.
#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/file.h>

#include <nlohmann/json.hpp>

#include "fs/history_requests.h"
#include "fs/private_tmpfs.h"
#include "tiering/disk/posix_disk.h"
#include "tiering/engine.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/rows.h"

namespace tierfs {
namespace {

// Does for one request what a daemon would do, recovery included.
Result<Json> AnswerUnmounted(const std::string& path, Json request) {
  TRY_VALUE(top, FindWorkspace(path));
  TRY_VALUE(directory, OpenAt(AT_FDCWD, top, O_RDONLY | O_DIRECTORY));
  if (flock(directory.get(), LOCK_EX | LOCK_NB) != 0) {
    return Refuse(
        fmt::format("a daemon is using {}; name the path inside its mount", Printable(top)));
  }
  // How many versions the user keeps is not known here, so none is dropped.
  const std::string command = request.at("command");
  const Settings settings{.ram = Settings::kSmallestRam,
                          .keep = UINT32_MAX,
                          .read_only = command == "versions" || command == "history",
                          .history = UINT16_MAX};
  umask(0);
  SystemClock clock;
  TRY_VALUE(disk, PosixDisk::Create(std::move(directory)));
  TRY_VALUE(engine, Engine::Open(settings, *disk, clock, kSharedRamdir));
  const std::shared_ptr<void> nothing_expires = engine->flusher().kept().Hold();
  for (const std::string& error : engine->GetStatus().errors)
    fmt::print(stderr, "tierfs: {}\n", error);
  request["path"] = PathToJson(Below(path, top));
  Result<Json> reply = AnswerHistory(*engine, request, [](auto&&...) {});
  TRY_VALUE(report, engine->End(true));
  ReleasePrivateTmpfs(std::string(FolderOf(engine->ram_path())));
  for (const auto& [held, reason] : report.held_back)
    fmt::print(stderr, "tierfs: held back {}: {}\n", Printable(held), reason);
  return reply;
}

Result<Json> AskAbout(const std::string& typed, Json request) {
  const std::string path = ResolveUpToColdLink(typed);
  const Result<Mount> mount = FindMount(path);
  if (!mount) return AnswerUnmounted(path, std::move(request));
  return CallAbout(*mount, path, std::move(request));
}

std::string NamesIn(const Json& version) {
  constexpr size_t kMostNamed = 4;
  const Json& files = version.at("files");
  std::string names;
  for (size_t i = 0; i < std::min(files.size(), kMostNamed); ++i)
    names += (i == 0 ? "" : ", ") + files[i].get<std::string>();
  if (files.size() > kMostNamed) names += fmt::format(" and {} more", files.size() - kMostNamed);
  return names;
}

std::string Describe(const Json& version) {
  return fmt::format("{:%Y-%m-%d %H:%M:%S}  {:>8}  {}{}",
                     fmt::localtime(version.at("saved_at").get<time_t>()),
                     FormatSize(version.at("size_bytes")), NamesIn(version),
                     version.value("removed", false) ? "  (removed)" : "");
}

}  // namespace

Status ListVersions(const std::string& path, bool as_json) {
  TRY_VALUE(reply, AskAbout(path, {{"command", "versions"}}));
  if (as_json) {
    fmt::print("{}\n", reply.dump(2));
  } else if (reply.at("versions").empty()) {
    fmt::print("no earlier versions\n");
  } else {
    for (const Json& version : reply.at("versions"))
      fmt::print("{:>3}  {}\n", version.at("number").get<int>(), Describe(version));
  }
  return {};
}

Status ListHistory(const std::string& path, bool as_json) {
  TRY_VALUE(reply, AskAbout(path, {{"command", "history"}}));
  if (as_json || reply.at("history").empty()) {
    fmt::print("{}\n", as_json ? reply.dump(2) : "no earlier savepoints or versions");
    return {};
  }
  for (const Json& entry : reply.at("history")) {
    const std::string kind = entry.at("kind");
    const std::string option = kind == "pinned"      ? "--last-good"
                               : kind == "savepoint" ? "--back " + entry.at("back").dump()
                                                     : "--version " + entry.at("number").dump();
    fmt::print("{:<13}{}{}\n", option, Describe(entry),
               entry.value("has_nans", false) ? "  (has NaNs)" : "");
  }
  return {};
}

Status GoBack(const std::string& path, int saves) {
  TRY_VALUE(reply, AskAbout(path, {{"command", "go_back"}, {"back", saves}}));
  fmt::print("restored {}\n", Describe(reply.at("restored")));
  fmt::print(
      "`tierfs history` lists what this has replaced; while it is in RAM, `tierfs restore "
      "--back 1` undoes this.\n");
  return {};
}

Status Pin(const std::string& path) {
  TRY(AskAbout(path, {{"command", "pin"}}));
  fmt::print("{} is on disk, and tierfs will not discard it\n", Printable(path));
  return {};
}

Status Unpin(const std::string& path) {
  TRY_VALUE(reply, AskAbout(path, {{"command", "unpin"}}));
  const uint64_t count = reply.at("unpinned");
  fmt::print("{}\n", count == 0 ? "no savepoint is pinned there"
                                : "unpinned " + Count(count, "savepoint", "savepoints"));
  return {};
}

Status Restore(const std::string& path, int number) {
  TRY_VALUE(reply, AskAbout(path, {{"command", "restore"}, {"number", number}}));
  const bool is_taken_back = reply.value("taken_back", false);
  if (is_taken_back) {
    fmt::print("restored the savepoint from before a save of {}\n", NamesIn(reply.at("restored")));
  } else {
    fmt::print("restored {}\n", Describe(reply.at("restored")));
  }
  const std::string fragments = reply.at("fragments_in");
  if (!fragments.empty()) {
    fmt::print("What was held back is in {}.\n", fragments);
  } else if (reply.value("dropped", false)) {
    fmt::print("The disk had no room for what was held back, so it is gone.\n");
  } else if (!is_taken_back && !reply.at("restored").value("removed", false)) {
    fmt::print("Restore it once more to undo this.\n");
  }
  return {};
}

}  // namespace tierfs

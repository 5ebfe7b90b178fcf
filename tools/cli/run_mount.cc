#include "tools/cli/run_mount.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <thread>

#include "fs/exit_code.h"
#include "fs/signals.h"
#include "fs/subprocess.h"
#include "fs/unmount.h"
#include "tiering/base/text.h"
#include "tools/cli/child_command.h"
#include "tools/cli/client.h"
#include "tools/cli/flush_report.h"
#include "tools/cli/run_streams.h"
#include "tools/cli/status_text.h"
#include "tools/cli/unmounting.h"

namespace tierfs {
namespace {

Status CreateIfMissing(const std::string& folder) {
  std::error_code error;
  if (access(folder.c_str(), F_OK) != 0 && errno == ENOENT)
    std::filesystem::create_directories(folder, error);
  return error ? Status(Fail(error.value(), "create", folder)) : Status();
}

// False if another run was first. If it fails, mount.tierfs says why.
Result<bool> MountForRun(const std::string& source, const std::string& point,
                         const std::vector<std::string>& option_lists) {
  std::vector<std::string> words = {MountProgram(), source, point, "--for-run"};
  for (const std::string& list : option_lists) words.insert(words.end(), {"-o", list});
  TRY_VALUE(child, Spawn(std::move(words)));
  // mount.tierfs can wait long for an earlier daemon.
  const std::optional<int> status = Reap(child, [] { return PendingStopSignal() != 0; });
  if (!status) return Fail(EINTR, "mount");
  if (*status == 0 || WEXITSTATUS(*status) == kExitMountedAlready) return *status == 0;
  return Refuse("cannot mount " + Printable(point));
}

// What the user would miss, since `tierfs status` ends with the mount.
void PrintAdvice(const Json& status) {
  for (const std::string& hint : SeriesHints(status)) Say(hint);
  for (const Json& pin : status.value("pinned", Json::array())) {
    Say(pin.at("nans_in").get<std::string>() +
        " has gained NaNs; `tierfs restore --last-good` on its "
        "folder brings back the last savepoint without them");
  }
}

}  // namespace

Result<RunMount> RunMount::Enter(const Mount& mount) {
  TRY_VALUE(hold, OpenAt(AT_FDCWD, mount.point, O_PATH));
  TRY_VALUE(connection, Ask(mount, {{"command", "run"}}));
  TRY_VALUE(reply, AwaitReply(connection));
  if (reply.contains("refused")) return Refuse(reply.at("refused"));
  // It may have been unmounted before it was held.
  TRY_VALUE(held, FindMount(mount.point));
  if (held.device != mount.device) return Fail(ESTALE, "use", mount.point);
  PrintFiles(reply.value("held_back", Json::array()), "held back",
             ". The command will see it, unless `tierfs restore` takes it back first.");
  return RunMount(mount, std::move(hold), std::move(connection), reply.at("read_only"),
                  reply.value("can_undo", false));
}

// Another run may be mounting or unmounting the same folder right now.
Result<RunMount> RunMount::Join(const std::string& folder,
                                const std::vector<std::string>& option_lists) {
  constexpr int kAttempts = 20;
  const std::string path = Resolve(folder);
  bool used_options = false;
  for (int attempt = 1;; ++attempt) {
    Result<Mount> mount = FindMount(path);
    if (!mount) TRY(CreateIfMissing(path));
    // mount.tierfs finds out whether the daemon is dead or only ending.
    if (!mount || HasNoDaemon(mount->point)) {
      const Result<bool> mounted = mount ? MountForRun(mount->source, mount->point, option_lists)
                                         : MountForRun(path, path, option_lists);
      used_options = mounted.value_or(false);
      mount = FindMount(path);
      if (!mount || HasNoDaemon(mount->point)) TRY(mounted);
    }
    Result<RunMount> joined = mount.and_then(Enter);
    if (joined) TRY(CreateIfMissing(path));
    if (joined && !used_options && !option_lists.empty()) {
      fmt::print(stderr, "tierfs: {} is mounted already, and keeps its options\n",
                 Printable(mount->point));
    }
    if (joined || attempt == kAttempts) return joined;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

// A restarted daemon may answer the last request once more.
Result<Json> RunMount::Exchange(const Json& request) {
  TRY(connection_.Send(request));
  for (const Json& command = request.at("command");;) {
    TRY_VALUE(reply, connection_.Receive(kLongestReply));
    if (reply.value("to", command) != command) continue;
    if (reply.contains("error")) return Refuse(reply.at("error"));
    return std::move(reply);
  }
}

// If the daemon is gone, Leave() says so.
void RunMount::Report(const char* event) {
  if (can_undo_) std::ignore = Exchange({{"command", event}});
}

void RunMount::UndoAbandoned() {
  if (!can_undo_ || IsHungUp(connection_.fd())) return;
  const Result<Json> undone = Exchange({{"command", "undo"}});
  std::string text;
  if (!undone) {
    text = fmt::format("tierfs: cannot take out unfinished saves: {}\n", undone.error().Message());
  } else if (const std::string place = undone->at("fragments_in");
             !place.empty() || undone->value("dropped", false)) {
    text = fmt::format("tierfs: took an unfinished save out of {}; {}\n", Printable(mount_.point),
                       place.empty() ? "the disk had no room to keep it" : "it is in " + place);
    for (const std::string path : undone->at("files")) text += "  " + path + '\n';
  }
  std::fputs(text.c_str(), stderr);  // It cannot throw, so a broken stderr does not stop the flush.
}

Status RunMount::Leave() {
  const Result<Json> flushed = FlushBeforeUnmount(mount_);
  const Json status = Call(mount_, {{"command", "status"}}).value_or(Json::object());
  PrintAdvice(status);
  Status followed = flushed ? AwaitOnFlush(mount_, status) : Status();
  hold_ = Fd();
  const bool stranded = flushed && flushed->at("stranded");
  const Result<Json> left = Exchange({{"command", "leave"}, {"flushed", flushed && !stranded}});
  const bool is_last = left && left->value("unmount", false);
  if (!flushed) return Fail(flushed.error());

  std::optional<ReleasedStreams> released;
  if (is_last) released.emplace(mount_);
  Status unmounted = is_last ? UnmountFlushed(mount_, *flushed) : Status();
  if (is_last && !FailedWith(unmounted, EBUSY)) return unmounted ? followed : unmounted;
  PrintUnflushed(*flushed);
  if (is_last) {
    fmt::print(stderr, "tierfs: {}\nIt will be flushed and unmounted when it is free.\n",
               unmounted.error().Message());
  }
  if (stranded || !ErrorIn(*flushed, "main_error").empty())
    return Refuse("not every save is on the disk, and " + Printable(mount_.point) +
                  " stays mounted");
  return followed;
}

}  // namespace tierfs

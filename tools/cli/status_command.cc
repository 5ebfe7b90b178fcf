// tierfs status, once or with --watch.
#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

#include "tiering/base/text.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/live_view.h"
#include "tools/cli/prometheus.h"
#include "tools/cli/status_text.h"
#include "tools/cli/terminal.h"

namespace tierfs {
namespace {

std::string PlainStatus(const Json& status) {
  std::string text = StatusTitle(status) + '\n';
  for (const Row& row : AlarmRows(status)) text += Alarming(FormatRow(row)) + '\n';
  return text + FormatRows(FigureRows(status)) + FormatRows({{"RAM tier", RamText(status)}}) +
         FormatRows(JobRows(status)) + FormatRows(NoticeRows(status));
}

Result<bool> IsStillMounted(const Mount& mount) {
  TRY_VALUE(mounts, ReadMounts());
  return std::any_of(mounts.begin(), mounts.end(), [&](const Mount& other) {
    return other.IsTierfs() && other.device == mount.device && other.point == mount.point;
  });
}

// Returns once the mount is gone, with the terminal as it was, so that a message can follow.
Status WatchUntilUnmounted(const Mount& mount, bool as_json, Duration interval) {
  // A daemon that is told to end stops answering a moment before its mount goes.
  constexpr std::chrono::milliseconds kTimeToUnmount{500};
  std::optional<FullScreen> screen;
  if (!as_json && IsScreen()) screen.emplace();
  LiveView view;
  for (bool retried = false;;) {
    TRY_VALUE(mounted, IsStillMounted(mount));
    if (!mounted) return {};
    const Result<Json> status = Call(mount, {{"command", "status"}});
    if (!status && retried) return Fail(status.error());
    retried = !status;
    if (!status) {
      std::this_thread::sleep_for(kTimeToUnmount);
      continue;
    }

    view.Record(*status);
    std::string text;
    if (as_json) {
      text = status->dump() + '\n';
    } else if (screen) {
      text = FullScreen::Replacing(view.Frame(*status, ScreenSize()));
    } else {
      for (const std::string& line : view.Frame(*status, std::nullopt)) text += line + '\n';
      text += '\n';
    }
    if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
      return FailErrno("write the status");
    // A resize cuts the sleep short, which is how it gets a new frame at once.
    const timespec pause = ToTimespec(interval.count());
    nanosleep(&pause, nullptr);
  }
}

}  // namespace

Status ShowStatus(const std::string& path, StatusFormat format) {
  TRY_VALUE(mount, FindMount(path));
  TRY_VALUE(status, Call(mount, {{"command", "status"}}));
  if (format == StatusFormat::kJson) {
    fmt::print("{}\n", status.dump(2));
  } else {
    fmt::print("{}", format == StatusFormat::kPlain ? PlainStatus(status) : PrometheusText(status));
  }
  return {};
}

Status WatchStatus(const std::string& path, bool as_json, Duration interval) {
  TRY_VALUE(mount, FindMount(path));
  std::ignore = chdir("/");  // Watching must not keep the mount busy.
  TRY(WatchUntilUnmounted(mount, as_json, interval));
  fmt::print(stderr, "tierfs: {} was unmounted\n", Printable(mount.point));
  return {};
}

}  // namespace tierfs

#include "tools/cli/unmounting.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "fs/holders.h"
#include "fs/signals.h"
#include "fs/subprocess.h"
#include "fs/unmount.h"
#include "tiering/base/text.h"
#include "tools/cli/client.h"
#include "tools/cli/flush_report.h"

namespace tierfs {
namespace {

// A flush reports a file that it could not put in place only once.
Status CheckSafe(const Json& earlier, const Json& last) {
  if (!ErrorIn(last, "main_error").empty())
    return Refuse("unmounted, but the latest saves reached only the mirror, not the main disk");
  if (earlier.at("stranded") || last.at("stranded"))
    return Refuse("unmounted, but not every file is safe under its name");
  return {};
}

// A program that has just exited or closed its files can hold the mount for a moment longer.
Status UnmountOrExplain(const Mount& mount) {
  Status unmounted = UnmountIfThere(mount);
  for (int attempt = 0; attempt < 5 && FailedWith(unmounted, EBUSY); ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    unmounted = UnmountIfThere(mount);
  }
  if (!FailedWith(unmounted, EBUSY)) return unmounted;
  const std::string holders = DescribeHolders(mount.point);
  return Fail(Error{.code = EBUSY,
                    .explanation = fmt::format(
                        "{} is busy, and stays mounted; all that was finished is flushed{}",
                        Printable(mount.point),
                        holders.empty() ? ". Another user's process or another mount holds it."
                                        : ". It is held by:" + holders)});
}

// The daemon and its keeper, as this PID namespace numbers them, or 0. A connection that was made
// during a restart has the last daemon as its peer, so it takes a new one.
std::pair<pid_t, pid_t> ProcessesOf(const Mount& mount, const Json& waiting) {
  const Result<Connection> connection = Connection::To(mount);
  const pid_t daemon = connection ? connection->Peer().pid : 0;
  return {daemon, waiting.value("pid", 0) == daemon ? waiting.value("keeper_pid", 0) : 0};
}

// A daemon stops listening as soon as the kernel ends its session.
bool GoesOnServing(const Mount& mount, pid_t daemon) {
  for (auto pause = std::chrono::milliseconds(1); pause < std::chrono::seconds(3); pause *= 2) {
    const Result<Connection> connection = Connection::To(mount);
    if (!connection || connection->Peer().pid != daemon) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

}  // namespace

void RunFromOutsideMounts(char** argv) {
  Stat own{};
  const std::optional<Mount> mount = MountOf(Resolve("/proc/self/exe"));
  if (!mount || !mount->IsTierfs() || stat("/proc/self/exe", &own) != 0 ||
      DeviceName(own.st_dev) != mount->device)
    return;
  const Result<std::string> program = ReadWholeFile(AT_FDCWD, "/proc/self/exe");
  const Result<Fd> copy = CreateMemoryFile("tierfs");
  if (program && copy && WriteAt(copy->get(), 0, *program)) fexecve(copy->get(), argv, environ);
}

Result<Json> FlushBeforeUnmount(const Mount& mount) {
  Result<Json> flushed = Call(mount, {{"command", "flush"}});
  if (!flushed)
    return Refuse(
        fmt::format("{}\n{} stays mounted.", flushed.error().Message(), Printable(mount.point)));
  PrintConflicts(*flushed);
  PrintDiskErrors(*flushed, Json::object());
  return flushed;
}

Status AwaitOnFlush(const Mount& mount, const Json& status) {
  if (status.value("on_flush", Json()).is_null()) return {};
  TRY_VALUE(connection, Ask(mount, {{"command", "await_on_flush"}}));
  pollfd answered{connection.fd(), POLLIN};
  for (int tenths = 0; poll(&answered, 1, 100) == 0; ++tenths) {
    if (PendingStopSignal() != 0) return Refuse("on_flush has not run on the last flush");
    if (tenths == 20) std::fputs("tierfs: waiting for on_flush\n", stderr);
  }
  TRY(AwaitReply(connection));
  return {};
}

Status UnmountFlushed(const Mount& mount, const Json& flushed) {
  TRY_VALUE(connection, Ask(mount, {{"command", "await_end"}}));
  TRY_VALUE(waiting, AwaitReply(connection));
  const auto [daemon, keeper] = ProcessesOf(mount, waiting);
  const std::array processes = {OpenPidfd(daemon), OpenPidfd(keeper)};
  TRY(UnmountOrExplain(mount));
  if (GoesOnServing(mount, daemon)) {
    fmt::print(stderr,
               "tierfs: flushed and unmounted here, but the daemon goes on serving a copy of the "
               "mount elsewhere, such as a bind mount or a container\n");
    return CheckSafe(flushed, flushed);
  }

  const Result<Json> report = AwaitReply(connection);
  shutdown(connection.fd(), SHUT_RDWR);  // The daemon waits for this.
  if (!report) {
    return Refuse(report.error().Message() +
                  "\nWhat was not flushed is still in RAM: mount the directory again, before a "
                  "reboot, to recover it.");
  }
  PrintFiles(report->at("left"), "left");
  PrintFiles(report->at("held_back"), "held back");
  PrintConflicts(*report);
  PrintDiskErrors(*report, flushed);
  for (const Fd& process : processes) {
    if (pollfd exited{process.get(), POLLIN}; process) poll(&exited, 1, -1);
  }
  return CheckSafe(flushed, *report);
}

}  // namespace tierfs

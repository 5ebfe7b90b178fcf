#include "fs/daemon.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "fs/control_server.h"
#include "fs/ending.h"
#include "fs/growing_files.h"
#include "fs/holders.h"
#include "fs/private_tmpfs.h"
#include "fs/ram_limit.h"
#include "fs/session.h"
#include "fs/shedding.h"
#include "fs/umount_hooks.h"
#include "fs/workers.h"
#include "tiering/base/log.h"
#include "tiering/disk/posix_disk.h"

namespace tierfs {
namespace {

void Tell(const std::string& message) { fmt::print(stderr, "mount.tierfs: {}\n", message); }

Status StartLog(const MountOptions& options) {
  if (options.foreground) LogToStderr();
  if (!options.log.empty()) return LogToFile(options.log);
  if (!options.foreground) LogToSyslog();
  return {};
}

// Else a file would get the number of a closed one, and take messages, or be replaced by Detach().
void OpenClosedStandardStreams() {
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(standard, F_GETFD) < 0) std::ignore = open("/dev/null", O_RDWR);
  }
}

// Lets the waiting parent exit, and lets go of its terminal or pipes.
void Detach(Fd ready) {
  const Fd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    dup2(null.get(), standard);
  std::ignore = write(ready.get(), "", 1);
}

Result<FlushReport> Serve(Engine& engine, std::unique_ptr<Session> session, Fd listener,
                          const MountOptions& options, const Fd& signals, Fd ready) {
  std::optional<UtabEntry> utab;
  if (options.in_utab) utab.emplace(session->mount());
  Marks marks(engine);
  Runs runs(engine, marks, options.for_run);
  GrowingFiles growing(engine, *session);
  session->CallBeforeOpen([&](NodeId node) { growing.CatchUp(node); });
  auto workers = std::make_unique<Workers>(session->get(), marks);
  std::jthread shedding = StartShedding(engine, *session);
  ControlServer control(engine, *session, runs, marks, std::move(listener));
  std::thread schedule([&] { engine.RunSchedule(); });
  const std::jthread mover([&] { engine.tiers().RunMover(); });
  const std::jthread mirror([&] { engine.tiers().RunMirror(); });
  LogInfo("serving " + Printable(session->mount().point));
  if (ready) Detach(std::move(ready));

  const bool unmounted = AwaitEnd(engine, *session, *workers, runs, signals);
  growing.Stop();
  shedding = std::jthread();
  if (unmounted) {
    control.LeaveSession();
    workers.reset();
  } else {
    // The mount stays until the flush is done. A program that wrote to the bare directory before
    // that would be in conflict with it.
    LogInfo("stopping on a signal");
    engine.RefuseChanges();
  }
  engine.tiers().Stop();
  engine.StopSchedule();
  schedule.join();
  Result<FlushReport> outcome = engine.End(unmounted);
  control.LeaveSession();
  workers.reset();
  session.reset();
  utab.reset();
  control.AnnounceEnd(outcome);
  return outcome;
}

Status LogEnd(const Engine& engine, const Result<FlushReport>& outcome) {
  if (!outcome || outcome->main_failure) {
    const std::string message = fmt::format(
        "{}. The RAM tier is left in {}: mount the directory again, before a reboot, to recover "
        "it.",
        outcome ? *outcome->main_failure : outcome.error().Message(), Printable(engine.ram_path()));
    LogError(message);
    return Refuse(message);
  }
  for (const auto* files : {&outcome->left, &outcome->held_back}) {
    for (const auto& [path, reason] : *files)
      LogWarning(fmt::format("not flushed: {}: {}", Printable(path), reason));
  }
  if (outcome->mirror_failure) LogWarning(*outcome->mirror_failure);
  LogInfo("unmounted");
  return {};
}

// Sets `ramdir` and the limit of the RAM tier.
Status PlaceRamTier(Disk& disk, RamRoom room, MountOptions& options) {
  const std::string earlier = EarlierRamPath(disk);
  const uint64_t left_in_ram = BytesLeftInRam(disk);
  room.tmpfs_free += left_in_ram;
  if (options.ramdir.empty() && !options.settings.read_only && PrefersPrivateTmpfs()) {
    // In a container, root may have no right to mount one.
    options.ramdir = ProvidePrivateTmpfs(earlier).value_or("");
    // What is left somewhere else stays there.
    if (!options.ramdir.empty() && (left_in_ram == 0 || IsWithin(earlier, options.ramdir)))
      room.tmpfs_free = 2 * room.total;
  }
  if (options.ramdir.empty()) options.ramdir = Resolve(kSharedRamdir);
  const RamLimit limit = ChooseRamLimit(options.ram, room);
  if (!limit.note.empty()) Tell(limit.note);
  options.settings.ram = limit.bytes;
  // While the journal is rewritten, there are two.
  const uint64_t size = limit.bytes + options.settings.JournalShare();
  TRY(GrowPrivateTmpfs(options.ramdir, size));
  return left_in_ram > 0 ? GrowPrivateTmpfs(std::string(FolderOf(earlier)), size) : Status();
}

Status MountAndServe(const MountPaths& paths, const MountOptions& options, Disk& disk,
                     const std::string& holders, const Fd& signals, Fd ready) {
  umask(0);  // The kernel has applied the caller's.
  SystemClock clock;
  TRY_VALUE(engine, Engine::Open(options.settings, disk, clock, options.ramdir));
  auto session = Session::Mount(*engine, paths, options);
  Result<Fd> listener = session ? Listen((*session)->mount()) : Fail(session.error());
  if (!listener) {
    std::ignore = engine->End(true);
    return Fail(listener.error());
  }

  if (!holders.empty()) {
    Tell(
        fmt::format("warning: these are already inside {0}, and will write beneath the mount, "
                    "straight to disk:{1}\n"
                    "Restart them. In a shell, `cd \"$PWD\"` is enough.",
                    Printable(paths.source), holders));
  }
  if (ready) {  // In the foreground, the log has shown these.
    const EngineStatus status = engine->GetStatus();
    for (const std::string& message : status.errors) Tell(message);
    for (const std::string& message : status.warnings) Tell(message);
    if (status.dirty_files > 0)
      Tell(fmt::format("recovered {} from the RAM tier", FormatSize(status.dirty_bytes)));
  }
  return LogEnd(*engine, Serve(*engine, std::move(*session), std::move(*listener), options, signals,
                               std::move(ready)));
}

Status Run(const MountPaths& paths, MountOptions& options, Fd ready) {
  TRY_VALUE(room, MeasureRamRoom(options.ramdir.empty() ? kSharedRamdir : options.ramdir));
  // The claim can wait long, and must not mount for a caller that has given up.
  if (ready) prctl(PR_SET_PDEATHSIG, SIGKILL);
  TRY_VALUE(directory, ClaimDirectory(paths, options, Tell));
  if (ready) prctl(PR_SET_PDEATHSIG, 0);
  const Fd signals = CatchStopSignals();
  if (ready) setsid();
  TRY(StartLog(options));
  // The shell that waits for `tierfs run` writes nothing meanwhile, and a `tee` only the log.
  std::vector<pid_t> harmless = Ancestors(options.for_run ? SIZE_MAX : ready ? 1 : 0);
  if (options.for_run) std::ranges::copy(RestOfPipeline(), std::back_inserter(harmless));
  const std::string holders =
      options.settings.read_only ? "" : DescribeHolders(paths.source, harmless);
  TRY_VALUE(disk, PosixDisk::Create(std::move(directory)));
  const std::string earlier_ramdir(FolderOf(EarlierRamPath(*disk)));
  Status ran = PlaceRamTier(*disk, room, options);
  if (ran) ran = MountAndServe(paths, options, *disk, holders, signals, std::move(ready));
  ReleasePrivateTmpfs(options.ramdir);
  ReleasePrivateTmpfs(earlier_ramdir);
  return ran;
}

}  // namespace

ExitCode RunDaemon(const std::string& source, const std::string& point, MountOptions options) {
  OpenClosedStandardStreams();
  const MountPaths paths{Resolve(source), Resolve(point)};
  for (std::string* path :
       {&options.ramdir, &options.log, &options.settings.cold, &options.settings.mirror}) {
    if (!path->empty()) *path = Resolve(*path);
  }
  // The mirror keeps open the files that it has yet to copy.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  std::ignore = chdir("/");
  IgnoreOtherSignals();

  Fd ready;
  if (!options.foreground) {
    closefrom(STDERR_FILENO + 1);  // The daemon must not keep its caller's pipes open.
    std::array<int, 2> ends{};
    const pid_t child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0) {
      Tell(Error{errno, "start the daemon"}.Message());
      return kExitSystemError;
    }
    const Fd waiting(ends[0]);
    ready = Fd(ends[1]);
    if (child > 0) {
      ready = Fd();
      char served = 0;
      if (read(waiting.get(), &served, 1) == 1) return kExitOk;
      int status = 0;
      waitpid(child, &status, 0);  // It is printing the reason.
      return WEXITSTATUS(status) == kExitMountedAlready ? kExitMountedAlready : kExitMountFailed;
    }
  }
  const Status ran = Run(paths, options, std::move(ready));
  if (ran) return kExitOk;
  // Of two runs that start together, the second joins the first one's mount.
  if (options.for_run && ran.error().operation == kMountTwice) return kExitMountedAlready;
  Tell(ran.error().Message());
  return kExitMountFailed;
}

}  // namespace tierfs

#include "fs/daemon.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "fs/control_server.h"
#include "fs/ending.h"
#include "fs/holders.h"
#include "fs/keeper/custody.h"
#include "fs/keeper/keeper.h"
#include "fs/memory_watch.h"
#include "fs/private_tmpfs.h"
#include "fs/ram_place.h"
#include "fs/remount.h"
#include "fs/serving.h"
#include "fs/takeover.h"
#include "tiering/disk/posix_disk.h"

namespace tierfs {
namespace {

void Tell(const std::string& message) { fmt::print(stderr, "mount.tierfs: {}\n", message); }

// Else a file would get the number of a closed one, and take messages, or be replaced by Detach().
void OpenClosedStandardStreams() {
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(standard, F_GETFD) < 0) std::ignore = open("/dev/null", O_RDWR);
  }
}

// Lets go of the caller's terminal or pipes.
void CloseStandardStreams() {
  const Fd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    dup2(null.get(), standard);
}

void TellOfStart(Engine& engine, const MountPaths& paths, const std::string& holders,
                 bool foreground) {
  if (!holders.empty()) {
    Tell(
        fmt::format("warning: these are already inside {0}, and will write beneath the mount, "
                    "straight to disk:{1}\n"
                    "Restart them. In a shell, `cd \"$PWD\"` is enough.",
                    Printable(paths.source), holders));
  }
  if (foreground) return;  // The log has shown the rest.
  const EngineStatus status = engine.GetStatus();
  for (const std::string& message : status.errors) Tell(message);
  for (const std::string& message : status.warnings) Tell(message);
  if (status.dirty_files > 0)
    Tell(fmt::format("recovered {} from the RAM tier", FormatSize(status.dirty_bytes)));
}

// The first daemon of a mount. Writing to `ready` lets the waiting caller exit.
struct Founder {
  const MountPaths& paths;
  MountOptions& options;
  const Fd& signals;
  Fd ready;
  std::string holders;

  Status MountAndServe(Disk& disk, KeeperLink& link) {
    SystemClock clock;
    TRY_VALUE(lanes_file, CreateMemoryFile("tierfs-lanes"));
    TRY_VALUE(lanes, Lanes::Open(lanes_file));
    TRY_VALUE(board, link.is_kept() ? CreateMemoryFile("tierfs-board") : Fd());
    Succession succession{std::move(board)};
    ArrangeCustody(link, succession);
    TRY_VALUE(engine, Engine::Open(options.settings, disk, clock, options.ramdir, OpenPosixDisk,
                                   succession));
    Charter charter{options};
    auto session = Session::Mount(*engine, paths, charter);
    Result<Fd> listener = session ? Listen((*session)->mount()) : Fail(session.error());
    const Result<Fd> written = listener ? WriteCharter(charter) : Fail(listener.error());
    if (!written) {
      std::ignore = engine->End(true);
      return Fail(written.error());
    }
    for (const auto& [key, file] : {std::pair(kDeviceItem, fuse_session_fd((*session)->get())),
                                    {kBoardItem, succession.board.get()},
                                    {kLanesItem, lanes_file.get()},
                                    {kListenerItem, listener->get()},
                                    {kCharterItem, written->get()}})
      link.Keep(key, Json::object(), file);

    TellOfStart(*engine, paths, holders, options.foreground);
    return Serve({*engine, link, charter, lanes, std::move(*session), std::move(*listener),
                  options.foreground},
                 signals, [&] {
                   if (!ready) return;
                   CloseStandardStreams();
                   std::ignore = write(std::exchange(ready, Fd()).get(), "", 1);
                 });
  }

  Status Run(Fd directory, const RamRoom& room, std::optional<Partner> keeper) {
    KeeperLink link(options.has_keeper, std::move(keeper), {});
    TRY_VALUE(program, link.is_kept() ? OpenAt(AT_FDCWD, "/proc/self/exe", O_PATH) : Fd());
    link.Keep(kProgramItem, {{"point", Printable(paths.point).substr(0, 500)}}, program.get());
    link.Keep(kDirectoryItem, Json::object(), directory.get());
    TRY_VALUE(disk, PosixDisk::Create(std::move(directory)));
    const std::string earlier_ramdir(FolderOf(EarlierRamPath(*disk)));
    Status ran = PlaceRamTier(*disk, room, options, Tell);
    if (ran) ran = MountAndServe(*disk, link);
    ReleasePrivateTmpfs(options.ramdir);
    ReleasePrivateTmpfs(earlier_ramdir);
    return ran;
  }
};

// Returns the exit status. In the background this process becomes the keeper, which a service
// manager then takes for the main one. In the foreground it stays the daemon.
Result<int> Run(const MountPaths& paths, MountOptions& options, Fd ready) {
  TRY_VALUE(room, MeasureRamRoom(options.ramdir.empty() ? kSharedRamdir : options.ramdir));
  // The claim can wait long, and must not mount for a caller that has given up.
  if (ready) prctl(PR_SET_PDEATHSIG, SIGKILL);
  Result<Fd> directory = ClaimDirectory(paths, options, Tell);
  if (!directory && directory.error().operation == kMountTwice && !options.for_run) {
    const Remounted remounted = Remount(paths, options);
    if (remounted == Remounted::kEnds) directory = ClaimDirectory(paths, options, Tell);
    if (remounted == Remounted::kGoesOn) {
      Tell("the mount has outlived the kill, and goes on with these options");
      return kExitOk;
    }
  }
  if (!directory) return Fail(directory.error());
  if (ready) prctl(PR_SET_PDEATHSIG, 0);
  const Fd signals = CatchStopSignals();
  if (ready) setsid();
  TRY(StartLog(options));
  AvoidOomKiller();
  ForgetLibrariesIn(paths.point);
  // The shell that waits for `tierfs run` writes nothing meanwhile, and a `tee` only the log.
  std::vector<pid_t> harmless = Ancestors(options.for_run ? SIZE_MAX : ready ? 1 : 0);
  if (options.for_run) std::ranges::copy(RestOfPipeline(), std::back_inserter(harmless));
  Founder founder{paths, options, signals, std::move(ready),
                  options.settings.read_only ? "" : DescribeHolders(paths.source, harmless)};

  std::optional<Partner> keeper;
  if (options.has_keeper && !options.foreground) {
    TRY_VALUE(ends, CreateLink());
    const pid_t own = getpid();
    const pid_t daemon = fork();
    if (daemon < 0) return FailErrno("start the daemon");
    if (daemon > 0) {
      CloseStandardStreams();
      for (Fd* unneeded : {&ends.second, &*directory, &founder.ready}) *unneeded = Fd();
      return RunKeeper({Connection(std::move(ends.first)), daemon}, {}, signals);
    }
    keeper = {Connection(std::move(ends.second)), own};
  }
  options.umask = umask(0);  // The kernel has applied the caller's.
  TRY(founder.Run(std::move(*directory), room, std::move(keeper)));
  return kExitOk;
}

}  // namespace

int RunDaemon(const std::string& source, const std::string& point, MountOptions options) {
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
      if (status == 0) return kExitOk;
      return WEXITSTATUS(status) == kExitMountedAlready ? kExitMountedAlready : kExitMountFailed;
    }
  }
  const Result<int> ran = Run(paths, options, std::move(ready));
  if (ran) return *ran;
  // Of two runs that start together, the second joins the first one's mount.
  if (options.for_run && ran.error().operation == kMountTwice) return kExitMountedAlready;
  Tell(ran.error().Message());
  return kExitMountFailed;
}

}  // namespace tierfs

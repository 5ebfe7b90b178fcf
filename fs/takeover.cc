#include "fs/takeover.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/prctl.h>

#include "fs/control_server.h"
#include "fs/direct_requests.h"
#include "fs/ending.h"
#include "fs/exit_code.h"
#include "fs/keeper/custody.h"
#include "fs/keeper/keeper.h"
#include "fs/keeper/waiter.h"
#include "fs/private_tmpfs.h"
#include "fs/serving.h"
#include "tiering/base/log.h"
#include "tiering/disk/posix_disk.h"

namespace tierfs {
namespace {

// Until it serves, a failure must leave all as it is for the next try, which no destructor would.
template <typename T>
T OrGiveWay(Result<T> result) {
  if (result) return std::move(*result);
  LogError("cannot take over the mount: " + result.error().Message());
  _exit(kExitMountFailed);
}

bool IsUnmounted(const Fd& device) {
  pollfd connection{.fd = device.get()};
  return poll(&connection, 1, 0) > 0;
}

// The last daemon closes its link a moment before its other files. False if it has removed the RAM
// tier's journal.
bool AwaitRamTier(Disk& disk) {
  const Result<Fd> folder = OpenAt(AT_FDCWD, EarlierRamPath(disk), O_RDONLY | O_DIRECTORY);
  return folder && flock(folder->get(), LOCK_EX) == 0 &&
         faccessat(folder->get(), Journal::kFileName, F_OK, 0) == 0;
}

// For a daemon that died after its last flush to the main disk. The other disks may lag behind.
Status FinishEnding(Engine& engine, KeeperLink& link, std::unique_ptr<Session> session) {
  const Result<FlushReport> ended = engine.End(true);
  link.End();
  session.reset();
  TRY(ended);
  return {};
}

Status TakeOver(KeeperLink& link, Charter charter, const Fd& signals) {
  const MountOptions& options = charter.options;
  umask(0);
  Fd device = link.Get(kDeviceItem).file;
  // Another mount may get its device number, and so its clients.
  if (IsUnmounted(device)) link.Drop(kListenerItem);
  const auto disk = OrGiveWay(PosixDisk::Create(link.Get(kDirectoryItem).file));
  const bool has_journal = options.settings.read_only || AwaitRamTier(*disk);
  if (!has_journal && charter.end == Charter::kNotYet)
    OrGiveWay<bool>(Refuse("the RAM tier's journal is gone"));

  Lanes lanes = OrGiveWay(Lanes::Open(link.Get(kLanesItem).file));
  Succession succession{.board = has_journal ? link.Get(kBoardItem).file : Fd(),
                        .is_gone = IsOwnerGone};
  for (Lane* lane : lanes.Unfinished(device.get()))
    succession.unanswered.insert(lane->header().unique);
  ArrangeCustody(link, succession);
  SystemClock clock;
  const auto engine = OrGiveWay(
      Engine::Open(options.settings, *disk, clock, options.ramdir, OpenPosixDisk, succession));
  succession = {};
  auto session = OrGiveWay(Session::Adopt(*engine, std::move(device), charter));
  Status served =
      !has_journal
          ? FinishEnding(*engine, link, std::move(session))
          : Serve({*engine, link, charter, lanes, std::move(session), link.Get(kListenerItem).file},
                  signals, [] {});
  ReleasePrivateTmpfs(options.ramdir);
  ReleasePrivateTmpfs(std::string(FolderOf(engine->ram_path())));
  return served;
}

}  // namespace

int RunInRole(const std::string& role, const std::string& argument) {
  if (role == kTrialRole) return RunTrial(argument);
  prctl(PR_SET_NAME, "mount.tierfs");
  if (role == kWaiterRole) return RunWaiter();
  // The link is all that it is meant to inherit.
  dup2(std::stoi(argument), STDERR_FILENO + 1);
  closefrom(STDERR_FILENO + 2);
  Partner partner{Connection(Fd(STDERR_FILENO + 1))};
  fcntl(partner.link.fd(), F_SETFD, FD_CLOEXEC);
  partner.pid = partner.link.Peer().pid;
  const Fd signals = CatchStopSignals();
  Items items = OrGiveWay(ReceiveItems(partner.link));
  Charter charter = OrGiveWay(ReadCharter(items[kCharterItem].file));
  std::ignore = StartLog(charter.options);  // The mount must go on without one.
  if (role == kKeeperRole) return RunKeeper(std::move(partner), std::move(items), signals);
  std::ignore = partner.link.Send({{"loaded", true}});
  KeeperLink link(true, std::move(partner), std::move(items));
  return TakeOver(link, std::move(charter), signals) ? kExitOk : kExitMountFailed;
}

}  // namespace tierfs

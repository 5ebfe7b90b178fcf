#include "fs/remount.h"

#include <fcntl.h>

#include "fs/policy_requests.h"
#include "fs/takeover.h"

namespace tierfs {
namespace {

// Later, the kill is no reason to end what programs have gone on with.
constexpr std::chrono::minutes kRightAfter(1);

// `file` is a charter with the wanted options, or the directory.
void AskForRemount(Connection& connection, int file) {
  std::ignore = connection.Send({{"command", "remount"}}, std::span(&file, 1));
}

}  // namespace

Remounted Remount(const MountPaths& paths, const MountOptions& options) {
  const auto mount = MountOf(paths.point);
  if (!mount || mount->source != paths.source) return Remounted::kNo;
  Result<Connection> connection = Connection::To(*mount);
  const Result<Fd> wanted = WriteCharter({options});
  if (!connection || !wanted) return Remounted::kNo;
  AskForRemount(*connection, wanted->get());
  const Result<Json> reply = connection->Receive(kLongestReply);
  if (!reply || !reply->contains("goes_on")) return Remounted::kNo;
  if (reply->at("goes_on")) return Remounted::kGoesOn;
  while (connection->Receive(kLongestReply)) continue;
  return Remounted::kEnds;
}

void AskToMakeWay(const Fd& directory) {
  // It is opened anew, since a daemon that is stopped would keep the lock of the one that it gets.
  const Result<Fd> unlocked = OpenAt(directory.get(), ".", O_PATH);
  if (!unlocked) return;
  for (Connection& connection : Connection::ToEach(geteuid()))
    AskForRemount(connection, unlocked->get());
}

Remounted AnswerRemount(Engine& engine, KeeperLink& link, KeptCharter& charter,
                        const std::vector<Fd>& files) {
  Stat given{};
  Stat own{};
  if (files.empty() || fstat(files.front().get(), &given) != 0 ||
      fstat(link.Get(kDirectoryItem).file.get(), &own) != 0)
    return Remounted::kNo;
  const bool is_directory = S_ISDIR(given.st_mode);
  if (is_directory && (given.st_dev != own.st_dev || given.st_ino != own.st_ino))
    return Remounted::kNo;
  const std::optional<Duration> since_kill = link.TakeKill();
  if (!since_kill) return Remounted::kNo;
  if (!is_directory) {
    const Result<bool> taken = ReadCharter(files.front()).and_then([&](const Charter& wanted) {
      return TakeOptions(engine, charter, wanted.options);
    });
    if (!taken || *taken) return taken ? Remounted::kGoesOn : Remounted::kNo;
  }
  const bool may_end = *since_kill < kRightAfter && !charter.Get().options.for_run;
  return may_end ? Remounted::kEnds : Remounted::kNo;
}

}  // namespace tierfs

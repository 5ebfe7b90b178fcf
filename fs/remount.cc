#include "fs/remount.h"

#include "fs/keeper/charter.h"

namespace tierfs {

Remounted Remount(const MountPaths& paths, const MountOptions& options) {
  const auto mount = MountOf(ReadMounts().value_or(std::vector<Mount>()), paths.point);
  if (!mount || mount->source != paths.source) return Remounted::kNo;
  Result<Connection> connection = Connection::To(*mount);
  const Result<Fd> wanted = WriteCharter({options});
  if (!connection || !wanted) return Remounted::kNo;
  const int file = wanted->get();
  std::ignore = connection->Send({{"command", "remount"}}, std::span(&file, 1));
  Result<Json> reply = connection->Receive(kLongestReply);
  if (!reply || !reply->contains("goes_on")) return Remounted::kNo;
  if (reply->at("goes_on")) return Remounted::kGoesOn;
  while (connection->Receive(kLongestReply)) continue;
  return Remounted::kEnded;
}

}  // namespace tierfs

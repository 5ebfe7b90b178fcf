// What the keeper holds for the next daemon, and the link over which the two pass it.
//
// The link is a socket pair that keeps each message whole. A keeper lasts through upgrades, so its
// messages may be added to and never changed. docs/internals.md lists them.
#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "fs/protocol/control_socket.h"
#include "tiering/base/clock.h"

namespace tierfs {

// A descriptor, a short note, or both. The keeper looks only at those that are named here.
struct Item {
  Json note = Json::object();
  Fd file;
};
using Items = std::map<std::string, Item>;

constexpr const char* kProgramItem = "program";  // mount.tierfs, as it was when it was started.
constexpr const char* kLifeItem = "life";        // Counts of restarts and upgrades.

// The words after `mount.tierfs --as`. The first two are followed by the link's descriptor.
constexpr const char* kDaemonRole = "daemon";
constexpr const char* kKeeperRole = "keeper";
constexpr const char* kWaiterRole = "waiter";
constexpr const char* kTrialRole = "trial";

// In the life item: when either process last died.
void NoteKill(Items& items);
std::optional<Duration> TimeSinceKill(const Json& life);

// The other end of the link.
struct Partner {
  Connection link;
  pid_t pid = 0;
};

Result<std::pair<Fd, Fd>> CreateLink();
// A path by which this process and its children can run the file, without looking inside any mount.
std::string PathToRun(const Fd& program);
// Changes the environment, so that loading a successor does not wait for the mount that it is for.
void ForgetLibrariesIn(const std::string& point);
// Starts the program item in a role, with the signals blocked that this thread has blocked, and
// gives it all items.
Result<Partner> Launch(const char* role, const Items& items);
// The other side of that.
Result<Items> ReceiveItems(Connection& link);

Status SendItem(Connection& link, const std::string& key, const Item& item);
// Carries out the message that the link has just received, if it keeps or drops an item.
bool ApplyToItems(Connection& link, const Json& message, Items& items);

}  // namespace tierfs

// The daemon's side of the link. It has a copy of each item, for the next keeper if this one dies.
#pragma once

#include <mutex>
#include <thread>

#include "fs/keeper/items.h"

namespace tierfs {

// Thread-safe. Without a keeper, it keeps nothing.
class KeeperLink {
 public:
  // If it `is_kept` and has no keeper yet, it starts one when it begins to serve.
  KeeperLink(bool is_kept, std::optional<Partner> keeper, Items inherited);
  // Leaves the items with the keeper, as a death would.
  ~KeeperLink();

  bool is_kept() const { return is_kept_; }
  std::optional<pid_t> keeper_pid();

  // `file` is copied. Without one, the item keeps the file that it has.
  void Keep(const std::string& key, Json note, int file = -1);
  void Drop(const std::string& key);
  // One that starts with `prefix`, and that no item has.
  std::string NewKey(const std::string& prefix);
  // Copies. An item that is not there is empty.
  Item Get(const std::string& key);
  Items AllWith(const std::string& prefix);

  // From now on, each of the two replaces the other if that dies.
  void AnnounceServing();
  // How long ago either of the two has died. It is told once.
  std::optional<Duration> TakeKill();
  // Has the keeper start `program` once this process has exited.
  Status HandOver(const Fd& program);
  // Returns once the keeper has let go of all. It exits after the daemon.
  void End();

 private:
  Status Ask(const Json& message, std::span<const int> files = {});
  void Watch();
  void ReplaceIfDead();
  void StartKeeper();
  void StopWatching();

  const bool is_kept_;
  const Fd stop_;
  std::mutex mutex_;  // Guards all below.
  std::optional<Partner> keeper_;
  bool is_child_ = false;  // The keeper is.
  Items items_;
  uint64_t last_key_ = 0;
  std::thread watcher_;
};

// An item that is dropped with this.
class Keepsake {
 public:
  Keepsake(KeeperLink& link, std::string key) : link_(link), key_(std::move(key)) {}
  ~Keepsake() { link_.Drop(key_); }
  Keepsake(const Keepsake&) = delete;
  Keepsake& operator=(const Keepsake&) = delete;

  void Keep(Json note, int file = -1) { link_.Keep(key_, std::move(note), file); }

 private:
  KeeperLink& link_;
  const std::string key_;
};

}  // namespace tierfs

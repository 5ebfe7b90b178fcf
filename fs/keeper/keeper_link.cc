#include "fs/keeper/keeper_link.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#include <csignal>

#include "tiering/base/log.h"

namespace tierfs {
namespace {

constexpr int kMillisecondsToAnswer = 5000;
constexpr int kMillisecondsBetweenTries = 100;

Item CopyOf(const Item& item) { return {item.note, item.file ? Duplicate(item.file.get()) : Fd()}; }

}  // namespace

KeeperLink::KeeperLink(bool is_kept, std::optional<Partner> keeper, Items inherited)
    : is_kept_(is_kept),
      stop_(eventfd(0, EFD_CLOEXEC)),
      keeper_(std::move(keeper)),
      items_(std::move(inherited)) {
  if (is_kept && !keeper_) keeper_ = Partner{Connection(Fd())};
}

KeeperLink::~KeeperLink() {
  StopWatching();
  // The keeper takes the end of the link for the end of this process.
  if (keeper_) keeper_->link.Release().release();
}

std::optional<pid_t> KeeperLink::keeper_pid() {
  const std::lock_guard lock(mutex_);
  return keeper_ ? std::optional(keeper_->pid) : std::nullopt;
}

void KeeperLink::Keep(const std::string& key, Json note, int file) {
  const std::lock_guard lock(mutex_);
  if (!keeper_) return;
  Item& item = items_[key];
  item.note = std::move(note);
  if (file >= 0) item.file = Duplicate(file);
  std::ignore = SendItem(keeper_->link, key, item);  // Else the next keeper gets it.
}

void KeeperLink::Drop(const std::string& key) {
  Items::node_type closed_after_unlock;
  const std::lock_guard lock(mutex_);
  closed_after_unlock = items_.extract(key);
  if (keeper_ && closed_after_unlock) std::ignore = keeper_->link.Send({{"drop", key}});
}

std::string KeeperLink::NewKey(const std::string& prefix) {
  const std::lock_guard lock(mutex_);
  while (items_.contains(prefix + std::to_string(++last_key_))) continue;
  return prefix + std::to_string(last_key_);
}

Item KeeperLink::Get(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = items_.find(key);
  return found != items_.end() ? CopyOf(found->second) : Item();
}

Items KeeperLink::AllWith(const std::string& prefix) {
  const std::lock_guard lock(mutex_);
  Items found;
  for (const auto& [key, item] : items_) {
    if (key.starts_with(prefix)) found.emplace(key, CopyOf(item));
  }
  return found;
}

void KeeperLink::AnnounceServing() {
  const std::lock_guard lock(mutex_);
  if (!keeper_) return;
  if (keeper_->pid == 0) StartKeeper();
  if (keeper_->pid == 0) return keeper_.reset();
  std::ignore = keeper_->link.Send({{"serving", true}});
  watcher_ = std::thread([this] { Watch(); });
}

std::optional<Duration> KeeperLink::TakeKill() {
  const std::lock_guard lock(mutex_);
  if (!keeper_) return std::nullopt;
  if (IsHungUp(keeper_->link.fd())) NoteKill(items_);
  Item& life = items_[kLifeItem];
  const std::optional<Duration> since = TimeSinceKill(life.note);
  life.note.erase("killed_at");
  std::ignore = SendItem(keeper_->link, kLifeItem, life);
  return since;
}

Status KeeperLink::Ask(const Json& message, std::span<const int> files) {
  TRY(keeper_->link.Send(message, files));
  if (pollfd answer{keeper_->link.fd(), POLLIN}; poll(&answer, 1, kMillisecondsToAnswer) == 0) {
    kill(keeper_->pid, SIGKILL);  // Or it might act on the message much later.
    return Fail(ETIMEDOUT, "reach the keeper");
  }
  TRY(keeper_->link.Receive(kLongestRequest));
  return {};
}

Status KeeperLink::HandOver(const Fd& program) {
  const std::lock_guard lock(mutex_);
  if (!keeper_) return Refuse("the mount has no keeper");
  const int file = program.get();
  return Ask({{"hand_over", true}}, std::span(&file, 1));
}

void KeeperLink::End() {
  StopWatching();
  const std::lock_guard lock(mutex_);
  if (!keeper_) return;
  std::ignore = Ask({{"end", true}});
  const pid_t pid = keeper_->pid;
  keeper_.reset();
  items_.clear();
  if (is_child_) waitpid(pid, nullptr, 0);
}

void KeeperLink::StopWatching() {
  eventfd_write(stop_.get(), 1);
  if (watcher_.joinable()) watcher_.join();
}

void KeeperLink::Watch() {
  for (;;) {
    std::unique_lock lock(mutex_);
    std::array<pollfd, 2> events = {{{stop_.get(), POLLIN}, {keeper_->link.fd(), POLLRDHUP}}};
    lock.unlock();
    poll(events.data(), events.size(), -1);
    if (events[0].revents == 0) ReplaceIfDead();
    if (poll(events.data(), 1, kMillisecondsBetweenTries) > 0) return;
  }
}

void KeeperLink::ReplaceIfDead() {
  const std::lock_guard lock(mutex_);
  if (!IsHungUp(keeper_->link.fd())) return;
  if (std::exchange(is_child_, false)) waitpid(keeper_->pid, nullptr, 0);
  NoteKill(items_);
  LogWarning("the keeper has died; starting another");
  StartKeeper();
}

void KeeperLink::StartKeeper() {
  Result<Partner> launched = Launch(kKeeperRole, items_);
  if (!launched) return LogError(launched.error().Message());
  keeper_ = std::move(*launched);
  is_child_ = true;
}

}  // namespace tierfs

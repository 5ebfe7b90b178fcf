#include "fs/keeper/items.h"

#include <fmt/format.h>
#include <spawn.h>

#include <sstream>

#include "fs/protocol/mount_table.h"
#include "tiering/base/text.h"

namespace tierfs {

void NoteKill(Items& items) {
  items[kLifeItem].note["killed_at"] = SystemClock().Now().time_since_epoch().count();
}

std::optional<Duration> TimeSinceKill(const Json& life) {
  if (!life.contains("killed_at")) return std::nullopt;
  return SystemClock().Now() - Instant(Duration(life.at("killed_at").get<int64_t>()));
}

Result<std::pair<Fd, Fd>> CreateLink() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return FailErrno("create the link to the keeper");
  return std::pair(Fd(ends[0]), Fd(ends[1]));
}

std::string PathToRun(const Fd& program) {
  return fmt::format("{}/fd/{}", Resolve("/proc/self"), program.get());
}

void ForgetLibrariesIn(const std::string& point) {
  for (const char* name : {"LD_LIBRARY_PATH", "LD_PRELOAD"}) {
    const char* value = std::getenv(name);
    if (value == nullptr) continue;
    std::vector<std::string> outside;
    std::istringstream entries(value);
    for (std::string entry; std::getline(entries, entry, ':');) {
      if (!entry.starts_with('/') || !IsWithin(Resolve(entry), point)) outside.push_back(entry);
    }
    setenv(name, fmt::format("{}", fmt::join(outside, ":")).c_str(), 1);
  }
}

Result<Partner> Launch(const char* role, const Items& items) {
  TRY_VALUE(ends, CreateLink());
  const Item& program = items.at(kProgramItem);
  // The last word is only for `ps` to show.
  std::array<std::string, 5> words = {"mount.tierfs", "--as", role,
                                      std::to_string(ends.second.get()),
                                      program.note.value("point", "")};
  std::array<char*, words.size() + 1> arguments{};
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends.second.get(), ends.second.get());
  Partner partner{Connection(std::move(ends.first))};
  const int failure = posix_spawn(&partner.pid, PathToRun(program.file).c_str(), &actions, nullptr,
                                  arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) return Fail(failure, fmt::format("start a {}", role));
  ends.second = Fd();
  // If it has died already, or takes nothing, the link says so later.
  const timeval patience{.tv_sec = 10};
  setsockopt(partner.link.fd(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
  const auto is_sent = [&](const auto& item) {
    return SendItem(partner.link, item.first, item.second).has_value();
  };
  if (std::ranges::all_of(items, is_sent)) std::ignore = partner.link.Send({{"complete", true}});
  return partner;
}

Result<Items> ReceiveItems(Connection& link) {
  for (Items items;;) {
    TRY_VALUE(message, link.Receive(kLongestRequest));
    if (!ApplyToItems(link, message, items)) return items;
  }
}

Status SendItem(Connection& link, const std::string& key, const Item& item) {
  const int file = item.file.get();
  return link.Send({{"keep", key}, {"note", item.note}}, std::span(&file, item.file ? 1 : 0));
}

bool ApplyToItems(Connection& link, const Json& message, Items& items) {
  if (message.contains("drop")) items.erase(message.at("drop"));
  if (!message.contains("keep")) return message.contains("drop");
  std::vector<Fd> files = link.TakeFiles();
  items[message.at("keep")] = {message.at("note"), files.empty() ? Fd() : std::move(files.front())};
  return true;
}

}  // namespace tierfs

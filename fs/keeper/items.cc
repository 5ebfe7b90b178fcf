#include "fs/keeper/items.h"

#include <fmt/core.h>
#include <spawn.h>

#include "fs/protocol/mount_table.h"

namespace tierfs {

Result<std::pair<Fd, Fd>> CreateLink() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return FailErrno("create the link to the keeper");
  return std::pair(Fd(ends[0]), Fd(ends[1]));
}

std::string PathToRun(const Fd& program) {
  return fmt::format("{}/fd/{}", Resolve("/proc/self"), program.get());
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
  // If it has died already, the link says so.
  for (const auto& [key, item] : items) std::ignore = SendItem(partner.link, key, item);
  std::ignore = partner.link.Send({{"complete", true}});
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

#include "fs/marks.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "fs/replies.h"
#include "fs/threads.h"

namespace tierfs {
namespace {

// Short, since the id of a thread that has ended is given to another.
constexpr std::chrono::seconds kLineageLife(1);

}  // namespace

Marks::Marks(Engine& engine, const Items& clients) : engine_(engine) {
  for (std::unique_ptr<Mark>& mark : engine.InheritMarks()) {
    const auto client = std::ranges::find(clients, mark->id(), [](const auto& keyed) {
      return keyed.second.note.value("mark", uint64_t{0});
    });
    if (client != clients.end()) Add(std::move(mark), client->second.note.at("process"));
  }
}

Result<std::unique_ptr<Mark>> Marks::Begin(const Json& request, pid_t process) try {
  const Marked extent = request.value("part", false) ? Marked::kPart : Marked::kWholeSave;
  if (request.contains("path")) {
    TRY_VALUE(folder, PathFromJson(request.at("path")));
    return engine_.BeginMark(folder, extent);
  }
  if (process == 0)
    return Refuse("the daemon cannot see into this PID namespace; name the save's folder");
  return engine_.BeginMark(std::nullopt, extent);
} catch (const Json::exception& wrong_type) {
  return Refuse(wrong_type.what());
}

void Marks::Add(std::unique_ptr<Mark> mark, pid_t process) {
  const std::lock_guard lock(mutex_);
  const uint64_t id = mark->id();
  open_.push_back({id, process, -1, std::move(mark)});
  if (process != 0) ++with_process_;
}

Status Marks::Start(Client& client) {
  TRY_VALUE(request, client.AwaitRequest());
  const pid_t process = request.contains("path") ? 0 : client.connection().Peer().pid;
  TRY_VALUE(mark, Begin(request, process));
  client.Note({{"kind", "mark"}, {"mark", mark->id()}, {"process", process}});
  Add(std::move(mark), process);
  return {};
}

Json Marks::End(uint64_t id, const Json& word) {
  Json reply = word == "finish" ? Json::object() : Failure("the save is abandoned");
  Lock lock(mutex_);
  const auto entry = std::ranges::find(open_, id, &Open::id);
  if (entry == open_.end()) return reply;  // The last daemon has ended it.
  std::unique_ptr<Mark> mark = std::move(entry->mark);
  lock.unlock();
  if (word == "fail") mark->Fail();
  if (word == "finish" && !mark->Finish()) reply["held_back"] = true;
  mark.reset();

  lock.lock();
  if (entry->process != 0) --with_process_;
  open_.erase(entry);
  ended_.notify_all();
  return reply;
}

void Marks::Serve(Client& client) {
  if (const Status started = client.note().contains("mark") ? Status() : Start(client); !started) {
    std::ignore = client.Answer(Failure(started.error().Message()));
    return;
  }
  const uint64_t id = client.note().at("mark");
  {
    const std::lock_guard lock(mutex_);
    const auto entry = std::ranges::find(open_, id, &Open::id);
    if (entry != open_.end()) entry->socket = client.connection().fd();
  }
  const auto await_word = [&] {
    return client.AwaitRequest().value_or(Json::object()).value("command", Json());
  };
  Json word = await_word();
  if (word == "mark") {
    // The client may have stopped waiting for the answer, and still finish its save.
    std::ignore = client.Answer(Json::object());
    word = await_word();
  }
  std::ignore = client.Answer(End(id, word));
}

void Marks::CatchUp() {
  Lock lock(mutex_);
  ended_.wait(lock, [&] { return std::ranges::none_of(open_, IsHungUp, &Open::socket); });
}

std::vector<uint64_t> Marks::Covering(pid_t thread) {
  Lock lock(mutex_);
  if (const Instant now = std::chrono::steady_clock::now(); now >= lineages_expire_) {
    lineages_.clear();
    lineages_expire_ = now + kLineageLife;
  }
  auto known = lineages_.find(thread);
  if (known == lineages_.end()) {
    std::vector<pid_t> lineage = WithoutLock(lock, [&] { return LineageOf(thread); });
    known = lineages_.insert_or_assign(thread, std::move(lineage)).first;
  }
  std::vector<uint64_t> ids;
  for (const Open& mark : open_) {
    if (std::ranges::count(known->second, mark.process) > 0) ids.push_back(mark.id);
  }
  return ids;
}

}  // namespace tierfs

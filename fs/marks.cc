#include "fs/marks.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "fs/replies.h"
#include "fs/threads.h"

namespace tierfs {
namespace {

// Short, since the id of a thread that has ended is given to another.
constexpr std::chrono::seconds kLineageLife(1);

// The client may have stopped waiting for the answer, and still finish its save.
Json AwaitLastWord(Connection& connection) {
  std::ignore = connection.Send(Json::object());
  const Result<Json> request = connection.Receive(kLongestRequest);
  return request ? request->value("command", Json()) : Json();
}

}  // namespace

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

void Marks::Serve(Connection& connection, const Json& request) {
  const pid_t process = request.contains("path") ? 0 : connection.Peer().pid;
  Result<std::unique_ptr<Mark>> mark = Begin(request, process);
  if (!mark) {
    std::ignore = connection.Send(Failure(mark.error().Message()));
    return;
  }
  Lock lock(mutex_);
  const auto entry = open_.insert(open_.end(), {(*mark)->id(), process, connection.fd()});
  if (process != 0) ++with_process_;
  lock.unlock();

  const Json word = AwaitLastWord(connection);
  const bool finished = word == "finish";
  if (word == "fail") (*mark)->Fail();
  Json reply = finished ? Json::object() : Failure("the save is abandoned");
  if (finished && !(*mark)->Finish()) reply["held_back"] = true;
  mark->reset();

  lock.lock();
  if (process != 0) --with_process_;
  open_.erase(entry);
  ended_.notify_all();
  lock.unlock();
  std::ignore = connection.Send(reply);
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

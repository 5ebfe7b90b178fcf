#include "fs/direct_requests.h"

#include <fmt/core.h>
#include "fs/threads.h"

#include <nlohmann/json.hpp>

namespace tierfs {
namespace {

constexpr uint32_t kUnseenOwner =
    UINT32_MAX;  // It is in a PID namespace that the daemon cannot see.

uint32_t OwnerOf(const Connection& connection) {
  const pid_t process = connection.Peer().pid;
  return process != 0 ? process : kUnseenOwner;
}

struct DirectReply {
  Json message = Json::object();
  std::vector<Fd> files;
};

template <typename T>
Result<T> Unsigned(const Json& value) {
  if (value.is_number_unsigned() && value <= std::numeric_limits<T>::max()) return value.get<T>();
  return Refuse("a number in the request is negative, too large or not whole");
}

Result<std::optional<std::string>> FolderIn(const Json& request) {
  if (!request.contains("folder")) return std::nullopt;
  return PathFromJson(request.at("folder"));
}

DirectReply WithSlot(Reservation reservation) {
  DirectReply reply{{{"slot", reservation.number}, {"capacity", reservation.capacity}}};
  reply.files.push_back(std::move(reservation.file));
  return reply;
}

class DirectClient {
 public:
  DirectClient(Engine& engine, uint32_t owner)
      : engine_(engine), owner_(owner), saver_(engine.NewDirectSaver()) {}

  Result<DirectReply> Answer(const Json& request) try {
    const std::string command = request.at("command");
    if (request.value("settles", false)) saver_->set_owner(owner_);
    if (command == "announce") return Announce(request);
    if (command == "withdraw") return Withdraw(request);
    if (command == "reserve") return Reserve(request);
    if (command == "offer") return MakeOffer(request);
    if (command == "finish") return Finish(request);
    if (command == "prepare") return Prepare(request);
    if (command == "release") return Release(request);
    if (command == "borrow") return Borrow(request);
    return Refuse("the daemon does not know this command; it may be older than this program");
  } catch (const Json::exception& wrong_type) {
    return Refuse(wrong_type.what());
  }

 private:
  Result<DirectReply> Announce(const Json& request) {
    TRY_VALUE(folder, PathFromJson(request.at("folder")));
    TRY_VALUE(name, PathFromJson(request.at("name")));
    TRY_VALUE(number, saver_->Announce(folder, name, request.at("in_place")));
    return DirectReply{{{"announcement", number}}};
  }

  Result<DirectReply> Withdraw(const Json& request) {
    TRY_VALUE(number, Unsigned<uint32_t>(request.at("announcement")));
    saver_->Withdraw(number);
    return DirectReply{};
  }

  Result<DirectReply> Reserve(const Json& request) {
    TRY_VALUE(size, Unsigned<uint64_t>(request.at("size")));
    TRY_VALUE(replaces, Unsigned<uint64_t>(request.value("replaces", Json(0U))));
    TRY_VALUE(folder, FolderIn(request));
    TRY_VALUE(announcement, Unsigned<uint32_t>(request.value("announcement", Json(0U))));
    Result<Reservation> reserved = saver_->Reserve(size, replaces, folder, announcement);
    if (FailedWith(reserved, ENOSPC)) {
      const char* cause = engine_.IsShortOfMemory() ? ", but memory is short" : "";
      return DirectReply{
          {{"refused", fmt::format("the RAM tier (ram={}{}) has no room for this save",
                                   FormatSize(engine_.GetSettings().ram), cause)}}};
    }
    TRY_VALUE(reservation, std::move(reserved));
    if (reservation.number == 0) return DirectReply{{{"release", reservation.to_release}}};
    return WithSlot(std::move(reservation));
  }

  Result<DirectReply> Prepare(const Json& request) {
    std::multiset<uint64_t> expected;
    for (const Json& listed : request.value("sizes", Json::array())) {
      TRY_VALUE(size, Unsigned<uint64_t>(listed));
      expected.insert(size);
    }
    TRY_VALUE(spare, saver_->Prepare(std::move(expected)));
    return spare.number != 0 ? WithSlot(std::move(spare)) : DirectReply{};
  }

  Result<DirectReply> MakeOffer(const Json& request) {
    TRY_VALUE(slot, Unsigned<uint32_t>(request.at("slot")));
    TRY_VALUE(crc, Unsigned<uint32_t>(request.at("crc32")));
    TRY_VALUE(mode, Unsigned<uint32_t>(request.at("mode")));
    TRY_VALUE(name, saver_->MakeOffer(slot, crc, mode));
    return DirectReply{{{"name", name}}};
  }

  Result<DirectReply> Finish(const Json& request) {
    TRY_VALUE(slot, Unsigned<uint32_t>(request.at("slot")));
    TRY(saver_->Finish(slot, request.value("goes_on", false)));
    return DirectReply{};
  }

  Result<DirectReply> Release(const Json& request) {
    for (const Json& listed : request.at("slots")) {
      TRY_VALUE(slot, Unsigned<uint32_t>(listed));
      TRY(saver_->Release(slot));
    }
    return DirectReply{{{"release", saver_->Unwanted()}}};
  }

  Result<DirectReply> Borrow(const Json& request) {
    TRY_VALUE(path, PathFromJson(request.at("path")));
    TRY_VALUE(inode, Unsigned<uint64_t>(request.at("inode")));
    Result<Loan> loan = engine_.Lend(path, inode);
    if (!loan || loan->files.size() > Connection::kMostFiles) {
      return DirectReply{{{"refused", "the file is not in the RAM tier"}}};
    }
    Json runs = Json::array();
    for (const Loan::Run& run : loan->runs)
      runs.push_back({run.offset, run.length, run.file, run.position});
    borrowed_ = std::move(loan->bytes);
    return DirectReply{{{"size", borrowed_.size()}, {"runs", runs}}, std::move(loan->files)};
  }

  Engine& engine_;
  const uint32_t owner_;
  const std::unique_ptr<DirectSaver> saver_;
  RamBytes borrowed_;
};

Status SendReply(Connection& connection, const Result<DirectReply>& reply) {
  if (!reply)
    return connection.Send({{"error", reply.error().Message()}, {"errno", reply.error().code}});
  std::vector<int> files;
  for (const Fd& file : reply->files) files.push_back(file.get());
  return connection.Send(reply->message, files);
}

}  // namespace

bool IsDirectRequest(const Json& request) {
  const std::string command = request.value("command", "");
  return command == "announce" || command == "reserve" || command == "prepare" ||
         command == "borrow";
}

bool IsOwnerGone(uint32_t owner) {
  return owner != kUnseenOwner && HasEnded(static_cast<pid_t>(owner));
}

Result<Json> AnswerSettle(Engine& engine, const Connection& connection, const Json& request) {
  TRY_VALUE(folder, FolderIn(request));
  engine.SettleOrphan(folder, OwnerOf(connection));
  return Json::object();
}

void ServeDirectRequests(Engine& engine, Connection& connection) {
  DirectClient client(engine, OwnerOf(connection));
  while (const Result<Json> request = connection.Receive(kLongestRequest)) {
    if (!SendReply(connection, client.Answer(*request))) return;
  }
}

}  // namespace tierfs

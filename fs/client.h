// A connection to the control socket that outlives the daemon, since the keeper has it too.
//
// A request stays in the socket until it has been answered. So a successor finds what was not, and
// at worst answers one twice.
#pragma once

#include "fs/keeper/keeper_link.h"

namespace tierfs {

constexpr const char* kClientItems = "client/";

class Client {
 public:
  Client(KeeperLink& link, Fd socket)
      : Client(link, link.NewKey(kClientItems), {Json::object(), std::move(socket)}) {
    keepsake_->Keep(note_, connection_.fd());
  }
  // One that the last daemon had.
  Client(KeeperLink& link, const std::string& key, Item item)
      : connection_(std::move(item.file)),
        note_(std::move(item.note)),
        keepsake_(std::in_place, link, key) {}

  Connection& connection() { return connection_; }
  // How far its conversation has got. Its `kind` is the first request's command.
  const Json& note() const { return note_; }
  void Note(const Json& more) {
    note_.update(more);
    if (keepsake_) keepsake_->Keep(note_);
  }
  // From now on it ends with this daemon.
  void LetGo() { keepsake_.reset(); }

  Result<Json> AwaitRequest() {
    Result<Json> request = connection_.Peek(kLongestRequest);
    has_request_ = request.has_value();
    return request;
  }
  // Takes that request out of the socket, and returns the descriptors that came with it.
  std::vector<Fd> Consume() {
    if (std::exchange(has_request_, false)) std::ignore = connection_.Receive(kLongestRequest);
    return connection_.TakeFiles();
  }
  Status Answer(const Json& reply) {
    Status sent = connection_.Send(reply);
    Consume();
    return sent;
  }

 private:
  Connection connection_;
  Json note_;
  std::optional<Keepsake> keepsake_;
  bool has_request_ = false;
};

}  // namespace tierfs

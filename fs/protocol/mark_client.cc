#include "fs/protocol/mark_client.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "tiering/base/text.h"

namespace tierfs {
namespace {

// A daemon that hangs must not stop a save, which may be to another mount.
constexpr timeval kTimeToAnswer{.tv_sec = 5};

std::string NearestFolder(std::string path, const Mount& mount) {
  std::error_code ignored;
  while (path != mount.point && !std::filesystem::is_directory(path, ignored))
    path = std::filesystem::path(path).parent_path();
  return path;
}

}  // namespace

MarkClient::MarkClient(const std::optional<std::string>& path) {
  const std::vector<Mount> all = ReadMounts().value_or(std::vector<Mount>());
  if (path) {
    folder_ = Resolve(path->empty() ? "." : *path);
    const std::optional<Mount> mount = MountOf(all, *folder_);
    if (!mount || !mount->IsTierfs()) return;
    folder_ = NearestFolder(*folder_, *mount);
    mounts_ = {*mount};
    return;
  }
  for (const Mount& mount : all) {
    const bool may_control = mount.IsTierfs() && (geteuid() == 0 || mount.owner == geteuid());
    if (may_control && std::ranges::count(mounts_, mount.device, &Mount::device) == 0)
      mounts_.push_back(mount);
  }
}

void MarkClient::Connect() {
  for (const Mount& mount : mounts_) {
    Result<Connection> connection = Connection::To(mount);
    if (!connection) {
      Warn(mount, "its daemon has died, or is in another network namespace");
      continue;
    }
    setsockopt(connection->fd(), SOL_SOCKET, SO_RCVTIMEO, &kTimeToAnswer, sizeof(kTimeToAnswer));
    links_.push_back({mount, std::move(*connection)});
  }
}

void MarkClient::Begin(bool is_part) {
  for (Link& link : links_) {
    Json request = {{"command", "mark"}, {"part", is_part}};
    if (folder_) request["path"] = PathToJson(PathFromTop(link.mount, *folder_));
    // A daemon that turns the caller away hangs up, and its reason can still be read.
    std::ignore = link.connection.Send(request);
  }
  for (Link& link : links_) {
    const Result<Json> reply = link.connection.Receive(kLongestRequest);
    // A slow daemon may yet begin the mark, and must then hear of its end.
    link.refused = !reply && !FailedWith(reply, EAGAIN);
    if (!reply) Warn(link.mount, "its daemon does not answer");
    for (const char* key : {"error", "refused"}) {
      if (!reply || !reply->value(key, Json()).is_string()) continue;
      link.refused = true;
      Warn(link.mount, reply->at(key));
    }
  }
}

bool MarkClient::End(bool finished) {
  for (Link& link : links_) {
    std::ignore = link.connection.Send({{"command", finished ? "finish" : "fail"}});
    shutdown(link.connection.fd(), SHUT_WR);
  }
  // A daemon answers when it has ended the mark.
  bool is_whole = true;
  for (Link& link : links_) {
    const Result<Json> reply = link.connection.Receive(kLongestRequest);
    is_whole = is_whole && !(reply && reply->contains("held_back"));
  }
  return is_whole;
}

void MarkClient::Abandon() noexcept try { End(false); } catch (const std::exception&) {
  return;  // Closing the sockets abandons it too.
}

bool MarkClient::marked_any() const {
  return std::ranges::count(links_, false, &Link::refused) > 0;
}

std::vector<int> MarkClient::Sockets() const {
  std::vector<int> sockets(links_.size());
  std::ranges::transform(links_, sockets.begin(),
                         [](const Link& link) { return link.connection.fd(); });
  return sockets;
}

void MarkClient::Warn(const Mount& mount, const std::string& reason) {
  warnings_.push_back("the save is not marked on " + Printable(mount.point) + ": " + reason);
}

}  // namespace tierfs

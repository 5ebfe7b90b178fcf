#include "cuda/saving.h"

#include <fmt/ranges.h>

#include "cuda/formats/layout.h"
#include "cuda/turn.h"

namespace tierfs::direct {

Saving::Saving(const std::optional<std::string>& path, bool is_part)
    : process_(ThisProcess()), is_part_(is_part), client_(std::make_unique<MarkClient>(path)) {
  {
    // With the lock held, so that no child is forked with a socket that it does not know of.
    const std::lock_guard lock(process_.mutex);
    client_->Connect();
    for (const int socket : client_->Sockets()) process_.mark_sockets.insert(socket);
    last_save_before_ = process_.last_save;
  }
  client_->Begin(is_part);
  warning_ = fmt::format("{}", fmt::join(client_->warnings(), "; "));
}

Saving::~Saving() {
  if (&process_ != &ThisProcess()) {
    // The fork closed its sockets, whose numbers may be other files' by now.
    std::ignore = client_.release();
    return;
  }
  if (!ended_) {
    if (!is_part_) AwaitSaves();
    client_->Abandon();
  }
  const std::lock_guard lock(process_.mutex);
  for (const int socket : client_->Sockets()) process_.mark_sockets.erase(socket);
  client_.reset();
}

Status Saving::Finish() {
  if (&process_ != &ThisProcess()) return {};
  if (std::exchange(ended_, true)) return Invalid("the mark has already ended");
  // The save goes on after a part, and the daemon knows of the files that are under way.
  if (!is_part_) AwaitSaves();
  Status saved =
      is_part_ ? Status() : FindFailure(client_->folder().value_or(""), last_save_before_);
  client_->End(saved.has_value());
  return saved;
}

}  // namespace tierfs::direct

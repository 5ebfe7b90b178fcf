// Brings a job back to an earlier savepoint as a set. That is one more save, so going back by one
// undoes it.
#pragma once

#include "tiering/history.h"
#include "tiering/past/guard.h"

namespace tierfs {

// Call it with no lock held. A path is relative to the top of the mount.
class Rewinder {
 public:
  Rewinder(Core& core, Names& names, Flusher& flusher, Guard& guard, Pinboard& pins)
      : core_(core), names_(names), flusher_(flusher), guard_(guard), pins_(pins) {}

  // The savepoints that can be gone back to, the pinned ones last.
  std::vector<PastPoint> List(const std::string& path);
  // These two flush before and after. What they replace or remove is kept.
  Result<PastPoint> GoBack(const std::string& path, size_t back,
                           const History::OnChanged& on_changed);
  Result<PastPoint> GoToLastGood(const std::string& path, const History::OnChanged& on_changed);
  // Returns those that it has let go.
  Result<std::vector<PinnedPoint>> Unpin(const std::string& path);

 private:
  using Choose = std::function<Result<PastPoint>()>;

  void CatchUp(const std::string& path, bool is_going = false);
  Result<PastPoint> Go(const Choose& choose, const History::OnChanged& on_changed);
  Status FetchBytes(Picture& picture);
  Status AddLaterMembers(PastPoint& point, const std::string& culprit);

  Core& core_;
  Names& names_;
  Flusher& flusher_;
  Guard& guard_;
  Pinboard& pins_;
};

}  // namespace tierfs

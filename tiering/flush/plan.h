// Turns a cut into what to build under .tierfs and the steps that then put it in place.
#pragma once

#include <deque>

#include "tiering/flush/cut.h"
#include "tiering/flush/intent.h"

namespace tierfs {

// One name to create in the stage. The strings belong to the plan and to entries in the cut.
struct StageItem {
  const std::string* folder = nullptr;
  const std::string* name = nullptr;
  CutNode* node = nullptr;  // What to create; null for one more link to `source`.
  // With `node`, the file on disk whose xattrs it takes over, if any.
  const std::string* source = nullptr;
  const std::string* compress_like = nullptr;  // What it would take that from, without the stage.

  std::string Path() const;
};

struct Plan {
  std::vector<StageItem> items;  // A folder comes before its contents, a file before its links.
  Intent intent;                 // The identities in it are filled in when it is committed.
  std::vector<std::pair<std::string, std::string>> moved_folders;
  std::map<NodeId, std::string> log_predecessors;  // Kept paths that must stay while it is open.
  std::deque<std::string> strings;

  // Where a path in the stage is headed, for messages.
  std::string Destination(const std::string& staged) const;
};

struct PlanRules {
  std::string stamp;
  std::function<bool(std::string_view path)> keep;
  std::function<bool(const Node&)> can_link;
  bool compresses = false;
};

// It claims the cut, and touches no disk. Call it under the same hold of the lock as TakeCut(). The
// plan points into the cut.
Plan MakePlan(Cut& cut, const PlanRules& rules);

}  // namespace tierfs

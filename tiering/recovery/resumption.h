// The part of a recovery that lets programs go on, when the mount has outlived the last daemon: the
// kernel's nodes, the open files with their drafts, and the saves that are under way.
//
// What an unanswered request has opened or looked up is taken back, since it will be run again.
// If that leaves a draft without a writer, a handle stands in until then.
#pragma once

#include "tiering/model/slips.h"
#include "tiering/recovery/journal_reader.h"

namespace tierfs {

// What a daemon has, beside the disk and the RAM tier, so that another can take its place.
struct Succession {
  Fd board;  // An empty file for the first daemon. Without one, there can be no successor.
  Custody custody;
  std::function<bool(uint32_t owner)> is_gone;
  std::set<uint64_t> unanswered;  // The requests that the last daemon had read.
  std::map<NodeId, std::shared_ptr<DiskFile>> in_custody;
};

// Recovery calls each of these once, in this order, with the tree held.
class Resumption {
 public:
  Resumption(ModelLock& lock, const Succession& succession);

  // Adds what the board knows. A node's open draft takes the place of its candidate.
  Status Amend(JournalContents& journal);
  bool IsOpen(NodeId id) const { return open_.contains(id); }
  // Loads each node that the kernel knows and the tree lacks, and opens the handles.
  Status Reopen();
  void ResumeDraft(Node& node, uint64_t serial, std::shared_ptr<Version> bytes);
  // Once the tracked nodes are filed with their jobs.
  void ResumeJobs(JournalContents& journal);
  // Once the board is thawed.
  void Repost();

 private:
  struct Known : Inherited<NodeSlip> {
    bool is_placed = false;
  };
  struct Open : Inherited<DraftSlip> {
    std::optional<Closing> journalled;
    std::map<uint64_t, Slip> extents;
  };

  Status FollowRelink(const RelinkSlip& relink, JournalContents& journal);
  void AddDrafts(JournalContents& journal);
  Status Place(Known& known);
  Result<Node*> LoadByName(const NodeSlip& slip);
  Node& MakeRemoved(const NodeSlip& slip);
  void ResumeBurst(Job& job);
  void ResumeMarks(JournalContents& journal);
  void ResumeSchedule();

  ModelLock& lock_;
  const Succession& succession_;
  std::unordered_map<NodeId, Known> known_;
  std::vector<Inherited<HandleSlip>> handles_;
  std::multimap<NodeId, size_t> open_;          // Indexes into `handles_`.
  std::map<uint64_t, Open> drafts_;             // By serial.
  std::vector<Inherited<RelinkSlip>> relinks_;  // They stay until the journal has been rewritten.
  std::optional<StandingSlip> standing_;
};

}  // namespace tierfs

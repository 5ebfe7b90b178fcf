// The RAM tier's record of all that is pending, from which the next mount recovers it if the
// daemon is killed. It also knows which nodes are tracked: the pending ones and their folders.
//
// The model's lock guards it. It writes only to tmpfs.
#pragma once

#include "tiering/base/fd.h"
#include "tiering/journal/records.h"
#include "tiering/tree/tree.h"

namespace tierfs {

class Journal {
 public:
  static constexpr const char* kFileName = "journal";
  static constexpr const char* kNextFileName = "journal.new";

  // `share` is the room that it should stay within. It writes nothing before the first Rewrite().
  Journal(int ram_folder, Tree& tree, uint64_t share)
      : ram_folder_(ram_folder), tree_(tree), share_(share) {}

  // These add to a frame, which Commit() writes as a whole.
  void Record(Node& node);
  void Record(const Node& node, records::Role role, const Version* version);
  // Only the bytes from `begin` to `end` have changed.
  void RecordEdit(const Node& node, uint64_t begin, uint64_t end);
  // The same for its draft, as a candidate.
  void RecordDraft(const Node& node, uint64_t begin = 0, uint64_t end = UINT64_MAX);
  // Only what its savepoint has of it has changed.
  void RecordSeal(const Node& node);
  void RecordReservations(std::vector<NodeId> folders);
  void Commit();

  // The records of a flush in progress. They last until Retrack().
  void RecordOutcome(const records::Outcome& outcome);
  void RecordPhase(records::Phase::Kind kind);

  // Tracks a node without writing anything. For recovery, which ends with Retrack().
  void Track(Node& node);
  // Stops tracking what is no longer pending, and writes the journal anew.
  void Retrack();

  std::vector<Node*> Tracked() const;
  size_t count() const { return tracked_.size(); }  // Some of those nodes may be gone.
  uint64_t size() const { return size_; }
  void set_share(uint64_t share) { share_ = share; }
  // Whether only a flush can keep it within its share.
  bool NearlyFull() const { return rewritten_size_ > share_ / 4; }
  bool Full() const { return rewritten_size_ > share_ / 2; }
  // Set while it cannot be written. There is then no journal, rather than a stale one.
  const std::optional<Error>& failure() const { return failure_; }

 private:
  void Encode(const Node& node);
  void Append(std::string_view payload);
  void Rewrite();
  Status WriteAll();

  const int ram_folder_;
  Tree& tree_;
  uint64_t share_;
  Fd file_;
  uint64_t size_ = 0;
  uint64_t rewritten_size_ = 0;
  std::optional<Error> failure_;
  std::vector<NodeId> tracked_;  // Some may be gone.
  records::Reservations reservations_;
  std::string frame_;
  std::string buffer_;
  std::vector<std::string> flush_frames_;
  size_t flush_frames_written_ = 0;
};

}  // namespace tierfs

// A program's word that one save is under way. No job that the mark covers is sealed while it
// lives.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// Call it with no lock held.
class Mark {
 public:
  // It covers all that changes below the folder at `path`. Without one, it covers what threads
  // change while their `acting_marks` has its id.
  static Result<std::unique_ptr<Mark>> Begin(Core& core, const std::optional<std::string>& path,
                                             Marked extent);
  // Those that the last daemon had open. Call it once, before any is begun.
  static std::vector<std::unique_ptr<Mark>> Inherit(Core& core);
  // Without Finish(), the save has failed.
  ~Mark();
  Mark(const Mark&) = delete;
  Mark& operator=(const Mark&) = delete;

  uint64_t id() const { return id_; }
  // False if the save has failed all the same, with another mark over one of its jobs.
  bool Finish();
  // The save has failed, and its program lives on. If it is a part, then what the job saved before
  // the mark is not held back with it.
  void Fail() { lives_on_ = true; }

 private:
  Mark(Core& core, uint64_t id) : core_(core), id_(id) {}

  Core& core_;
  const uint64_t id_;
  bool finished_ = false;
  bool lives_on_ = false;
};

}  // namespace tierfs

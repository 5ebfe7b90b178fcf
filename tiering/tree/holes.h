// The ranges of a draft that nobody has written, and what the way they came about says of it.
#pragma once

#include <map>

#include "tiering/store/version.h"

namespace tierfs {

class Holes {
 public:
  Holes() = default;
  // For an edit of a version. If that lacked bytes, its holes still count until they are filled.
  explicit Holes(const Version& edited);

  // Notes a change that `writer` has made to a file of `size` bytes. `continues` says that it began
  // where the same writer's last write ended.
  void Note(const Mutation& change, uint64_t size, const void* writer, bool continues);

  // Bytes that were written are gone, since another program truncated the file under their writer.
  bool Torn() const;
  // Several writers left a gap, or a single one set the size and then did not fill it. A sparse
  // copy is neither: it sets the size last, or passes over whole blocks on its one way through.
  bool Unwritten() const;
  bool ever() const { return ever_; }      // Whether there has been any.
  bool shared() const { return shared_; }  // Whether there have been several writers.
  bool inherited() const { return inherited_; }

 private:
  struct Hole {
    uint64_t end = 0;
    bool torn = false;
  };

  void Fill(uint64_t begin, uint64_t end);

  std::map<uint64_t, Hole> holes_;  // By their start.
  const void* writer_ = nullptr;    // The first.
  bool shared_ = false;
  bool inherited_ = false;
  bool ever_ = false;
  bool sized_ = false;  // A change other than a write has made the file longer.
  bool sized_first_ = false;
  bool skips_blocks_ = false;
  bool jumps_ = false;  // Otherwise than forward to a block's start.
  bool gave_up_ = false;
  uint64_t furthest_ = 0;
};

}  // namespace tierfs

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
  void Note(const Mutation& change, uint64_t size, uint64_t writer, bool continues);

  // Bytes that were written are gone, since another program truncated the file under their writer.
  bool Torn() const;
  // Several writers left a gap, or a single one set the size and then did not fill it. A sparse
  // copy is neither: it sets the size last, or passes over whole blocks on its one way through.
  bool Unwritten() const;
  bool ever() const { return how_.ever; }      // Whether there has been any.
  bool shared() const { return how_.shared; }  // Whether there have been several writers.
  bool inherited() const { return how_.inherited; }

  // A copy that is cheap to make after each write, since it has only the first few ranges.
  struct Sketch;
  Sketch ToSketch() const;
  explicit Holes(const Sketch& sketch);

 private:
  struct Hole {
    uint64_t end = 0;
    bool torn = false;
  };

  void Fill(uint64_t begin, uint64_t end);

  struct Manner {
    uint64_t writer = 0;  // The first.
    bool shared = false;
    bool inherited = false;
    bool ever = false;
    bool sized = false;  // A change other than a write has made the file longer.
    bool sized_first = false;
    bool skips_blocks = false;
    bool jumps = false;  // Otherwise than forward to a block's start.
    bool gave_up = false;
    uint64_t furthest = 0;

    static auto Fields(auto& self) {
      return std::tie(self.writer, self.shared, self.inherited, self.ever, self.sized,
                      self.sized_first, self.skips_blocks, self.jumps, self.gave_up, self.furthest);
    }
  };

  std::map<uint64_t, Hole> holes_;  // By their start.
  Manner how_;
};

struct Holes::Sketch {
  struct Range {
    uint64_t begin = 0;
    Hole hole;

    static auto Fields(auto& self) { return std::tie(self.begin, self.hole.end, self.hole.torn); }
  };

  std::vector<Range> ranges;
  Manner how;

  static auto Fields(auto& self) { return std::tie(self.ranges, self.how); }
};

}  // namespace tierfs

// The intent record: the steps that turn the disk's tree into a cut, once all new bytes are safe
// under .tierfs. With it on disk, the flush is finished even if power fails.
#pragma once

#include "tiering/disk/disk.h"

namespace tierfs {

// A file that a step expects to find.
struct Expected {
  Identity identity;   // An inode of 0 expects nothing.
  bool exact = false;  // Otherwise it lives on elsewhere, and a lasting inode is enough.
  uint64_t node = 0;   // Not stored: the node whose identity it is.

  bool Matches(const Stat& stat) const {
    return exact || stat.st_dev == kRenumbering ? identity.Matches(stat)
                                                : identity.inode == stat.st_ino;
  }
  static auto Fields(auto& self) { return std::tie(self.identity, self.exact); }
};

// Skipped if `from` is gone, or is not the `source` that is expected.
struct Move {
  std::string from;
  std::string to;
  Expected source;  // Nothing, for a source under .tierfs.
  Expected replaces;
  std::string park_as;  // Where `replaces` goes first if a rename cannot replace it.
  bool keep = false;    // Whether `replaces` becomes a kept version.
  uint64_t node = 0;    // Not stored: the node that moves.

  static auto Fields(auto& self) {
    return std::tie(self.from, self.to, self.source, self.replaces, self.park_as, self.keep);
  }
};

struct Removal {
  std::string path;
  Expected expected;
  bool rescue = false;  // It goes to .tierfs/rescued, with all that is in it.
  bool keep = false;    // Unless it is rescued, it goes to .tierfs/kept if it can.
  std::string was;      // The path that it had, if `path` is in .tierfs/parked.

  const std::string& OwnPath() const { return was.empty() ? path : was; }
  static auto Fields(auto& self) {
    return std::tie(self.path, self.expected, self.rescue, self.keep, self.was);
  }
};

struct Update {
  std::string path;
  Expected expected;  // The times are set only if it matches exactly.
  Metadata metadata;

  static auto Fields(auto& self) { return std::tie(self.path, self.expected, self.metadata); }
};

// The steps run in this order. The disk is synced after the parks, after the placements, and at
// the end.
struct Intent {
  std::string stamp;  // Names this flush's folders and conflicts.
  // Out of the way, shallowest first. Where no inode can tell a source from the file that later
  // takes its name, they expect none, and a mark in the stage says that they are done.
  std::vector<Move> parks;
  std::vector<Move> placements;   // Shallowest first.
  std::vector<Removal> removals;  // Deepest first.
  std::vector<Update> updates;

  static auto Fields(auto& self) {
    return std::tie(self.stamp, self.parks, self.placements, self.removals, self.updates);
  }
};

// Gives each removal that is marked `keep` the path that it had, and leaves it marked only if
// `keep` says so of that path. Call it once all placements and removals are in.
void ChooseKept(Intent& intent, const std::function<bool(std::string_view path)>& keep);

// Writes and syncs the record in the stage, where it has no force yet.
Status StageIntent(Disk& disk, const Intent& intent);
// Renames it into force. Sync its folder before the first step.
Status ArmIntent(Disk& disk);
// Removes the record, if there is one, for good.
Status DropIntent(Disk& disk);

struct StoredIntent {
  bool present = false;
  std::optional<Intent> intent;  // Empty if it is present but damaged.
};
Result<StoredIntent> ReadIntent(Disk& disk);

}  // namespace tierfs

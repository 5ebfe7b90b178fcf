// What the board has of a node that the kernel knows. The rest is in the journal if the node is
// tracked, and else on disk.
#pragma once

#include "tiering/tree/node.h"

namespace tierfs {

struct NodeSlip {
  enum Trait : uint8_t { kStale = 1, kDatabase = 2, kLog = 4, kEdited = 8, kLeads = 16 };

  NodeId id = 0;
  uint64_t number = 0;
  uint64_t lookups = 0;
  uint64_t referred_by = 0;  // The request that has added the last of those.
  uint16_t mode = 0;
  uint8_t traits = 0;
  std::vector<EntryName> names;  // Two at most: one is left if the daemon dies removing the other.

  static uint8_t TraitsOf(const Node& node) {
    return (node.cache_is_stale ? kStale : 0) | (node.leads ? kLeads : 0) |
           (node.folder && node.folder->is_database ? kDatabase : 0) |
           (node.open && node.open->log ? kLog : 0) |
           (node.open && node.open->edited ? kEdited : 0);
  }
  // There may be millions, so they have a short form of their own.
  static void Encode(const Node& node, uint64_t referred_by, std::string& out);
  static NodeSlip Decode(std::string_view bytes);
  static uint64_t ReferrerIn(std::string_view bytes) { return Decoder(bytes).Take<Short>().value; }
};

}  // namespace tierfs

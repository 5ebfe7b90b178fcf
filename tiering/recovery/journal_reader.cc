#include "tiering/recovery/journal_reader.h"

#include <algorithm>

#include "tiering/base/codec.h"
#include "tiering/base/text.h"
#include "tiering/journal/journal.h"

namespace tierfs {
namespace {

using records::ExtentState;
using records::Role;
using records::Tag;

void Merge(records::VersionState& state, records::VersionState change) {
  std::vector<ExtentState> extents = std::move(state.extents);
  const auto from = [&](uint64_t index) {
    return std::ranges::lower_bound(extents, index, {}, &ExtentState::index);
  };
  const auto at =
      extents.erase(from(change.first_index), from(std::max(change.first_index, change.end_index)));
  extents.insert(at, change.extents.begin(), change.extents.end());
  state = std::move(change);
  state.extents = std::move(extents);
}

void ApplyOutcome(JournalNode& node, records::Outcome& outcome) {
  if (!node.state) return;
  node.state->disk = outcome.disk;
  node.state->unseen_links = outcome.unseen_links;
  node.state->places = std::move(outcome.places);
  const auto was_written = [&](Role role) {
    return node[role].serial == outcome.serial && node[role].revision == outcome.revision;
  };
  if (outcome.serial == 0) return;
  if (was_written(Role::kFallback) || node[Role::kCurrent].serial == outcome.serial)
    node[Role::kFallback] = {};
  for (const Role role : {Role::kCurrent, Role::kSealed}) {
    if (was_written(role)) node[role] = {};
  }
}

class Reader {
 public:
  // False if the frame makes no sense.
  bool Read(std::string_view payload) {
    Decoder decoder(payload);
    while (!decoder.done()) {
      if (!ReadRecord(decoder) || !decoder.ok()) return false;
    }
    return true;
  }

  JournalContents Finish() {
    if (contents_.committed) {
      for (auto& [id, outcome] : outcomes_) ApplyOutcome(contents_.nodes[id], outcome);
    }
    for (auto& [id, node] : contents_.nodes) {
      const records::Savepoint& sealed = node.savepoint;
      if (!sealed.earlier || !sealed.earlier->has_own_bytes) node[Role::kSealed] = {};
      if (node.state && contents_.has_savepoints)
        node.state->seals = sealed.seals.value_or(node.state->names);
    }
    return std::move(contents_);
  }

 private:
  bool ReadRecord(Decoder& decoder) {
    switch (decoder.Take<Tag>()) {
      case Tag::kNode: {
        auto state = decoder.Take<records::NodeState>();
        JournalNode& node = contents_.nodes[state.id];
        node.state = std::move(state);
        node.savepoint = {};
        node.draft = 0;
        return true;
      }
      case Tag::kDrafting: {
        const auto drafting = decoder.Take<records::Drafting>();
        contents_.nodes[drafting.id].draft = drafting.serial;
        return true;
      }
      case Tag::kVersion: {
        auto state = decoder.Take<records::VersionState>();
        if (state.role > Role::kSealed) return false;
        records::VersionState& known = contents_.nodes[state.id][state.role];
        Merge(known, std::move(state));
        return true;
      }
      case Tag::kChecksum: {
        const auto checksum = decoder.Take<records::Checksum>();
        if (checksum.role > Role::kSealed) return false;
        records::VersionState& known = contents_.nodes[checksum.id][checksum.role];
        known.crc = checksum.crc;
        known.corrupt = checksum.corrupt;
        return true;
      }
      case Tag::kLostSpill: {
        const auto lost = decoder.Take<records::LostSpill>();
        if (lost.role > Role::kSealed) return false;
        contents_.nodes[lost.id][lost.role].spill_is_lost = true;
        return true;
      }
      case Tag::kUnfinished: {
        const auto unfinished = decoder.Take<records::Unfinished>();
        contents_.nodes[unfinished.id][Role::kCandidate].closing = unfinished.closing;
        return true;
      }
      case Tag::kSavepoint: {
        auto savepoint = decoder.Take<records::Savepoint>();
        records::Savepoint& known = contents_.nodes[savepoint.id].savepoint;
        known = std::move(savepoint);
        return true;
      }
      case Tag::kWanted:
        return contents_.nodes[decoder.Take<records::Wanted>().id].is_wanted = true;
      case Tag::kHasSavepoints:
        return contents_.has_savepoints = true;
      case Tag::kDirectSave:
        contents_.reservations.folders.assign(decoder.Take<bool>() ? 1 : 0, 0);
        return true;
      case Tag::kReservations:
        contents_.reservations = decoder.Take<records::Reservations>();
        return true;
      case Tag::kOutcome: {
        auto outcome = decoder.Take<records::Outcome>();
        records::Outcome& known = outcomes_[outcome.id];
        known = std::move(outcome);
        return true;
      }
      case Tag::kPhase:
        contents_.committed = decoder.Take<records::Phase>().kind == records::Phase::kCommitted;
        return true;
    }
    return false;
  }

  JournalContents contents_{.present = true};
  std::map<NodeId, records::Outcome> outcomes_;
};

}  // namespace

const records::NodeState* JournalContents::StateOf(NodeId id) const {
  const auto found = nodes.find(id);
  return found == nodes.end() || !found->second.state ? nullptr : &*found->second.state;
}

std::optional<std::string> JournalContents::PathOf(
    const records::Name& last, std::vector<records::Name> records::NodeState::*side) const {
  std::string path = last.name;
  NodeId above = last.folder;
  for (size_t depth = 0; above != kRootId; ++depth) {
    const records::NodeState* folder = StateOf(above);
    if (folder == nullptr || !S_ISDIR(folder->attr.mode) || (folder->*side).size() != 1 ||
        depth > nodes.size()) {
      return std::nullopt;
    }
    path = JoinPath((folder->*side).front().name, path);
    above = (folder->*side).front().folder;
  }
  return path;
}

std::optional<std::string> JournalContents::PathOf(NodeId id) const {
  const records::NodeState* node = StateOf(id);
  if (node == nullptr || node->names.empty()) return std::nullopt;
  return PathOf(node->names.front(), &records::NodeState::names);
}

bool JournalContents::IsWellFormed() const {
  for (const auto& [id, node] : nodes) {
    if (!node.state) continue;
    for (const auto side :
         {&records::NodeState::names, &records::NodeState::seals, &records::NodeState::places}) {
      for (const records::Name& name : (*node.state).*side) {
        if (!PathOf(name, side)) return false;
      }
    }
  }
  return true;
}

Result<JournalContents> ReadJournal(int ram_folder) {
  const Result<std::string> bytes = ReadWholeFile(ram_folder, Journal::kFileName);
  if (IsMissing(bytes)) return JournalContents{};
  if (!bytes) return Fail(bytes.error());
  TRY_VALUE(frames, ParseFrames(*bytes, records::kJournalFormat));
  // A last frame that is cut short is only a daemon that was killed while writing it.
  bool damaged = frames.damaged;
  Reader reader;
  for (const std::string_view payload : frames.payloads) damaged = !reader.Read(payload) || damaged;
  JournalContents contents = reader.Finish();
  contents.damaged = damaged;
  return contents;
}

}  // namespace tierfs

#include "tiering/model/series.h"

#include "tiering/formats/contents.h"
#include "tiering/model/change.h"
#include "tiering/policy/series.h"
#include "tiering/store/sources.h"
#include "tiering/tree/logs.h"
#include "tiering/tree/treatment.h"

namespace tierfs {
namespace {

constexpr size_t kMostRivals = 8;  // Newer members that each is compared with.

// A member as the savepoint has it.
struct SealedMember : Member {
  const Entry* entry = nullptr;
  std::vector<Node*> nodes;  // Each folder comes before what is in it.
  bool may_stay_in_ram = true;

  Node& top() const { return *nodes.front(); }
};

SealedMember Survey(const Entry& entry) {
  SealedMember member{{RankOf(*entry.name), entry.sealed->SealedAttributes().mtime}, &entry};
  member.nodes = {entry.sealed};
  member.may_stay_in_ram = entry.on_disk == nullptr;
  bool is_listed = true;
  for (size_t next = 0; next < member.nodes.size(); ++next) {
    const Node& node = *member.nodes[next];
    if (node.OnDisk() || node.wanted || node.seals.front().next_seal != nullptr)
      member.may_stay_in_ram = false;
    if (node.IsFolder()) {
      is_listed = is_listed && node.folder->complete;
      for (const auto& [name, below] : node.folder->entries) {
        if (below.sealed != nullptr) member.nodes.push_back(below.sealed);
      }
      continue;
    }
    const std::shared_ptr<Version> version = node.SealedVersion();
    ++member.files;
    member.bytes += version ? version->size : node.attr.size;
    // A record in a spill cannot be read here, and may name an older member as the best.
    const bool is_unread =
        version && version->spill && MayBeBestRecord(*node.seals.front().name, version->size);
    if (node.IsDropped() || is_unread ||
        (version && (version->corrupt || version->finding.verdict == Verdict::kFragment)))
      member.is_sound = false;
  }
  // It has been flushed, together with any older member that had more.
  if (!is_listed) std::tie(member.files, member.bytes) = std::pair(SIZE_MAX, UINT64_MAX);
  return member;
}

// The pattern of the series that the entry is a member of, or an empty text.
using PatternOf = std::function<std::string(const Entry&)>;

struct Superseded {
  std::string pattern;
  SealedMember member;
  Node* by;
};

std::vector<Superseded> FindSuperseded(Model& model, const PatternOf& pattern_of) {
  std::set<const Node*> folders;
  for (const Node* node : model.journal().Tracked()) {
    if (node->seals.empty() || node->OnDisk()) continue;
    const Entry& entry = node->seals.front();
    if (!folders.contains(entry.folder) && !pattern_of(entry).empty()) folders.insert(entry.folder);
  }
  std::map<std::tuple<NodeId, std::string, std::string>, std::vector<SealedMember>> series;
  for (const Node* folder : folders) {
    for (const auto& [name, entry] : folder->folder->entries) {
      std::string pattern = entry.sealed != nullptr ? pattern_of(entry) : "";
      if (!pattern.empty()) series[{folder->id, pattern, SeriesOf(name)}].push_back(Survey(entry));
    }
  }
  std::vector<Superseded> found;
  for (auto& [key, members] : series) {
    std::ranges::sort(members, std::greater(), &Member::rank);
    std::vector<const SealedMember*> kept;
    for (SealedMember& member : members) {
      const auto rivals = std::span(kept).last(std::min(kept.size(), kMostRivals));
      const auto newer = std::ranges::find_if(
          rivals, [&](const SealedMember* rival) { return Supersedes(*rival, member); });
      if (newer == rivals.end()) {
        kept.push_back(&member);
      } else if (member.may_stay_in_ram) {
        found.push_back({std::get<1>(key), std::move(member), &(*newer)->top()});
      }
    }
  }
  return found;
}

// What the symlinks that are not on disk yet, and the records beside or in the newest members, say.
// Whatever those on disk name was flushed with them.
std::string ReadReferences(Model& model, const std::vector<Superseded>& superseded) {
  std::set<const Node*> places;
  std::set<const Node*> needless;
  for (const auto& [pattern, member, by] : superseded) {
    places.insert({member.entry->folder, Parent(*member.entry->folder), by});
    needless.insert(member.nodes.begin(), member.nodes.end());
  }
  std::string text;
  for (const Node* node : model.journal().Tracked()) {
    const Entry* entry = AnyEntry(*node);
    if (entry == nullptr || needless.contains(node)) continue;
    if (S_ISLNK(node->attr.mode) && (node->HasName() || !node->seals.empty()))
      text.append(node->extras->target).push_back('\n');
    if (!places.contains(entry->folder) || IsSureLogName(*entry->name)) continue;
    const std::set<const Version*> versions = {node->SealedVersion().get(), node->DirtyVersion()};
    for (const Version* version : versions) {
      if (version != nullptr && !version->spill && MayBeBestRecord(*entry->name, version->size))
        text.append(ReadBestRecord(RamSource(*version), *entry->name)).push_back('\n');
    }
  }
  return text;
}

// checkpoint-50 is not named by checkpoint-500.
bool Mentions(std::string_view text, std::string_view name) {
  for (size_t at = 0; (at = text.find(name, at)) != std::string_view::npos; ++at) {
    const size_t end = at + name.size();
    if (end == text.size() || std::isdigit(static_cast<uint8_t>(text[end])) == 0) return true;
  }
  return false;
}

std::vector<Superseded> FindNeedless(Model& model, const PatternOf& pattern_of) {
  std::vector<Superseded> found = FindSuperseded(model, pattern_of);
  if (found.empty()) return found;
  const std::string references = ReadReferences(model, found);
  std::erase_if(
      found, [&](const Superseded& one) { return Mentions(references, *one.member.entry->name); });
  return found;
}

std::vector<Superseded> Review(Model& model) {
  SeriesState& state = model.series();
  const Settings& settings = model.settings();
  state.is_stale = false;
  if (!HasSeries(settings) && state.newest.empty()) return {};
  for (const NodeId id : std::exchange(state.newest, {})) {
    Node* node = model.tree().Find(id);
    if (node == nullptr) continue;
    node->supersedes = false;
    model.tree().Release(*node);
  }
  for (Node* node : model.journal().Tracked()) node->passed_over = false;
  std::vector<Superseded> found = FindNeedless(model, [&](const Entry& entry) {
    const Pattern* pattern = SeriesAt(settings, PathSealed(entry), entry.sealed->IsFolder());
    return pattern != nullptr ? pattern->text() : "";
  });
  for (const auto& [pattern, member, by] : found) {
    for (Node* node : member.nodes) node->passed_over = true;
    by->supersedes = true;
    state.newest.insert(by->id);
  }
  return found;
}

bool IsAtRest(const Node* node) {
  return !node->Unsealed() && !node->open && !node->seals.empty() && !node->seals.front().in_cut;
}

// It leaves the savepoint too, so that it is no change to flush.
void Discard(Model& model, const SealedMember& member) {
  Node& above = *member.entry->folder;
  const std::string name = *member.entry->name;
  model.past().NoteDiscarded(PathSealed(*member.entry));
  Change change(model);
  if (member.top().IsFolder()) above.CountSubfolder(-1);
  if (member.top().IsFolder()) model.jobs().Forget(PathNow(member.top()));
  for (auto next = member.nodes.rbegin(); next != member.nodes.rend(); ++next) {
    Node& node = **next;
    Entry& entry = node.seals.front();
    model.tree().SetInAllLayers(entry, nullptr);
    model.tree().Prune(entry);
    node.attr.nlink = 0;
    change.Supersede(node);
    change.Touch(node);
  }
  change.Touch(above);
  model.series().discarded_bytes += member.bytes;
  model.series().vanished.push_back({above.id, name});
}

bool IsLikeACheckpoint(const Node& node, std::string_view name) {
  const Format format = FormatOfName(name);
  return node.IsFolder() ? node.folder->is_step
                         : MayHaveTensors(format) || format == Format::kKeras ||
                               format == Format::kHdf5 || format == Format::kZip;
}

}  // namespace

void ReviewSeries(Model& model) { Review(model); }

bool DiscardPassedOver(Model& model, size_t count) {
  const Tree::Hold hold(model.tree());
  std::vector<Superseded> found = Review(model);
  std::ranges::stable_sort(found, {}, [](const Superseded& one) {
    return std::tie(one.member.saved_at, one.member.rank);
  });
  size_t discarded = 0;
  for (const Superseded& one : found) {
    // One series may lie in a member of another, which has lost some of its nodes by now.
    if (discarded == count || !std::ranges::all_of(one.member.nodes, IsAtRest)) continue;
    const auto has_new_name = [](const Node* node) {
      return node->IsFolder() && std::ranges::any_of(node->folder->entries, [](const auto& named) {
               return named.second.IsAhead(Layer::kNow);
             });
    };
    if (std::ranges::any_of(one.member.nodes, has_new_name)) continue;
    Discard(model, one.member);
    ++discarded;
  }
  return discarded > 0;
}

std::map<std::string, uint64_t> UndeclaredSeries(Model& model) {
  const auto guess = [&](const Entry& entry) {
    const Node& node = *entry.sealed;
    if (!IsLikeACheckpoint(node, *entry.name) || entry.folder->folder->is_step ||
        node.passed_over || IsScratch(model.settings(), node) ||
        SeriesAt(model.settings(), PathSealed(entry), node.IsFolder()) != nullptr)
      return std::string();
    return GuessSeries(*entry.name, false);
  };
  std::map<std::string, uint64_t> bytes;
  for (const auto& [pattern, member, by] : FindNeedless(model, guess)) {
    // The files of one save may be those of its ranks.
    const bool is_in_doubt = member.top().SaveIn(Layer::kSealed) == by->SaveIn(Layer::kSealed);
    if (!GuessSeries(*member.entry->name, is_in_doubt).empty()) bytes[pattern] += member.bytes;
  }
  return bytes;
}

bool GiveUpSpare(Model& model) {
  return model.past().Shed() || model.DropExpendable() || DiscardPassedOver(model);
}

}  // namespace tierfs

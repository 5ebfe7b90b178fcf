#include "tiering/model/superseded.h"

#include "tiering/formats/contents.h"
#include "tiering/store/sources.h"
#include "tiering/tree/logs.h"

namespace tierfs {
namespace {

constexpr size_t kMostRivals = 8;  // Newer steps that each is compared with.

bool IsSound(const Node& file) {
  const std::shared_ptr<Version> version = file.SealedVersion();
  if (!version) return !file.IsDropped();
  // A record in a spill cannot be read here, and may name an older member as the best.
  if (version->spill && (version->spill->safety() >= Spill::kUnreached ||
                         MayBeBestRecord(*file.seals.front().name, version->size)))
    return false;
  return !version->corrupt && version->finding.verdict != Verdict::kFragment;
}

// It was saved when its largest file was: an evaluator may add to an old one.
SealedMember Survey(const Entry& entry) {
  SealedMember member{{RankOf(*entry.name)}, &entry, {entry.sealed}, entry.on_disk == nullptr};
  uint64_t largest = 0;
  for (size_t next = 0; next < member.nodes.size(); ++next) {
    const Node& node = *member.nodes[next];
    if (node.OnDisk() || node.wanted || node.seals.front().next_seal != nullptr)
      member.may_stay_in_ram = false;
    if (node.IsFolder()) {
      for (const auto& [name, below] : node.folder->entries) {
        if (below.sealed != nullptr) member.nodes.push_back(below.sealed);
      }
      continue;
    }
    const Attributes& attr = node.SealedAttributes();
    ++member.files;
    member.bytes += attr.size;
    if (attr.size >= largest) std::tie(largest, member.saved_at) = std::tie(attr.size, attr.mtime);
    member.is_sound = member.is_sound && IsSound(node);
  }
  return member;
}

// The members of one folder that have one rank: those of one save.
struct SavedStep {
  std::shared_ptr<std::vector<SealedMember>> members =
      std::make_shared<std::vector<SealedMember>>();
  size_t sound = 0;
};

bool IsSupersededBy(const SealedMember& member, const SavedStep& own, const SealedMember& rival,
                    const SavedStep& rivals) {
  if (rivals.sound < own.members->size()) return false;
  // What is on disk need not be loaded, and may be of an earlier run. It was compared in RAM.
  return rival.top().OnDisk() ? member.top().passed_over : Supersedes(rival, member);
}

void FindIn(const Node& folder, const PatternOf& pattern_of, std::vector<Superseded>& found) {
  std::map<std::vector<uint64_t>, SavedStep, std::greater<>> steps;
  for (const auto& [name, entry] : folder.folder->entries) {
    if (entry.sealed == nullptr || pattern_of(entry).empty()) continue;
    SavedStep& step = steps[RankOf(name)];
    step.sound += step.members->emplace_back(Survey(entry)).is_sound ? 1 : 0;
  }
  using InStep = std::pair<const SealedMember*, const SavedStep*>;
  std::map<std::pair<std::string, std::string>, std::vector<InStep>> series;
  for (const auto& [rank, step] : steps) {
    for (const SealedMember& member : *step.members)
      series[{pattern_of(*member.entry), SeriesOf(*member.entry->name)}].emplace_back(&member,
                                                                                      &step);
  }
  for (const auto& [key, members] : series) {
    std::vector<InStep> kept;
    for (const InStep& next : members) {
      const auto rivals = std::span(kept).last(std::min(kept.size(), kMostRivals));
      // The nearest, so that an earlier run's higher numbers come last.
      const auto newer = std::find_if(rivals.rbegin(), rivals.rend(), [&](const InStep& rival) {
        return rival.second != next.second &&
               IsSupersededBy(*next.first, *next.second, *rival.first, *rival.second);
      });
      if (newer != rivals.rend()) {
        if (next.first->may_stay_in_ram)
          found.push_back({key.first, *next.first, newer->second->members});
      } else if (kept.empty() || kept.back().second != next.second) {
        kept.push_back(next);
      }
    }
  }
}

// What those on disk name has been wanted since they went there.
std::string ReadReferences(Model& model, const std::vector<Superseded>& superseded) {
  std::set<const Node*> places;
  std::set<const Node*> needless;
  for (const auto& [pattern, member, by] : superseded) {
    places.insert({member.entry->folder, Parent(*member.entry->folder)});
    for (const SealedMember& newer : *by) places.insert(&newer.top());
    needless.insert(member.nodes.begin(), member.nodes.end());
  }
  std::string text;
  for (const Node* node : model.journal().Tracked()) {
    const Entry* entry = AnyEntry(*node);
    if (entry != nullptr && !needless.contains(node) &&
        (S_ISLNK(node->attr.mode) || places.contains(entry->folder)))
      text += ReferencesIn(*node);
  }
  return text;
}

}  // namespace

std::string ReferencesIn(const Node& node) {
  if (node.names.empty() && node.seals.empty()) return "";
  if (S_ISLNK(node.attr.mode)) return node.extras->target + '\n';
  const std::string& name = *AnyEntry(node)->name;
  std::string text;
  for (const Version* version : std::set{node.SealedVersion().get(), node.DirtyVersion()}) {
    if (version != nullptr && !version->spill && MayBeBestRecord(name, version->size) &&
        !IsSureLogName(name))
      text.append(ReadBestRecord(RamSource(*version), name)).push_back('\n');
  }
  return text;
}

// checkpoint-50 is not named by checkpoint-500.
bool Mentions(std::string_view references, std::string_view name) {
  for (size_t at = 0; (at = references.find(name, at)) != std::string_view::npos; ++at) {
    const size_t end = at + name.size();
    if (end == references.size() || std::isdigit(static_cast<uint8_t>(references[end])) == 0)
      return true;
  }
  return false;
}

std::vector<Superseded> FindSuperseded(Model& model, const PatternOf& pattern_of) {
  std::set<const Node*> folders;
  for (const Node* node : model.journal().Tracked()) {
    if (node->seals.empty() || node->OnDisk()) continue;
    const Entry& entry = node->seals.front();
    if (!folders.contains(entry.folder) && !pattern_of(entry).empty()) folders.insert(entry.folder);
  }
  std::vector<Superseded> found;
  for (const Node* folder : folders) FindIn(*folder, pattern_of, found);
  const std::string references = found.empty() ? "" : ReadReferences(model, found);
  std::erase_if(
      found, [&](const Superseded& one) { return Mentions(references, *one.member.entry->name); });
  return found;
}

}  // namespace tierfs

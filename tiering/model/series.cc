#include "tiering/model/series.h"

#include "tiering/model/change.h"
#include "tiering/model/superseded.h"
#include "tiering/tree/treatment.h"

namespace tierfs {
namespace {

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

  std::vector<Superseded> found = FindSuperseded(model, [&](const Entry& entry) {
    const Pattern* pattern = SeriesAt(settings, PathSealed(entry), entry.sealed->IsFolder());
    return pattern != nullptr ? pattern->text() : "";
  });
  for (Node* node : model.journal().Tracked()) node->passed_over = false;
  for (const auto& [pattern, member, by] : found) {
    for (Node* node : member.nodes) node->passed_over = true;
    for (const SealedMember& newer : *by) {
      newer.top().supersedes = true;
      state.newest.insert(newer.top().id);
    }
  }
  return found;
}

bool IsAtRest(const Node* node) {
  return !node->Unsealed() && !node->open && !node->seals.empty() && !node->seals.front().in_cut;
}

// Otherwise it may yet be removed, or fail its checksum.
bool IsSure(const SealedMember& member) {
  return std::ranges::none_of(member.nodes, [](const Node* node) {
    const std::shared_ptr<Version> version = node->SealedVersion();
    return node->Unsealed() || (version && version->AwaitsCrcCheck() && !version->crc_matched);
  });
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
  return node.IsFolder() ? node.folder->is_step : TraitsOf(FormatOfName(name)).is_checkpoint;
}

}  // namespace

void ReviewSeries(Model& model) { Review(model); }

void Want(Model& model, Node& node) {
  if (node.OnDisk() || node.wanted) return;
  node.wanted = true;
  if (!node.tracked) return;
  model.journal().Record(node);
  model.journal().Commit();
}

void WantWhatIsNamed(Model& model, const std::vector<Node*>& going) {
  if (!HasSeries(model.settings())) return;
  std::string references;
  for (const Node* node : going) references += ReferencesIn(*node);
  if (references.find_first_of("0123456789") == std::string::npos) return;
  for (Node* node : model.journal().Tracked()) {
    if (!node->OnDisk() && !node->names.empty() &&
        SeriesAt(model.settings(), PathNow(*node), node->IsFolder()) != nullptr &&
        Mentions(references, *node->names.front().name))
      Want(model, *node);
  }
}

bool DiscardPassedOver(Model& model, size_t count) {
  const Tree::Hold hold(model.tree());
  std::vector<Superseded> found = Review(model);
  // The step before one that is not sure stays.
  std::map<const void*, std::vector<uint64_t>> reserves;
  for (const auto& [pattern, member, by] : found) {
    if (!std::ranges::all_of(*by, IsSure))
      reserves[by.get()] = std::max(reserves[by.get()], member.rank);
  }
  std::erase_if(found,
                [&](const Superseded& one) { return reserves[one.by.get()] == one.member.rank; });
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
  for (const auto& [pattern, member, by] : FindSuperseded(model, guess)) {
    // The files of one save may be those of its ranks.
    const uint32_t save = member.top().SaveIn(Layer::kSealed);
    const bool is_in_doubt = std::ranges::any_of(
        *by, [&](const SealedMember& newer) { return newer.top().SaveIn(Layer::kSealed) == save; });
    if (!GuessSeries(*member.entry->name, is_in_doubt).empty()) bytes[pattern] += member.bytes;
  }
  return bytes;
}

bool GiveUpSpare(Model& model) {
  return model.past().Shed() || model.DropExpendable() || DiscardPassedOver(model);
}

}  // namespace tierfs

#include "tiering/model/recorder.h"

#include "tiering/policy/series.h"
#include "tiering/tree/logs.h"
#include "tiering/tree/treatment.h"

namespace tierfs {
namespace {

constexpr size_t kMostCompanions = 64;
// Of a save with more files than this and no tensors, the small ones are left to the disk.
constexpr size_t kMostSmallFiles = 256;

bool IsShown(const Node& node) {
  return node.IsFile() || node.IsFolder() || S_ISLNK(node.attr.mode);
}

// Any other new folder is a job of its own, which undoing a save beside it must not remove.
bool IsNamedLikeASave(const Settings& settings, const std::string& path) {
  return StepOf(NameOf(path)) || SeriesOf(NameOf(path)) == "#" ||
         SeriesAt(settings, path, true) != nullptr;
}

// A restore may change only files inside a checkpoint's folder, and is still a save of the job
// above.
std::string JobRestoredAt(Model& model, std::string_view folder) {
  const auto& jobs = model.past().jobs();
  for (std::string at(folder); !at.empty() && !jobs.contains(at); at = FolderOf(at)) {
    if (IsNamedLikeASave(model.settings(), at) && jobs.contains(FolderOf(at)))
      return std::string(FolderOf(at));
  }
  return std::string(folder);
}

}  // namespace

Recorder::Recorder(Model& model, const std::vector<Entry*>& entries,
                   const std::vector<Node*>& nodes)
    : model_(model) {
  if (model.settings().history == 0) return;
  if (nodes.size() > Past::kMostPaths) {
    std::set<const Node*> folders;
    for (const Node* node : nodes) {
      if (const Entry* entry = AnyEntry(*node)) folders.insert(entry->folder);
    }
    for (const Node* folder : folders) model.past().Forget(AnyPath(*folder));
    return;
  }
  for (const Entry* entry : entries) {
    if (!entry->selected) continue;
    if (entry->sealed == nullptr) {
      arrivals_.emplace_back(entry, entry->now->IsFolder() && entry->now->seals.empty());
    } else if (const std::string path = PathSealed(*entry); !IsLeftAlone(*entry->sealed, path)) {
      Capture(*entry->sealed, path);
    }
  }
  for (const Node* node : nodes) {
    if (node->IsFolder() || !node->HasName()) continue;
    Prior& prior = priors_.emplace_back(Prior{node});
    for (const Entry& entry : node->seals) prior.paths.push_back(PathSealed(entry));
    if (prior.paths.empty()) continue;
    prior.version = node->SealedVersion();
    prior.state = StateOf(*node, prior.paths.front());
  }
}

// A log, a database and scratch go on, wherever the job goes back to.
bool Recorder::IsLeftAlone(const Node& node, std::string_view path) const {
  const Settings& settings = model_.settings();
  const Version* version = node.DirtyVersion();
  const Tier tier = settings.For(path, node.IsFolder()).tier;
  if (!IsShown(node) || tier == Tier::kRam || IsRuled(settings, node, Tier::kDisk)) return true;
  return node.IsFile() && (IsSureLogName(NameOf(path)) || (node.open && node.open->log) ||
                           (version != nullptr && version->edited && version->IsLog()));
}

// The Past may still have in RAM what a flush has taken, or a copy that is in no direct slot.
FileState Recorder::StateOf(const Node& node, std::string_view path) const {
  FileState state = FileState::Sealed(node);
  const FileState* known = model_.past().Written(path);
  if (known == nullptr || !state.IsFile() || known->size != state.size) return state;
  const Version* own = state.version.get();
  const bool is_it = own == nullptr ? state.disk.inode != 0 && known->mtime == state.mtime
                                    : known->version && known->version->serial == own->serial &&
                                          known->version->revision == own->revision;
  if (is_it)
    std::tie(state.version, state.has_tensors, state.has_nans) =
        std::tie(known->version, known->has_tensors, known->has_nans);
  return state;
}

void Recorder::Capture(const Node& node, const std::string& path) {
  if (!IsShown(node) || before_.contains(path)) return;
  before_[path] = StateOf(node, path);
  if (!node.IsFolder()) return;
  // All that was in a removed folder has been loaded. That is not so for one that is moved.
  if ((node.HasName() && !node.folder->complete) ||
      before_.size() + node.folder->entries.size() > 2 * Past::kMostPaths)
    return unlisted_.push_back(path);
  for (const auto& [name, entry] : node.folder->entries) {
    if (entry.sealed != nullptr) Capture(*entry.sealed, JoinPath(path, name));
  }
}

void Recorder::NoteArrivals() {
  std::set<std::string> paths;
  for (const auto& [entry, is_new_folder] : arrivals_) {
    std::string path = PathSealed(*entry);
    if (!IsLeftAlone(*entry->sealed, path) &&
        (!is_new_folder || IsNamedLikeASave(model_.settings(), path)))
      paths.insert(std::move(path));
  }
  for (const std::string& path : paths) {
    if (TopOver(before_, path) == nullptr) before_[path] = {};
  }
}

PastSave& Recorder::SaveAt(const std::string& path) {
  if (const std::string* top = restored_ != nullptr ? TopOver(*restored_, path) : nullptr)
    return saves_[JobRestoredAt(model_, FolderOf(*top))];
  const std::string* listed = TopOver(before_, path);
  const std::string& top = listed != nullptr ? *listed : path;
  const bool is_added = listed != nullptr && before_.at(top).mode == 0;
  const std::string* maker = is_added ? model_.past().JobThatJustMade(top) : nullptr;
  return saves_[maker != nullptr ? *maker : std::string(FolderOf(top))];
}

void Recorder::NoteWritten(const Prior& prior) {
  const Node& node = *prior.node;
  const std::shared_ptr<Version> version = node.SealedVersion();
  const bool is_written = prior.paths.empty() || version != prior.version;
  for (const Entry& entry : node.seals) {
    const std::string path = PathSealed(entry);
    if (TopOver(before_, path) == nullptr) continue;
    FileState state = is_written ? FileState::Sealed(node) : prior.state;
    PastSave& save = SaveAt(path);
    if (is_written && state.IsFile() && state.size > save.largest_size)
      std::tie(save.largest, save.largest_size) = std::tie(path, state.size);
    if (is_written && state.version && state.version->DirectSlotNumber() == 0)
      pool_bytes_ += state.version->ram.stored();
    if (keeps_small_files_ || state.size >= kMiB) save.after[path] = std::move(state);
  }
}

void Recorder::Finish(const Sealing& how, Instant began) {
  restored_ = how.restored;
  for (const Prior& prior : priors_) {
    if (prior.node->SealedVersion() == prior.version) continue;
    for (const std::string& path : prior.paths) {
      if (!IsLeftAlone(*prior.node, path)) before_.try_emplace(path, prior.state);
    }
  }
  NoteArrivals();
  keeps_small_files_ =
      priors_.size() <= kMostSmallFiles || std::ranges::any_of(priors_, [](const Prior& prior) {
        const std::shared_ptr<Version> version = prior.node->SealedVersion();
        return version && TraitsOf(version->finding.format).has_tensors;
      });
  for (const Prior& prior : priors_) NoteWritten(prior);
  for (const auto& named : before_) SaveAt(named.first).before.insert(named);
  for (const std::string& path : unlisted_) SaveAt(path).can_be_undone = false;

  Past& past = model_.past();
  for (const auto& [path, state] : before_) {
    if (S_ISDIR(state.mode)) past.ForgetWithin(path);
  }
  const uint64_t seal = saves_.empty() ? 0 : past.NextId();
  Rhythm rhythm;
  for (const auto& [job, save] : saves_)
    rhythm.largest = std::max(rhythm.largest, save.largest_size);
  std::vector<PastSave::Companion> all;
  for (const auto& [job, save] : saves_) {
    if (all.size() < kMostCompanions)
      all.push_back({seal, job, save.largest_size > 0 && rhythm.IsLarge(save.largest_size)});
  }
  const FileTime now = model_.clock().Wall();
  bool keeps_any = false;
  for (auto& [job, save] : saves_) {
    std::tie(save.id, save.seal, save.job) = std::tuple(past.NextId(), seal, job);
    save.at = now;
    save.companions = all;
    std::erase_if(save.companions, [&own = job](const auto& other) { return other.job == own; });
    save.counts = restored_ != nullptr;
    save.is_cut = how.keeps_its_folder || how.keeps_removals;
    keeps_any = keeps_any || save.ReplacesAny();
    past.Add(std::move(save), model_.clock().Now() - began);
  }
  const uint64_t spare = model_.core().pool->spare_bytes();
  if (keeps_any && pool_bytes_ > spare)
    past.owed_bytes() = std::max(past.owed_bytes(), pool_bytes_ - spare);
}

}  // namespace tierfs

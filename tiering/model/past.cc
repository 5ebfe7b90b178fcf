#include "tiering/model/past.h"

#include <set>

#include "tiering/policy/rhythm.h"

namespace tierfs {
namespace {

constexpr size_t kMostUnchecked = 16;
constexpr size_t kMostPastJobs = 256;
constexpr size_t kMostPathsInAll = 8 * Past::kMostPaths;
constexpr uint64_t kLeastDebtFelt = 32 * kMiB;  // The kernel makes as many pages in about 15 ms.

void ForEachState(auto& save, const auto& visit) {
  for (auto* picture : {&save.before, &save.after}) {
    for (auto& [path, state] : *picture) visit(state);
  }
}

void GiveUpUndoing(PastSave& save) {
  save.can_be_undone = false;
  save.before.clear();
}

PastSave Merged(const PastSave& older, PastSave newer) {
  for (const auto& named : older.after) {
    if (TopOver(newer.before, named.first) == nullptr) newer.after.insert(named);
  }
  Overlay(newer.before, older.before);
  if (older.largest_size > newer.largest_size)
    std::tie(newer.largest, newer.largest_size) = std::tie(older.largest, older.largest_size);
  newer.counts = newer.counts || older.counts;
  std::tie(newer.seal, newer.is_first) = std::tie(older.seal, older.is_first);
  for (const PastSave::Companion& later : std::exchange(newer.companions, older.companions)) {
    const auto known = std::ranges::find(newer.companions, later.job, &PastSave::Companion::job);
    if (known == newer.companions.end()) {
      newer.companions.push_back(later);
    } else {
      known->is_large = known->is_large || later.is_large;
    }
  }
  if (!older.can_be_undone || !newer.can_be_undone || newer.before.size() > Past::kMostPaths)
    GiveUpUndoing(newer);
  if (newer.after.size() > Past::kMostPaths) newer.after.clear();
  return newer;
}

// A status or a preview that is written between two checkpoints must not push them out.
bool IsLikeASave(const Past::Saves& saves, const PastSave& next) {
  Rhythm rhythm;
  for (const PastSave& save : saves) {
    if (save.counts && SeriesOf(save.largest) == SeriesOf(next.largest)) return true;
    if (save.counts) rhythm.largest = std::max(rhythm.largest, save.largest_size);
  }
  return next.largest_size > 0 && rhythm.IsLarge(next.largest_size);
}

// Whether it is only the rest of the last save, which was sealed too early.
bool Completes(const PastSave& next, const PastSave& last, Duration gap) {
  const auto is_in_its_new = [&](const auto& named) {
    const std::string* top = TopOver(last.before, named.first);
    return top != nullptr && last.before.at(*top).mode == 0;
  };
  const auto is_added = [](const auto& named) { return named.second.mode == 0; };
  // It adds to that one's new folder, or renames its temporary file.
  if (std::ranges::all_of(next.before, is_added) && std::ranges::all_of(next.before, is_in_its_new))
    return true;
  const auto is_moved_away = [&](const auto& named) {
    return named.first == last.largest && is_in_its_new(named) && !next.after.contains(named.first);
  };
  if (next.largest_size == 0 && !next.after.empty() &&
      std::ranges::any_of(next.before, is_moved_away))
    return true;
  return last.is_cut && gap < kMoment && std::ranges::none_of(last.after, [&](const auto& named) {
           return SeriesOf(named.first) == SeriesOf(next.largest);
         });
}

}  // namespace

size_t Past::Counted(const Saves& saves) {
  return saves.size() - (saves.empty() || saves.back().counts ? 0 : 1);
}

const FileState* Past::Written(std::string_view path) const {
  const FileState* found = nullptr;
  uint64_t newest = 0;
  for (std::string_view job = path; !job.empty();) {
    const auto known = jobs_.find(job = FolderOf(job));
    if (known == jobs_.end()) continue;
    for (const PastSave& save : known->second) {
      const auto state = save.after.find(path);
      if (state != save.after.end() && save.id > newest)
        std::tie(found, newest) = std::pair(&state->second, save.id);
    }
  }
  return found;
}

const std::string* Past::JobThatJustMade(std::string_view path) const {
  for (std::string_view job = FolderOf(path); !job.empty();) {
    const auto known = jobs_.find(job = FolderOf(job));
    if (known == jobs_.end() || Counted(known->second) == 0) continue;
    const Picture& before = known->second[Counted(known->second) - 1].before;
    const std::string* top = TopOver(before, FolderOf(path));
    if (top != nullptr && before.at(*top).mode == 0) return &known->first;
  }
  return nullptr;
}

Past::Holds Past::OtherHolds() const {
  Holds others;
  for (const auto& [job, saves] : jobs_) {
    for (const PastSave& save : saves) {
      ForEachState(save, [&](const FileState& state) {
        if (state.version)
          --others.try_emplace(state.version.get(), state.version.use_count()).first->second;
      });
    }
  }
  return others;
}

uint64_t Past::OwnBytes() const {
  uint64_t bytes = 0;
  for (const auto& [version, others] : OtherHolds())
    bytes += others == 0 ? version->ram.stored() : 0;
  return bytes;
}

// Each state of the files on the way can be undone, and `old` keeps the slots that they name.
void Past::Edit(const std::string& job, const std::function<void(Saves&)>& edit) {
  const auto place = jobs_.try_emplace(job).first;
  Saves& saves = place->second;
  const Saves old = saves;
  edit(saves);
  Trim(saves);
  const auto is_stored = [&](const PastSave& save) {
    const auto same = std::ranges::find(old, save.id, &PastSave::id);
    return (same != old.end() && *same == save) || album_.Store(Album::kSave, save);
  };
  // A successor must not find a row of saves that lacks one.
  if (!std::ranges::all_of(saves, is_stored)) {
    for (const PastSave& save : std::exchange(saves, {})) album_.Remove(Album::kSave, save.id);
  }
  for (const PastSave& save : old) {
    if (std::ranges::count(saves, save.id, &PastSave::id) == 0)
      album_.Remove(Album::kSave, save.id);
  }
  if (saves.empty()) jobs_.erase(place);
}

// One more stays, since it tells what the oldest savepoint's own save wrote. The savepoint before
// a save that may yet show a NaN stays too, and further ones are merged into that save.
void Past::Trim(Saves& saves) const {
  if (depth_ == 0) return saves.clear();
  const auto beyond = [&](size_t more) { return Counted(saves) > depth_ + more; };
  while (beyond(1) && saves[0].IsChecked() && saves[1].IsChecked()) saves.pop_front();
  for (; beyond(2) && (!saves[1].IsSmall() || beyond(kMostUnchecked));
       saves.erase(saves.begin() + 1))
    saves[2] = Merged(saves[1], saves[2]);
  if (beyond(0) && saves[0].IsChecked()) GiveUpUndoing(saves[0]);
}

void Past::LimitSize() {
  size_t paths = 0;
  for (const auto& [job, saves] : jobs_) {
    for (const PastSave& save : saves) paths += save.before.size() + save.after.size();
  }
  if (paths <= kMostPathsInAll && jobs_.size() <= kMostPastJobs) return;
  // Folders that were only filled once go before any job that has something to go back to.
  const auto worth = [](const auto& job) {
    return std::pair(std::ranges::any_of(job.second, &PastSave::ReplacesAny), job.second.back().id);
  };
  Forget(std::string(std::ranges::min_element(jobs_, {}, worth)->first));
  LimitSize();
}

void Past::Add(PastSave save, Duration since_it_began) {
  Edit(std::string(save.job), [&](Saves& saves) {
    const size_t counted = Counted(saves);
    const auto merge_from = [&](size_t first) {
      for (; saves.size() > first + 1; saves.erase(saves.end() - 2))
        saves.back() = Merged(saves[saves.size() - 2], saves.back());
    };
    const bool is_declared = save.counts;
    if (is_declared && counted > 0) merge_from(counted - 1);
    const bool completes = !is_declared && counted > 0 &&
                           Completes(save, saves[counted - 1],
                                     Duration(save.at - saves[counted - 1].at) - since_it_began);
    save.counts = is_declared || IsLikeASave(saves, save);
    saves.push_back(std::move(save));
    merge_from(completes ? counted - 1 : counted);
    // Before its first save, a job had nothing.
    if (counted > 0 || is_declared || saves[0].ReplacesAny()) return;
    saves[0].is_first = true;
    GiveUpUndoing(saves[0]);
  });
  LimitSize();
  changed_.notify_all();
}

void Past::Inherit(std::vector<PastSave> saves) {
  for (PastSave& save : saves) {
    last_id_ = std::max(last_id_, save.id);
    Saves& row = jobs_[save.job];
    // The daemon has died between storing a merged save and removing its parts.
    if (!row.empty() && !row.back().counts) {
      album_.Remove(Album::kSave, row.back().id);
      row.pop_back();
    }
    row.push_back(std::move(save));
  }
  SetDepth(depth_);
}

void Past::SetDepth(uint32_t depth) {
  depth_ = depth;
  for (auto next = jobs_.begin(); next != jobs_.end();) Edit(next++->first, [](Saves&) {});
}

void Past::Forget(const std::string& job) {
  if (jobs_.contains(job)) Edit(job, [](Saves& saves) { saves.clear(); });
}

void Past::ForgetWithin(const std::string& top) {
  for (auto next = jobs_.lower_bound(top); next != jobs_.end() && next->first.starts_with(top);) {
    if (const std::string& job = next++->first; IsWithin(job, top)) Forget(job);
  }
}

void Past::ForgetFirstSaves() {
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    const auto& [job, saves] = *next++;
    if (Counted(saves) == 0 || (saves.size() == 1 && !saves[0].can_be_undone)) Forget(job);
  }
}

void Past::NoteDiscarded(const std::string& path) {
  const std::lock_guard no_reader(reading_);
  ForgetWithin(path);
  Edit(std::string(FolderOf(path)), [&](Saves& saves) {
    const auto is_in_it = [&](const auto& named) { return IsWithin(named.first, path); };
    bool follows_it = false;
    for (PastSave& save : saves) {
      const bool made_it = std::erase_if(save.after, is_in_it) > 0;
      if (std::exchange(follows_it, made_it) || made_it) GiveUpUndoing(save);
    }
  });
}

void Past::Amend(const std::string& job,
                 const std::function<void(const PastSave&, FileState&)>& change) {
  Edit(job, [&](Saves& saves) {
    for (PastSave& save : saves) ForEachState(save, [&](FileState& state) { change(save, state); });
  });
}

// A save is stored only with its last verdict. A successor would reach the others again.
void Past::NoteClean(const std::string& job, uint64_t id, const std::string& path) {
  Saves& saves = jobs_.at(job);
  std::ranges::find(saves, id, &PastSave::id)->after.at(path).has_nans = false;
}

void Past::Replace(const Replacements& replacements) {
  const auto is_going = [&](const FileState& state) {
    return replacements.contains(state.version.get());
  };
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    const auto& [job, saves] = *next++;
    bool has_any = false;
    for (const PastSave& save : saves)
      ForEachState(save, [&](const FileState& state) { has_any = has_any || is_going(state); });
    if (!has_any) continue;
    Amend(job, [&](const PastSave&, FileState& state) {
      if (is_going(state)) state.version = replacements.at(state.version.get());
    });
  }
}

bool Past::Shed() {
  if (jobs_.empty()) return false;
  const std::lock_guard no_reader(reading_);
  const Holds others = OtherHolds();
  const auto own_in = [&](const Picture& picture) {
    Replacements own;
    for (const auto& [path, state] : picture) {
      if (state.version && others.at(state.version.get()) == 0) own[state.version.get()] = nullptr;
    }
    return own;
  };
  uint64_t oldest = UINT64_MAX;
  Replacements going;
  for (const auto& [job, saves] : jobs_) {
    for (const PastSave& save : saves) {
      Replacements own = save.id < oldest ? own_in(save.before) : Replacements();
      if (own.empty() && save.id < oldest) own = own_in(save.after);
      if (!own.empty()) std::tie(oldest, going) = std::pair(save.id, std::move(own));
    }
  }
  if (!going.empty()) owed_bytes_ = 0;
  Replace(going);
  return !going.empty();
}

void Past::ShedIfOwing(const SlotPool& pool) {
  if (owed_bytes_ >= kLeastDebtFelt && pool.spare_bytes() == 0) Shed();
}

void Past::Vacate(uint32_t slot,
                  const std::function<std::shared_ptr<Version>(const Version&)>& replace) {
  const std::lock_guard no_reader(reading_);
  Replacements going;
  for (const auto& [version, others] : OtherHolds()) {
    if (others == 0 && version->DirectSlotNumber() == slot) going[version] = replace(*version);
  }
  if (!going.empty()) Replace(going);
}

std::shared_ptr<Version> CopyToPool(Version like, const ByteSource& bytes, SlotPool& pool,
                                    uint64_t ram) {
  like.ram = {};
  like.crc_matched = false;
  std::string part;
  Retired none;
  for (uint64_t at = 0; at < like.size; at += part.size()) {
    part.resize(std::min<uint64_t>(SlotPool::kChunkSize, like.size - at));
    if (pool.free_bytes() < like.size - at + ram / 4 || !bytes.Read(at, part) ||
        !like.ram.Write(pool, at, part, none))
      return nullptr;
  }
  return std::make_shared<Version>(std::move(like));
}

}  // namespace tierfs

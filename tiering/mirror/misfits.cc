#include "tiering/mirror/misfits.h"

#include "tiering/base/text.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"
#include "tiering/disk/naming.h"

namespace tierfs {
namespace {

class Fitter {
 public:
  Fitter(Disk& mirror, Differences& differences)
      : mirror_(mirror), differences_(differences), paths_(mirror) {}

  // Why the mirror cannot have it; empty if it can.
  Result<std::string> Obstacle(const std::string& path, const Difference& difference) {
    const DiskTraits& traits = mirror_.traits();
    const Candidate candidate{NameOf(path), difference.source->mode, difference.source->device,
                              difference.target};
    if (candidate.name.size() > traits.max_name) return "its name is too long for that disk";
    if (NeedsTrial(traits, candidate)) {
      if (const Status made = TryToMake(mirror_, layout::kStage, candidate); !made) {
        TRY(TryToMake(mirror_, layout::kStage, {"plain"}));  // Else the disk itself is at fault.
        return S_ISREG(candidate.mode) || S_ISDIR(candidate.mode)
                   ? "that disk does not take its name"
                   : "that disk does not take such a link or special file";
      }
    }
    return traits.folds_case && !difference.mirrored ? Clash(path) : "";
  }

 private:
  Result<std::string> Clash(const std::string& path) {
    const std::string folder(FolderOf(path));
    const auto [place, is_first] = taken_.try_emplace(folder);
    auto& taken = place->second;
    if (is_first) {
      TRY_VALUE(names, paths_.NamesIn(folder));
      for (const std::string& name : *names) taken.emplace(FoldedName(name), name);
    }
    const std::string folded = FoldedName(NameOf(path));
    for (auto [next, end] = taken.equal_range(folded); next != end; ++next) {
      TRY_VALUE(same, AreOneName(mirror_, layout::kStage, next->second, NameOf(path)));
      if (!same) continue;
      const auto rival = differences_.find(JoinPath(folder, next->second));
      if (rival == differences_.end() || rival->second.source)
        return "that disk takes its name for " + Printable(next->second);
      rival->second.in_the_way = true;
      taken.erase(next);
      break;
    }
    taken.emplace(folded, NameOf(path));
    return "";
  }

  Disk& mirror_;
  Differences& differences_;
  ExactPaths paths_;
  // By folder and folded name: the names that the mirror has, or is getting.
  std::map<std::string, std::multimap<std::string, std::string>> taken_;
};

}  // namespace

Result<const std::set<std::string>*> ExactPaths::NamesIn(const std::string& folder) {
  if (const auto known = listings_.find(folder); known != listings_.end()) return &known->second;
  TRY_VALUE(exists, IsListed(folder));
  auto entries = exists ? disk_.List(folder) : Fail(ENOENT);
  if (!IsMissing(entries)) TRY(entries);
  std::set<std::string>& names = listings_[folder];
  if (entries) {
    for (DirEntry& entry : *entries) names.insert(std::move(entry.name));
  }
  return &names;
}

Result<bool> ExactPaths::IsListed(const std::string& path) {
  if (path.empty()) return true;
  TRY_VALUE(names, NamesIn(std::string(FolderOf(path))));
  return names->contains(std::string(NameOf(path)));
}

Result<std::optional<Facts>> ExactPaths::FactsAt(const std::string& path) {
  // Not even a look may use another spelling: FUSE would remember it after the file has gone.
  TRY_VALUE(may_exist, disk_.traits().folds_case ? IsListed(path) : true);
  if (!may_exist) return std::nullopt;
  const Result<Stat> stat = disk_.GetStat(path);
  if (IsMissing(stat) || (IsRefused(stat) && IsListed(path) == false)) return std::nullopt;
  TRY(stat);
  return Facts::Of(*stat);
}

Result<std::vector<Left>> LeaveOutMisfits(Disk& mirror, Differences& differences) {
  Fitter fitter(mirror, differences);
  std::vector<Left> misfits;
  for (auto& [path, difference] : differences) difference.in_the_way = false;
  for (auto next = differences.begin(); next != differences.end();) {
    const auto& [path, difference] = *next;
    const bool stays = IsFolder(difference.source)
                           ? IsFolder(difference.mirrored)
                           : IsFile(difference.source) && difference.mirrored;
    TRY_VALUE(obstacle, !difference.source || stays ? "" : fitter.Obstacle(path, difference));
    if (obstacle.empty()) {
      ++next;
      continue;
    }
    misfits.push_back({path, std::move(obstacle)});
    EraseTree(differences, misfits.back().path);
    next = differences.upper_bound(misfits.back().path);
  }
  return misfits;
}

}  // namespace tierfs

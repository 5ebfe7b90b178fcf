#include "tiering/mirror/copier.h"

#include "tiering/base/text.h"
#include "tiering/disk/layout.h"
#include "tiering/tree/logs.h"

namespace tierfs {
namespace {

// Of a log that has only been appended to, this much is compared, as a check on that knowledge.
constexpr uint64_t kComparedEnd = 64 * kKiB;
constexpr int kMostLeavingTried = 4;

std::pair<uint64_t, FileTime> SizeAndTime(const Facts& facts) {
  return {facts.identity.size, facts.mtime / 1000};
}

}  // namespace

void Copier::OfferLeaving(const Differences& differences) {
  leaving_.clear();
  for (const auto& [path, difference] : differences) {
    const auto& [source, mirrored] = std::tie(difference.source, difference.mirrored);
    if (!IsFile(mirrored) || mirrored->identity.size == 0 || !mirror_.traits().hard_links) continue;
    if (!IsFile(source) ||
        (difference.noted == Noted::kReplaced && !source->HasSizeAndTimeOf(*mirrored)))
      leaving_.emplace(SizeAndTime(*mirrored), path);
  }
}

bool Copier::Recall(const std::string& path, Difference& difference) const {
  const auto found = copied_.find(path);
  if (found == copied_.end() || found->second.source != difference.source->identity) return false;
  difference.staged = found->second.staged;
  return true;
}

void Copier::Forget(const std::string& path) {
  const auto forgotten = copied_.extract(path);
  // Else it goes with the stage.
  if (forgotten && !forgotten.mapped().staged.empty())
    std::ignore = mirror_.Unlink(forgotten.mapped().staged);
}

Status Copier::Copy(const std::string& path, DiskFile& file, Difference& difference,
                    bool may_extend) {
  Forget(path);
  TRY_VALUE(stat, file.GetStat());
  const Facts& source = difference.source.emplace(Facts::Of(stat));
  difference.staged.clear();
  TRY_VALUE(in_place, UpdateInPlace(path, file, difference, may_extend));
  if (!in_place) {
    difference.staged = NextStaged();
    TRY_VALUE(taken_over, TakeOverLeaving(file, source, difference.staged));
    if (!taken_over) {
      TRY_VALUE(space, mirror_.GetSpace());
      // Finding that out by writing would cost those writes at every retry.
      if (space.f_blocks > 0 &&
          space.f_bavail * space.f_frsize < std::min<uint64_t>(stat.st_size, stat.st_blocks * 512))
        return Fail(ENOSPC, "write", path);
      TRY_VALUE(copy, mirror_.Open(difference.staged, OpenMode::kCreate));
      TRY(Write(file, *copy, 0, source.identity.size));
    }
  }
  copied_[path] = {source.identity, difference.staged};
  return {};
}

// A save must be replaced whole even if it begins like the one before.
Result<bool> Copier::UpdateInPlace(const std::string& path, DiskFile& file,
                                   const Difference& difference, bool may_extend) {
  if (!IsFile(difference.mirrored)) return false;
  const Facts& source = *difference.source;
  const Noted noted = difference.noted.value_or(Noted::kAttributes);
  auto old = mirror_.Open(path, OpenMode::kReadWrite);
  if (IsRefused(old)) return false;
  TRY(old);
  TRY_VALUE(stat, (*old)->GetStat());
  const uint64_t size = stat.st_size;
  if (stat.st_nlink > 1 || size > source.identity.size) return false;
  if (noted == Noted::kAttributes && source.HasSizeAndTimeOf(Facts::Of(stat))) return true;

  const bool grew = size < source.identity.size;
  const bool is_log =
      noted == Noted::kAttributes ? IsLogName(NameOf(path)) : noted != Noted::kReplaced;
  if (grew && !(may_extend && is_log)) return false;
  const uint64_t trusted =
      grew && noted == Noted::kAppended ? size - std::min(size, kComparedEnd) : 0;
  TRY_VALUE(same, HaveSameBytes(file, **old, trusted, size));
  if (!same) return false;
  if (grew) TRY(Write(file, **old, size, source.identity.size));
  batch_.Add(path);
  return true;
}

Result<bool> Copier::TakeOverLeaving(DiskFile& file, const Facts& source,
                                     const std::string& staged) {
  auto [next, last] = leaving_.equal_range(SizeAndTime(source));
  for (int tried = 0; next != last && tried < kMostLeavingTried; ++next, ++tried) {
    const auto copied = copied_.find(next->second);
    if (copied != copied_.end() && copied->second.staged.empty()) continue;  // It stays after all.
    const auto old = mirror_.Open(next->second, OpenMode::kRead);
    if (!old || (*old)->GetStat().value_or(Stat{}).st_nlink != 1) continue;
    TRY_VALUE(same, HaveSameBytes(file, **old, 0, source.identity.size));
    if (!same || !mirror_.Link(next->second, staged)) continue;
    leaving_.erase(next);
    return true;
  }
  return false;
}

bool Copier::TakeOnTrust(const std::string& path, Difference& difference) {
  Forget(path);
  difference.staged.clear();
  if (IsFile(difference.mirrored) && difference.source->HasSizeAndTimeOf(*difference.mirrored))
    return true;
  const auto key = SizeAndTime(*difference.source);
  const std::string staged = NextStaged();
  if (leaving_.count(key) != 1 || !mirror_.Link(leaving_.find(key)->second, staged)) return false;
  leaving_.erase(key);
  difference.staged = staged;
  return true;
}

std::string Copier::NextStaged() {
  return JoinPath(layout::kStage, "file-" + std::to_string(++last_number_));
}

Status Copier::Write(DiskFile& from, DiskFile& to, uint64_t begin, uint64_t end) {
  return CopyBytes(from, to, begin, end, on_written_);
}

Result<bool> Copier::Verify(const std::string& path, DiskFile& file, const Difference& difference) {
  TRY_VALUE(copy,
            mirror_.Open(difference.staged.empty() ? path : difference.staged, OpenMode::kRead));
  return HaveSameBytes(file, *copy, 0, difference.source->identity.size);
}

}  // namespace tierfs

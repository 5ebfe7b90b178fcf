#include "tiering/disk/naming.h"

#include <algorithm>
#include <clocale>
#include <cwchar>
#include <cwctype>

#include "tiering/base/random.h"
#include "tiering/base/text.h"
#include "tiering/disk/disk_util.h"

namespace tierfs {
namespace {

// XFS, and ext4 with small blocks, take no longer one.
constexpr size_t kLongestSureTarget = 1023;

bool IsAscii(std::string_view name) {
  return std::ranges::all_of(name, [](unsigned char byte) { return byte < 0x80; });
}

// Whether even Windows would take it.
bool IsPortable(std::string_view name) {
  const auto is_odd = [](unsigned char byte) {
    return byte < ' ' || byte > '~' ||
           std::string_view("\"*:<>?\\|").find(static_cast<char>(byte)) != std::string_view::npos;
  };
  if (std::ranges::any_of(name, is_odd) || name.ends_with('.') || name.ends_with(' ')) return false;
  const std::string stem = Lowercase(name.substr(0, name.find('.')));
  const bool is_port = stem.size() == 4 && (stem.starts_with("com") || stem.starts_with("lpt"));
  return !is_port && stem != "con" && stem != "prn" && stem != "aux" && stem != "nul";
}

// Makes it in a folder of its own, and lets `look` see that folder.
Result<bool> Trial(Disk& disk, const std::string& scratch, const Candidate& candidate,
                   const std::function<Result<bool>(const std::string& folder)>& look) {
  const std::string folder = JoinPath(scratch, "trial-" + std::to_string(RandomNumber()));
  TRY(disk.MakeNode(folder, S_IFDIR | 0700, 0, {}));
  const std::string path = JoinPath(folder, candidate.name);
  const mode_t type = candidate.mode & S_IFMT;
  const Status made = S_ISREG(type) || S_ISDIR(type)
                          ? disk.Open(path, OpenMode::kCreate).map([](const auto&) {})
                          : disk.MakeNode(path, type | 0600, candidate.device, candidate.target);
  Result<bool> seen = made.and_then([&] { return look(folder); });
  std::ignore = RemoveTree(disk, folder);  // Else it goes when `scratch` is emptied.
  return seen;
}

}  // namespace

bool NeedsTrial(const DiskTraits& traits, const Candidate& candidate) {
  const mode_t mode = candidate.mode;
  if (S_ISCHR(mode) || S_ISBLK(mode) || candidate.target.size() > kLongestSureTarget) return true;
  return traits.picky && (!(S_ISREG(mode) || S_ISDIR(mode)) || !IsPortable(candidate.name));
}

Status TryToMake(Disk& disk, const std::string& scratch, const Candidate& candidate) {
  const Result<bool> kept = Trial(disk, scratch, candidate, [&](const std::string& folder) {
    return disk.List(folder).map([&](const std::vector<DirEntry>& entries) {
      return entries.size() == 1 && entries.front().name == candidate.name;
    });
  });
  // From a FUSE daemon, ENOSYS would say that it never takes such a call.
  if (!kept) return Fail(FailedWith(kept, ENOSYS) ? EPERM : kept.error().code);
  if (!*kept) return Fail(EINVAL);
  return {};
}

std::string FoldedName(std::string_view name) {
  // The kernel's FAT and exFAT drop these.
  while (name.ends_with('.')) name.remove_suffix(1);
  if (IsAscii(name)) return Lowercase(name);
  static const locale_t kUtf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = uselocale(kUtf8);
  std::string folded;
  while (!name.empty()) {
    std::mbstate_t state{};
    wchar_t character = 0;
    size_t length = std::mbrtowc(&character, name.data(), name.size(), &state);
    if (length == 0 || length > name.size()) {
      length = 1;
      character = static_cast<unsigned char>(name.front());
    }
    const wint_t lower = std::towlower(std::towupper(character));
    folded +=
        lower < 0x80 ? std::string(1, static_cast<char>(lower)) : '/' + std::to_string(lower) + '/';
    name.remove_prefix(length);
  }
  uselocale(previous);
  return folded;
}

bool MayFoldAlike(std::string_view one, std::string_view other) {
  for (size_t at = 0; at < std::min(one.size(), other.size()); ++at) {
    if (((one[at] | other[at]) & 0x80) != 0) break;
    if (((one[at] ^ other[at]) & ~0x20) != 0) return false;
  }
  return true;
}

Result<bool> AreOneName(Disk& disk, const std::string& scratch, std::string_view existing,
                        std::string_view other) {
  if (Lowercase(existing) == Lowercase(other)) return true;
  Result<bool> found = Trial(disk, scratch, {existing}, [&](const std::string& folder) {
    return disk.GetStat(JoinPath(folder, other)).map([](const Stat&) { return true; });
  });
  if (IsMissing(found) || IsRefused(found)) return false;
  return found;
}

}  // namespace tierfs

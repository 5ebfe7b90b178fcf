#include <algorithm>

#include "tiering/formats/checks.h"
#include "tiering/formats/zip_directory.h"

namespace tierfs::formats {
namespace {

// An exception inside numpy.savez closes the member it was writing, and then the archive.
bool IsNpzWithCutArray(const ByteSource& bytes, const ZipDirectory& zip) {
  const auto& members = zip.members();
  const auto is_array = [](const ZipMember& member) { return member.name.ends_with(".npy"); };
  if (members.empty() || !std::all_of(members.begin(), members.end(), is_array)) return false;
  const std::optional<Slice> last = zip.Open(bytes, members.back());
  return last && CheckNpy(*last).verdict == Verdict::kFragment;
}

}  // namespace

Finding CheckZip(const ByteSource& bytes, Format promised) {
  ZipDirectory zip;
  Finding structure = zip.Load(bytes);
  if (structure.verdict != Verdict::kComplete) {
    if (promised == Format::kTorch || promised == Format::kKeras) structure.format = promised;
    return structure;
  }
  if (const auto torch = CheckTorch(bytes, zip, promised)) return *torch;
  if (const auto keras = CheckKeras(bytes, zip, promised)) return *keras;
  if (IsNpzWithCutArray(bytes, zip)) return Fragment(Format::kZip, "npz's last array is cut short");
  return structure;
}

}  // namespace tierfs::formats

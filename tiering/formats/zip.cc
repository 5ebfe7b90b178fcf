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
  return last && CheckNpy(*last, Format::kNpy).verdict == Verdict::kFragment;
}

Finding CheckArchive(const ByteSource& bytes, const ZipEnd& end, Format promised) {
  ZipDirectory zip;
  const Finding structure = zip.Load(bytes, end);
  if (structure.verdict != Verdict::kComplete) return structure;
  if (const auto torch = CheckTorch(bytes, zip, promised)) return *torch;
  if (const auto keras = CheckKeras(bytes, zip, promised)) return *keras;
  if (IsNpzWithCutArray(bytes, zip)) return Fragment(Format::kZip, "npz's last array is cut short");
  return structure;
}

}  // namespace

Finding CheckZip(const ByteSource& bytes, Format promised) {
  const std::optional<ZipEnd> end = FindLastArchive(bytes, promised);
  Finding finding =
      end ? CheckArchive(bytes, *end, promised) : Fragment(Format::kZip, "zip has no end record");
  if (finding.verdict == Verdict::kComplete) {
    // Only the file's own reader knows what else should be in it.
    if (end && (end->start != 0 || end->end != bytes.Size())) finding.verdict = Verdict::kUnknown;
  } else if (promised == Format::kTorch || promised == Format::kKeras) {
    finding.format = promised;
  }
  return finding;
}

bool HasZipAfterOtherBytes(const ByteSource& bytes) {
  const std::optional<ZipEnd> end = FindEndInTail(bytes);
  // Its offsets may count from the start of the file. The directory then leaves that start out.
  return end && (end->start != 0 || ZipDirectory().Load(bytes, *end).verdict == Verdict::kUnknown);
}

}  // namespace tierfs::formats

// Keras closes the archive when a save raises, so a failed save is a valid zip whose weights are
// missing or cut short.
#include <algorithm>

#include "tiering/formats/checks.h"
#include "tiering/formats/zip_directory.h"

namespace tierfs::formats {
namespace {

Verdict CheckWeights(const ByteSource& bytes, const ZipDirectory& zip, const ZipMember& member) {
  const std::optional<Slice> weights = zip.Open(bytes, member);
  if (!weights) return Verdict::kUnknown;
  if (member.name.ends_with(".h5")) return CheckHdf5(*weights, 0).verdict;
  const std::optional<ZipEnd> end = FindLastArchive(*weights, Format::kZip);
  return end ? ZipDirectory().Load(*weights, *end).verdict : Verdict::kFragment;
}

bool CannotHoldWeights(const ZipMember& member) {
  return member.name == "metadata.json" || member.name == "config.json" ||
         member.name.starts_with("assets/");
}

}  // namespace

std::optional<Finding> CheckKeras(const ByteSource& bytes, const ZipDirectory& zip,
                                  Format promised) {
  const ZipMember* weights = zip.Find("model.weights.h5");
  if (weights == nullptr) weights = zip.Find("model.weights.npz");
  const bool evident = weights != nullptr && zip.Find("config.json") != nullptr;
  if (!evident && promised != Format::kKeras) return std::nullopt;

  if (weights != nullptr) {
    const Verdict verdict = CheckWeights(bytes, zip, *weights);
    if (verdict != Verdict::kFragment) return Finding{Format::kKeras, verdict};
    return Fragment(Format::kKeras, "Keras archive's weights are cut short");
  }
  // Any other member may be weights in another layout, such as shards.
  if (!std::all_of(zip.members().begin(), zip.members().end(), CannotHoldWeights)) {
    return Undecided(Format::kKeras);
  }
  return Fragment(Format::kKeras, "Keras archive has no weights");
}

}  // namespace tierfs::formats

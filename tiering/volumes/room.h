// When the main disk runs short, so that large files go to the cold tier whatever their age.
#pragma once

#include <algorithm>

#include "tiering/base/text.h"
#include "tiering/disk/disk.h"

namespace tierfs {

// Smaller files would free little, and each would make the workspace need the cold disk more.
constexpr uint64_t kSmallestSpared = kMiB;

// Whether `needed` more bytes would leave less than a tenth of it free, or 32 GiB if that is less.
// Making room goes on to a `margin` times that, so that it is not needed again at once.
inline bool RunsShort(const Space& space, uint64_t needed, double margin = 1) {
  const uint64_t wanted = std::min<uint64_t>(space.f_blocks * space.f_frsize / 10, 32 * kGiB);
  return space.f_blocks > 0 &&
         space.f_bavail * space.f_frsize <
             needed + static_cast<uint64_t>(static_cast<double>(wanted) * margin);
}

}  // namespace tierfs

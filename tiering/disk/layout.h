// What tierfs keeps in its own folder on the disk. docs/internals.md gives the formats.
#pragma once

#include <string>

namespace tierfs::layout {

inline const std::string kOwn = ".tierfs";
inline const std::string kFormat = ".tierfs/format";    // Its version, and where the RAM tier is.
inline const std::string kHolder = ".tierfs/holder";    // The machine that has the directory.
inline const std::string kLock = ".tierfs/lock";        // Locked by it, on a network disk.
inline const std::string kIntent = ".tierfs/intent";    // The steps of a flush that has committed.
inline const std::string kLedger = ".tierfs/ledger";    // Counts of bytes, for wear and the budget.
inline const std::string kReserve = ".tierfs/reserve";  // Space to give up if a rename needs it.
inline const std::string kStage = ".tierfs/stage";      // New copies, disposable without an intent.
inline const std::string kParked = ".tierfs/parked";    // The user's files, between two renames.
inline const std::string kSpill = ".tierfs/spill";      // Versions that did not fit in RAM.
inline const std::string kKept = ".tierfs/kept";        // Replaced versions.
inline const std::string kHeld = ".tierfs/held";        // What an unmount could not publish.
inline const std::string kPinned = ".tierfs/pinned";    // The last savepoints without a NaN.
inline const std::string kViews = ".tierfs/views";      // Replaced files that a view still shows.
inline const std::string kRescued = ".tierfs/rescued";  // What recovery could not place.

inline const std::string kColdAt = ".tierfs/cold-at";      // Where the cold tier is.
inline const std::string kMirrorAt = ".tierfs/mirror-at";  // Where the mirror is.
inline const std::string kLinks = ".tierfs/cold/links";    // A record for each link to a cold file.
inline const std::string kGone = ".tierfs/cold/gone";      // Links whose files are to be deleted.
inline const std::string kMoving = ".tierfs/cold/moving";  // Copies and links not yet in place.
inline const std::string kUsed = ".tierfs/cold/used";      // When files were last opened.

// In the cold tier.
inline const std::string kColdOf = ".tierfs/cold-of";
inline const std::string kUnnamed = ".tierfs/files";  // Those that are not under their own names.

// In the mirror, which also has kStage, kParked, kIntent, kKept and kRescued.
inline const std::string kMirrorOf = ".tierfs/mirror-of";
inline const std::string kAhead = ".tierfs/ahead";  // It has saves that the main disk lacks.
inline const std::string kLostAndFound = "lost+found";

}  // namespace tierfs::layout

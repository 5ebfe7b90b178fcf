// What a flush is asked to do, and what it answers.
#pragma once

#include "tiering/flush/cut.h"
#include "tiering/journal/records.h"

namespace tierfs {

struct FlushRequest {
  enum Kind {
    kScheduled,     // The savepoints that there are, if the policy still says so.
    kOnDemand,      // It first seals the saves that began by `asked_at`, unless they are marked.
    kAtOnce,        // The same for all saves, or for the job of `node` even if that is marked.
    kJournalFull,   // It first seals the jobs that fill the journal, if that still needs it.
    kCrowded,       // It first seals those that may be cut to keep the journal from filling.
    kPublish,       // Only the files in `publish`, as they stand, if they can go alone.
    kAfterUnmount,  // The last flush; every file was closed.
    kAfterCutOff,   // The last flush; programs may have been cut off.
  };

  Kind kind = kAtOnce;
  Instant asked_at = kNever;
  NodeId node = 0;
  bool force = false;     // Also publish what is held back, and let nothing keep a full disk full.
  bool keep_all = false;  // Keep what it replaces, and drop no kept version, whatever `keep` says.
  std::vector<records::Name> publish;
  bool is_database = false;  // Even an open save goes as it stands, and to the main disk.
  Duration interval = Duration::max();  // What is ruled to a longer `flush` is left.

  bool IsLast() const { return kind == kAfterUnmount || kind == kAfterCutOff; }
};

struct FlushReport {
  uint64_t bytes = 0;
  std::vector<Left> left;
  std::vector<Left> held_back;
  std::vector<std::string> conflicts;
  // A file is on disk, but not under its name; or the cold disk has failed a save or an edit.
  bool stranded = false;

  // With a mirror, for `flush-now` and the last flush.
  std::optional<uint64_t> mirrored_bytes;
  std::optional<std::string> mirror_failure;
  std::optional<std::string> main_failure;  // The saves have reached only the mirror.
};

inline bool HasReachedMainDisk(const Result<FlushReport>& flushed) {
  return flushed && !flushed->main_failure;
}

}  // namespace tierfs

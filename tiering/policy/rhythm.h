// When a job's save has ended: pure functions of what the job has done, and when.
#pragma once

#include <optional>
#include <string_view>

#include "tiering/policy/settings.h"

namespace tierfs {

// A pause this long ends any save.
constexpr Duration kQuiet = std::chrono::seconds(3);
// The shortest pause that is taken to lie between two saves rather than inside one. faceswap leaves
// up to 0.2 s between its model and its state.
constexpr Duration kMoment = std::chrono::milliseconds(250);

// What a job's earlier saves tell of its next.
struct Rhythm {
  Duration pause = std::chrono::seconds(2);  // Before its latest save.
  Instant last_large = kNever;               // The end of the save before that pause.
  uint64_t largest = 0;                      // File.
  uint32_t files = 0;                        // In the save before.

  // A smaller file, such as a status or a preview, does not break a pause.
  bool IsLarge(uint64_t size) const { return size >= largest / 16; }
};

// What a job has done since its last savepoint.
struct Burst {
  Instant began;
  Instant last_change;             // Of a large file, once there has been one.
  Instant idle_until;              // When it was last seen to have no save open.
  Instant first_doubted = kNever;  // When a sign that it starts over was first passed over.
  Duration longest_gap{};
  Duration idle{};  // All gaps together.
  uint32_t files = 0;
  bool has_large = false;
  bool saves_large = false;
  bool prepares = false;     // It has removed a file or made a folder, as before a save.
  bool has_lapped = false;   // It has replaced a file of its own, so it is more than one save.
  bool starts_over = false;  // Its saves are told apart by their names.
  bool has_ended = false;    // The program says so.

  // `was_idle` says that no save was open since the last change.
  void Note(Rhythm& rhythm, Instant at, bool is_large, bool was_idle);
  void Merge(const Burst& other);
  // Whether to heed a sign that the job starts over. If it has paused for far longer elsewhere, the
  // sign falls inside a save, and signs are passed over for a while so that the next pause can end
  // it.
  bool MayEndAt(Rhythm& rhythm, Instant at);
  // Some trainers delete, and only then begin to write.
  bool IsSave() const { return saves_large || !prepares; }
  // For the next burst.
  void Teach(Rhythm& rhythm) const;
};

// When the save counts as ended, if nothing more changes and no file is open. The first is by a
// pause. The second is for a job that never pauses, by a gap that is about as long as any it has.
Instant EndByPause(const Settings& settings, const Rhythm& rhythm, const Burst& burst);
Instant EndByGap(const Settings& settings, const Burst& burst);
// When it counts as ended even so, since its writers overlap and some file is always open.
Instant EndByForce(const Settings& settings, const Burst& burst);

// The number in a name such as checkpoint-500 or model_epoch=3.pt.
struct Step {
  std::string_view word;
  uint64_t number = 0;

  bool Follows(const Step& other) const { return word == other.word && number != other.number; }
};
std::optional<Step> StepOf(std::string_view name);

}  // namespace tierfs

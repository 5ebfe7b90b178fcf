// Numbered series, such as checkpoint-500 and checkpoint-1000: which names are their members, and
// which of those a newer one makes needless. Pure functions.
#pragma once

#include "tiering/policy/settings.h"

namespace tierfs {

bool HasSeries(const Settings& settings);
// The pattern by which `latest` makes this very path, and no folder above it, a member; or null.
const Pattern* SeriesAt(const Settings& settings, std::string_view path, bool is_folder);

// A pattern for the series that the name seems to be of, or an empty text. With `is_in_doubt`, the
// name must say that it counts steps.
std::string GuessSeries(std::string_view name, bool is_in_doubt);

// Where a name stands in its series: by its step if it names one, else by all its numbers.
std::vector<uint64_t> RankOf(std::string_view name);

// One file or folder of a series.
struct Member {
  std::vector<uint64_t> rank;
  FileTime saved_at = 0;
  size_t files = 0;
  uint64_t bytes = 0;
  bool is_sound = true;  // None of its files is known to be broken.
};

// Whether `newer` is later, and as complete as far as `older` shows what that takes.
bool Supersedes(const Member& newer, const Member& older);

}  // namespace tierfs

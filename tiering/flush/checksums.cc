#include "tiering/flush/checksums.h"

#include "tiering/change.h"

namespace tierfs {
namespace {

// The version may have been replaced, renamed or appended to since the cut.
void MarkCorrupt(State& state, Version& version) {
  version.corrupt = true;
  version.as_is = false;
  Change change(state);
  for (Node* node : state.journal.Tracked()) {
    if (node->fallback && node->fallback->serial == version.serial)
      change.SetFallback(*node, nullptr);
    if (Version* latest = node->DirtyVersion();
        latest != nullptr && latest->serial == version.serial) {
      latest->corrupt = true;
      latest->as_is = false;
    }
  }
}

}  // namespace

Status CheckCrcs(State& state, Lock& lock, const Cut& cut) {
  // The names are those at the cut: a later save may take them away.
  std::vector<std::pair<Version*, std::string>> unchecked;
  for (const CutNode& taken : cut.nodes) {
    if (taken.version && taken.version->AwaitsCrcCheck()) {
      unchecked.emplace_back(taken.version.get(), PathNow(*taken.node));
    }
  }
  Status status;
  for (const auto& [version, path] : unchecked) {
    const RamBytes& bytes = version->ram;
    const std::optional<uint32_t> expected = version->crc;
    if (WithoutLock(lock, [&] { return Crc32Of(bytes); }) == expected) continue;
    MarkCorrupt(state, *version);
    state.ReportError("a save of " + Printable(path) +
                      " does not match the checksum taken at its source, and was not flushed. "
                      "Either the program changed the data while it was saved, or the GPU, its bus "
                      "or the RAM is faulty.");
    status = Fail(Error{.code = kCorrupt, .explanation = "one save after another is corrupt"});
  }
  return status;
}

}  // namespace tierfs

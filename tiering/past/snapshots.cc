#include "tiering/past/snapshots.h"

#include "tiering/flush/readiness.h"
#include "tiering/past/pictures.h"

namespace tierfs {
namespace {

// The view's own top holds only that, and is the owner's alone, since the folders above the path
// may have been what kept others out.
Result<OpenedView> TryToOpen(Core& core, Flusher& flusher, Layer layer, const std::string& path) {
  // Nothing waits for the first look, which counts if the disk has not changed meanwhile.
  Lock no_flush = flusher.Exclude();
  const uint64_t changes = core.disk.changes();
  Result<Picture> first = WithoutLock(no_flush, [&] { return TakePicture(core, layer, path); });
  StillDisk::Halt halt = core.disk.HaltChanges();
  TRY_VALUE(taken,
            core.disk.changes() == changes ? std::move(first) : TakePicture(core, layer, path));
  const std::string name(path.empty() ? "top" : NameOf(path));
  Picture picture = {{"", {S_IFDIR | 0500, core.daemon_uid, getegid()}}};
  Picture unproven;
  for (auto& [own, state] : taken) {
    if (state.version) unproven[own] = state;
    const size_t start = path.empty() ? 0 : std::min(own.size(), path.size() + 1);
    picture[JoinPath(name, own.substr(start))] = std::move(state);
  }
  TRY_VALUE(number, core.views.Open(halt, std::move(picture)));
  halt.unlock();
  no_flush.unlock();
  const Status proven = CheckCrcsIn(core, unproven);
  if (!proven) core.views.Close(number);
  TRY(proven);
  return OpenedView{number, JoinPath(Views::NameOfView(number), name)};
}

}  // namespace

Result<OpenedView> OpenView(Core& core, Flusher& flusher, Layer layer, const std::string& path) {
  const Instant deadline = core.clock.Now() + Settings::kLongestGrace;
  for (;;) {
    if (ModelLock lock(core); layer == Layer::kSealed) AwaitEndOfSaves(lock, path);
    Result<OpenedView> view = TryToOpen(core, flusher, layer, path);
    if (IsMissing(view)) return Refuse("no savepoint has " + Printable(path) + " yet");
    if (!FailedWith(view, EAGAIN)) return view;
    ModelLock lock(core);
    if (core.clock.Now() >= deadline || lock->is_ending())
      return Refuse("RAM had no room for the last savepoint beside the next save; raise `ram`");
    core.clock.WaitUntil(lock->schedule(), lock, core.clock.Now() + kMoment);
  }
}

}  // namespace tierfs

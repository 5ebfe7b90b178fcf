// Replays a long training run on the engine, over a real directory and with a clock that it moves
// itself. After each save's interval it prints the time in seconds and the bytes that the device
// has been written, and last the bytes after the unmount.
#include <fcntl.h>
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <fstream>

#include "tiering/disk/posix_disk.h"
#include "tiering/engine.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

struct Replay {
  std::string folder;
  std::string ramdir;
  std::string device_stat;
  uint64_t saves = 0;
  uint64_t bytes = 0;
  int interval = 0;
  std::optional<uint64_t> budget;
};

class ReplayClock final : public Clock {
 public:
  Instant Now() override { return Instant(1h + elapsed); }
  FileTime Wall() override { return start_ + elapsed.count(); }
  void WaitUntil(std::condition_variable& /*wake*/, Lock& /*lock*/, Instant deadline) override {
    elapsed += deadline - Now();
  }

  Duration elapsed{};

 private:
  const FileTime start_ = SystemClock().Wall();
};

Result<uint64_t> DeviceBytes(const Replay& replay, Disk& disk) {
  TRY(disk.SyncAll());
  std::ifstream fields(replay.device_stat);
  uint64_t sectors = 0;
  for (int field = 0; field < 7; ++field) fields >> sectors;
  if (!fields) return Refuse("cannot read " + replay.device_stat);
  return sectors * 512;
}

Status Save(Engine& engine, std::string_view name, std::string_view bytes) {
  constexpr int kFlags = O_WRONLY | O_TRUNC;
  Files& files = engine.files();
  const Result<NodeInfo> found = engine.names().Lookup(kRootId, name);
  TRY_VALUE(opened, found ? files.Open(found->id, kFlags)
                          : files.Create(kRootId, name, {S_IFREG | 0644}, kFlags));
  Status saved = files.Mutate(*opened.handle, {.bytes = bytes});
  if (saved) saved = files.Close(*opened.handle);
  files.Release(opened.handle);
  return saved;
}

Status Run(const Replay& replay) {
  TRY_VALUE(folder, OpenAt(AT_FDCWD, replay.folder, O_RDONLY | O_DIRECTORY));
  TRY_VALUE(disk, PosixDisk::Create(std::move(folder)));
  ReplayClock clock;
  TRY_VALUE(engine, Engine::Open({.budget = replay.budget}, *disk, clock, replay.ramdir));
  TRY_VALUE(before, DeviceBytes(replay, *disk));
  std::string model(replay.bytes, 'x');
  for (uint64_t save = 0; save < replay.saves; ++save) {
    for (size_t at = 0; at < model.size(); at += 4096) ++model[at];
    TRY(Save(*engine, "model", model));
    TRY(Save(*engine, "state.json", fmt::format("{{\"save\": {}}}", save)));
    for (int second = 0; second < replay.interval; ++second) {
      clock.elapsed += 1s;
      engine->RunDueWork();
    }
    TRY_VALUE(written, DeviceBytes(replay, *disk));
    fmt::print("{} {}\n", clock.elapsed / 1s, written - before);
  }
  if (const EngineStatus status = engine->GetStatus(); !status.errors.empty())
    return Refuse(status.errors.front());
  TRY(engine->End(true));
  TRY_VALUE(written, DeviceBytes(replay, *disk));
  fmt::print("{}\n", written - before);
  return {};
}

}  // namespace
}  // namespace tierfs

int main(int argc, char** argv) try {
  CLI::App app("Replays a training run with the default policy and a fake clock.", "tierfs-replay");
  tierfs::Replay replay;
  app.add_option("folder", replay.folder)->required();
  app.add_option("ramdir", replay.ramdir)->required();
  app.add_option("device_stat", replay.device_stat, "/sys/block/DEV/stat")->required();
  app.add_option("--saves", replay.saves)->required();
  app.add_option("--bytes", replay.bytes, "Of the model")->required();
  app.add_option("--interval", replay.interval, "Seconds between saves")->required();
  app.add_option("--budget", replay.budget, "Bytes a day");
  CLI11_PARSE(app, argc, argv);
  const tierfs::Status ran = tierfs::Run(replay);
  if (!ran) fmt::print(stderr, "tierfs-replay: {}\n", ran.error().Message());
  return ran ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "tierfs-replay: %s\n", failure.what());
  return 1;
}

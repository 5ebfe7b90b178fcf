// An engine on a simulated disk and a fake clock. Its helpers throw if a call fails.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>

#include "tests/tiering/formats/samples.h"
#include "tests/tiering/support/sim_machine.h"
#include "tests/tiering/support/test_mount.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"

namespace tierfs {

using namespace std::chrono_literals;
using Strings = std::vector<std::string>;

constexpr const char* kAbsent = "(no such file)";
constexpr int kSaveFlags = O_WRONLY | O_CREAT | O_TRUNC;

// A zip archive, and the half of one that a killed trainer leaves.
inline std::string Checkpoint(int step, size_t padding = 0) {
  return samples::Zip({{"step", "step " + std::to_string(step) + std::string(padding, '.')}});
}
inline std::string Fragment(int step) { return Checkpoint(step).substr(0, 60); }

inline std::string BytesOf(Disk& disk, const std::string& path) {
  return BytesOnDisk(disk, path).value_or(kAbsent);
}

inline Strings PathsOf(const std::vector<Left>& files) {
  Strings paths;
  for (const Left& file : files) paths.push_back(file.path);
  std::ranges::sort(paths);
  return paths;
}

inline testing::AssertionResult Mentions(const Strings& messages, std::string_view text) {
  for (const std::string& message : messages) {
    if (message.find(text) != std::string::npos) return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "not in " << testing::PrintToString(messages);
}

class EngineTest : public testing::Test {
 protected:
  void SetUp() override { Remount(); }

  void Kill() {
    if (mount_) ram_path_ = engine().ram_path();
    mount_.reset();
  }
  Status TryRemount() {
    Kill();
    TRY_VALUE(mount, TestMount::Open(*disk_, clock_, ram_.path(), settings_, machine_.Opener()));
    mount_ = std::move(mount);
    return {};
  }
  // Kills the daemon, and starts another with `settings_`.
  void Remount() { Must(TryRemount()); }
  void LoseRamTier() {
    Kill();
    std::filesystem::remove_all(ram_path_);
  }

  Engine& engine() { return mount_->engine(); }
  EngineStatus status() { return engine().GetStatus(); }
  FlushReport FlushNow(bool force = false) { return Must(mount_->FlushNow(force)); }

  // Lets time pass, doing what is due at each step.
  void Pass(Duration total, Duration step = 1s) {
    for (; total > 0s; total -= step) {
      clock_.Advance(std::min(step, total));
      engine().RunDueWork();
    }
  }

  void Save(const std::string& path, std::string_view bytes) { Must(mount_->Save(path, bytes)); }
  void SaveAndFlush(const std::string& path, std::string_view bytes) {
    Save(path, bytes);
    FlushNow();
  }
  // Opens and writes, and leaves the file open.
  Handle* Begin(const std::string& path, std::string_view bytes, int flags = kSaveFlags) {
    Handle* handle = Must(mount_->OpenFile(path, flags));
    Must(mount_->Write(handle, 0, bytes));
    return handle;
  }
  void Close(Handle* handle) { Must(mount_->Close(handle)); }
  void CloseWithoutRelease(Handle* handle) { Must(mount_->files().Close(*handle)); }
  // As the close of one descriptor, where a look at the writer gives this answer.
  template <Closing kAnswer>
  Status CloseOne(Handle* handle) {
    return mount_->files().Close(*handle, {.ask = [](const CloseQuestion&) { return kAnswer; }});
  }
  void Fsync(Handle* handle) { Must(mount_->files().Sync(*handle)); }

  std::string InMount(const std::string& path) {
    const Result<std::string> bytes = mount_->Read(path);
    return IsMissing(bytes) ? kAbsent : Must(bytes);
  }
  std::string OnDisk(const std::string& path) { return BytesOf(*disk_, path); }
  // The sorted contents of the files on disk whose paths start with `prefix`.
  Strings OnDiskAt(const std::string& prefix) {
    Strings contents;
    Must(Walk(*disk_, "", [&](const std::string& path, const DirEntry& entry) {
      if (S_ISREG(entry.type) && path.starts_with(prefix)) contents.push_back(OnDisk(path));
      return true;
    }));
    std::ranges::sort(contents);
    return contents;
  }
  // Whether the disk has these bytes there, whatever a power cut now would drop.
  testing::AssertionResult IsDurable(const std::string& path, std::string_view bytes) {
    for (uint64_t seed = 1; seed <= 30; ++seed) {
      std::mt19937_64 random(seed);
      const std::string found = BytesOf(*disk_->AfterPowerCut(random), path);
      if (found != bytes) return testing::AssertionFailure() << "found " << Printable(found);
    }
    return testing::AssertionSuccess();
  }

  // As a program that does not go through the mount.
  void WriteBare(const std::string& path, std::string_view bytes) {
    Must(RemoveTree(*disk_, path));
    Must(WriteSmallFile(*disk_, path, bytes));
  }
  void FailCalls(std::string_view failing, int code) {
    disk_->SetHook(
        [=](std::string_view call, const std::string&) { return call == failing ? code : 0; });
  }

  TempFolder ram_{"/dev/shm"};
  std::string ram_path_;  // Of the daemon that was killed last.
  FakeClock clock_;
  SimMachine machine_;
  std::shared_ptr<SimDisk>& disk_ = machine_.main;
  Settings settings_{.ram = 64 * kMiB};
  std::unique_ptr<TestMount> mount_;
};

}  // namespace tierfs

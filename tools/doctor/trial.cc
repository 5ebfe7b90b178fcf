#include "tools/doctor/trial.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>

#include "tiering/base/random.h"
#include "tiering/base/text.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/run_mount.h"
#include "tools/doctor/gpus.h"
#include "tools/doctor/python.h"

namespace tierfs {
namespace {

constexpr const char* kSample = "sample";

// More than one slot, and not a whole number of them.
std::string MakeSample() {
  std::string bytes(4 * kMiB + 1, 0);
  std::ranges::generate(bytes, std::minstd_rand(RandomNumber()));
  return bytes;
}

Status Compare(int folder, const std::string& path, const std::string& bytes) {
  TRY_VALUE(found, ReadWholeFile(folder, path));
  return found == bytes ? Status() : Refuse("the file differs from what was saved");
}

Status Save(const std::string& path, const Fd& beneath, const std::string& bytes) {
  {
    TRY_VALUE(file, OpenAt(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, 0600));
    TRY(WriteAt(file.get(), 0, bytes));
  }
  if (faccessat(beneath.get(), kSample, F_OK, 0) == 0)
    return Refuse("the save reached the disk before a flush");
  return Compare(AT_FDCWD, path, bytes);
}

Finding Judge(const char* subject, const Status& status, const std::string& text, const char* fix) {
  if (status) return {Finding::kOk, subject, text};
  return {Finding::kFailed, subject, status.error().Message(), fix};
}

// A failed flush leaves the mount, to retry. Without the sample, it has nothing to flush.
void Abandon(const std::string& folder) {
  unlink(JoinPath(folder, kSample).c_str());
  if (FlushAndUnmount(folder)) fmt::print("{:19}the trial's mount is removed\n", "");
}

// Fails only if it cannot mount.
Status TryMount(const std::string& folder, const Report& report) {
  TRY_VALUE(beneath, OpenAt(AT_FDCWD, folder, O_PATH));
  TRY_VALUE(mount, RunMount::Join(folder, {"flush=never,idle=never"}));
  TRY_VALUE(status, Call(mount.mount(), {{"command", "status"}}));
  report({Finding::kOk, "mount",
          fmt::format("{}, with a RAM tier of up to {}", Printable(folder),
                      FormatSize(status.at("ram_limit_bytes")))});

  const std::string bytes = MakeSample();
  report(
      Judge("save", Save(JoinPath(folder, kSample), beneath, bytes),
            FormatSize(bytes.size()) + " went to RAM and not to the disk, and read back the same",
            "look for tierfs in the system log"));
  for (const Finding& finding : CheckPython(folder)) report(finding);
  for (const Finding& finding : CheckGpus(folder, bytes)) report(finding);
  const Status flushed = mount.Leave();
  report(Judge("flush", flushed ? Compare(beneath.get(), kSample, bytes) : flushed,
               "after the unmount, the disk has the same bytes",
               "check the disk's free space and `dmesg`, or try another filesystem"));
  if (!flushed) Abandon(folder);
  return {};
}

}  // namespace

void RunTrial(const std::string& parent, const Report& report) {
  std::string folder = JoinPath(parent, "tierfs-doctor-XXXXXX");
  if (mkdtemp(folder.data()) == nullptr) {
    return report({Finding::kFailed, "mount", Error{errno, "create a folder in", parent}.Message(),
                   "name a folder in which you can write"});
  }
  if (const Status tried = TryMount(folder, report); !tried) {
    report({Finding::kFailed, "mount", tried.error().Message(),
            "mend what is named above; a container may need --security-opt apparmor=unconfined"});
  }
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

}  // namespace tierfs

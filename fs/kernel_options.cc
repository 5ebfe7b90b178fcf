#include "fs/kernel_options.h"

#include <fmt/format.h>
#include <fuse.h>
#include <libmount.h>
#include <sys/mount.h>
#include <unistd.h>

#include "tiering/base/text.h"

namespace tierfs {
namespace {

bool LibfuseKnowsSymfollow() { return fuse_version() >= 317; }

// The flags of mount(2). A later word wins.
unsigned long FlagsOf(const std::vector<std::string>& words) {
  unsigned long flags = 0;
  mnt_optstr_get_flags(fmt::format("{}", fmt::join(words, ",")).c_str(), &flags,
                       mnt_get_builtin_optmap(MNT_LINUX_MAP));
  return flags;
}

Status ChangeMount(const std::string& point, unsigned long flags, const std::string& word) {
  if (mount(nullptr, point.c_str(), nullptr, flags, nullptr) == 0) return {};
  if (errno != EPERM) return Fail(errno, "apply " + word + " to", point);
  return Refuse(fmt::format("the option {} needs root{}", word,
                            word == "nosymfollow" ? ", or libfuse 3.17" : ""));
}

}  // namespace

std::vector<std::string> WordsForLibfuse(const std::string& source, const MountOptions& options) {
  std::vector<std::string> words = {"subtype=tierfs", "fsname=" + source, "default_permissions",
                                    "noatime"};
  if (options.allow_other) words.emplace_back("allow_other");
  if (options.settings.read_only) words.emplace_back("ro");
  if (options.sync) words.emplace_back("sync");
  if (options.dirsync) words.emplace_back("dirsync");
  if (!options.follows_symlinks && LibfuseKnowsSymfollow()) words.emplace_back("nosymfollow");
  words.insert(words.end(), options.kernel_flags.begin(), options.kernel_flags.end());
  // Without SELinux the kernel would refuse a label, so mount(8) leaves them out too.
  if (access("/sys/fs/selinux/enforce", F_OK) == 0) {
    for (const auto& [name, label] : options.contexts)
      words.push_back(fmt::format("{}=\"{}\"", name, label));
  }
  return words;
}

Status AdjustMount(const std::string& point, const MountOptions& options) {
  if (!options.follows_symlinks && !LibfuseKnowsSymfollow()) {
    // A remount sets every flag of the mount anew, and libfuse starts from the first two.
    std::vector<std::string> words = {"nosuid",
                                      "nodev",
                                      "noatime",
                                      "remount",
                                      "bind",
                                      "nosymfollow",
                                      options.settings.read_only ? "ro" : "rw"};
    words.insert(words.end(), options.kernel_flags.begin(), options.kernel_flags.end());
    TRY(ChangeMount(point, FlagsOf(words), "nosymfollow"));
  }
  for (const std::string& word : options.propagation)
    TRY(ChangeMount(point, FlagsOf({word}), word));
  return {};
}

}  // namespace tierfs

// The tmpfs that root's RAM tier has to itself, and that is never swapped.
//
// It is an ordinary mount, so it outlives a killed daemon. It lies below /dev, where systemd does
// not try to unmount it during a shutdown.
#pragma once

#include <string>

#include "tiering/base/error.h"

namespace tierfs {

constexpr const char* kSharedRamdir = "/dev/shm";

// True for root, except in a mount namespace that shares /dev/shm with the first process, such as
// a sandboxed service's. A tmpfs mounted there would go with the namespace, and /dev/shm does not.
bool PrefersPrivateTmpfs();
bool IsPrivateTmpfs(const std::string& folder);

// Returns the folder of the one that holds `earlier_ram_path`, or else of a new one.
Result<std::string> ProvidePrivateTmpfs(const std::string& earlier_ram_path);
// The next two do nothing unless `folder` is such a tmpfs.
// Makes it at least this large.
Status GrowPrivateTmpfs(const std::string& folder, uint64_t bytes);
// Unmounts it, unless a RAM tier is left in it.
void ReleasePrivateTmpfs(const std::string& folder);

}  // namespace tierfs

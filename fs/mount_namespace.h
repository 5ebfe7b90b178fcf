// The -N of mount(8) and umount(8).
#pragma once

#include <string>

#include "tiering/base/error.h"

namespace tierfs {

// `name` is a pid, or a namespace's file. Call it before any thread starts.
Status EnterMountNamespace(const std::string& name);

}  // namespace tierfs

// The first exchange with the kernel, in which the two agree on features.
#pragma once

#include "fs/operations.h"
#include "tiering/base/error.h"

namespace tierfs {

// Has libfuse answer INIT, and adds to the answer that a handle which bypasses the page cache may
// be mapped: libfuse can say that only from 3.17 on. Returns whether the kernel allows it.
//
// If `init` is empty, it is set to the kernel's request. Otherwise an earlier daemon has answered
// that, and only libfuse hears of it. No other thread may use the session meanwhile.
Result<bool> ShakeHands(fuse_session* session, std::string& init);

}  // namespace tierfs

// `tierfs` under the name umount.fuse.tierfs, by which umount(8) calls it.
#pragma once

namespace tierfs {

// Returns one of umount(8)'s exit codes.
int UmountHelperMain(int argc, char** argv);

}  // namespace tierfs

// Owner, mode, times and extended attributes of `name` in the folder `folder`, never following
// a symlink.
#pragma once

#include "tiering/disk/disk.h"

namespace tierfs {

Result<Stat> StatAt(int folder, const std::string& name);
Result<Xattrs> ReadXattrsAt(int folder, const std::string& name);
// Gives the second file the first one's choice of compression, which on btrfs is an xattr.
void CopyCompression(int from_folder, const std::string& from, int folder, const std::string& name);
// As Disk::SetMetadata.
Result<Stat> SetMetadataAt(int folder, const std::string& name, const Metadata& metadata);

}  // namespace tierfs

#include "cuda/formats/layout.h"

namespace tierfs::direct {

const FileKind kRawFile{.admit = [](const Buffer&) { return Status(); },
                        .order = [](std::vector<Buffer>&) {},
                        .glue = [](const Contents& contents) -> Result<Glue> {
                          return Glue(contents.buffers.size() + 1);
                        },
                        .repeats_names = true};

}  // namespace tierfs::direct

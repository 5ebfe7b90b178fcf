#include "fs/keeper/custody.h"

#include "tiering/disk/posix_file.h"

namespace tierfs {
namespace {

constexpr const char* kRemovedItems = "removed/";

struct FileInCustody {
  FileInCustody(KeeperLink& link, std::string key, std::shared_ptr<DiskFile> kept)
      : file(std::move(kept)), keepsake(link, std::move(key)) {}

  std::shared_ptr<DiskFile> file;
  Keepsake keepsake;
};

std::shared_ptr<DiskFile> AsFile(const std::shared_ptr<FileInCustody>& held) {
  return {held, held->file.get()};
}

}  // namespace

void ArrangeCustody(KeeperLink& link, Succession& succession) {
  for (auto& [key, item] : link.AllWith(kRemovedItems)) {
    const auto file = MakePosixFile(std::move(item.file), "a removed file");
    succession.in_custody[item.note.at("node")] =
        AsFile(std::make_shared<FileInCustody>(link, key, file));
  }
  succession.custody = [&link](NodeId node, std::shared_ptr<DiskFile> file) {
    const auto held =
        std::make_shared<FileInCustody>(link, link.NewKey(kRemovedItems), std::move(file));
    held->keepsake.Keep({{"node", node}}, held->file->descriptor());
    return AsFile(held);
  };
}

}  // namespace tierfs

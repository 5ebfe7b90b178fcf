// Owner, mode, times and extended attributes. Like names, they reach the disk with a flush.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

class Flusher;
class WriteThrough;

struct AttributeChanges {
  std::optional<mode_t> mode;
  std::optional<uint32_t> uid;
  std::optional<uint32_t> gid;
  std::optional<FileTime> atime;
  std::optional<FileTime> mtime;
};

class AttributeOps {
 public:
  AttributeOps(Core& core, Flusher& flusher, WriteThrough& through)
      : core_(core), flusher_(flusher), through_(through) {}

  Stat Get(NodeId id);
  Result<Stat> Set(NodeId id, const AttributeChanges& changes);

  Result<std::string> GetXattr(NodeId id, const std::string& name);
  Result<std::vector<std::string>> ListXattrs(NodeId id);
  // `flags` are those of setxattr(2). No value removes the attribute.
  Status SetXattr(NodeId id, const std::string& name, std::optional<std::string_view> value,
                  int flags);

 private:
  bool SetInTree(Model& model, Node& node, const AttributeChanges& changes);

  Core& core_;
  Flusher& flusher_;
  WriteThrough& through_;
};

}  // namespace tierfs

#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// One atomic change to the tree. It lives within one hold of the model's lock. Its end writes what
// it touched to the journal as one frame, and only then frees the RAM that the change let go of.
class Change {
 public:
  explicit Change(Model& model) : model_(model), now_(model.clock().Wall()) {}
  ~Change();
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;

  Model& model() const { return model_; }
  FileTime now() const { return now_; }
  Retired& retired() { return retired_slots_; }

  // The node's names, places or attributes have changed.
  void Touch(Node& node);
  // An entry of the folder has changed.
  void TouchFolder(Node& folder);

  // Must come before a write to the file on disk, so that recovery does not take that write for
  // someone else's.
  void ExpectEditOnDisk(Node& node);

  // The savepoint keeps the version that it has.
  void SetVersion(Node& node, std::shared_ptr<Version> version);
  void SetFallback(Node& node, std::shared_ptr<Version> version);
  // The node must have been preserved.
  void SetSealedVersion(Node& node, std::shared_ptr<Version> version);
  // Its savepoint loses its bytes, and cannot be flushed until its job is sealed again.
  void DropSealed(Node& node);
  // The disk has come to have the node's version, which was sealed.
  void DropVersion(Node& node);
  // The node has no name and is not open, so only its savepoint can need its bytes.
  void Supersede(Node& node);
  void Retire(std::shared_ptr<Version> version);
  void Retire(std::unique_ptr<Draft> draft) { retired_drafts_.push_back(std::move(draft)); }

 private:
  Model& model_;
  const FileTime now_;
  std::vector<Node*> touched_;
  std::vector<std::shared_ptr<Version>> retired_versions_;
  std::vector<std::unique_ptr<Draft>> retired_drafts_;
  Retired retired_slots_;
};

}  // namespace tierfs

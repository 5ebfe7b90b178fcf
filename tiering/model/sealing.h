// Makes savepoints: brings the sealed layer up to what programs see, less what must be held back.
// It copies pointers, and never touches the disk or drops the lock.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// A save that is still open is never sealed. These say what else stays behind with it.
struct Sealing {
  bool keeps_its_folder = false;      // If the save has made that.
  bool keeps_removals = false;        // The save may be their successor.
  bool is_in_mid_save = false;        // So it keeps its removals even if no file is open.
  bool force = false;                 // Nothing is held back but what is corrupt.
  const Picture* restored = nullptr;  // For the Past, that is a save of the jobs that it names.
  const Node* except = nullptr;       // It belongs to the next save.
};

// Seals the job and ends it. Returns the job that has what was passed over, if anything was.
Job* Seal(Model& model, Job& job, const Sealing& how = {});
// Seals these nodes ahead of their jobs. They must be all that Entangled() gives.
void SealAlone(Model& model, const std::vector<Node*>& nodes);
// The nodes, the folders above them, and all that has or had one of their names.
std::vector<Node*> Entangled(const Model& model, const std::vector<Node*>& first);

// Frees the bytes that only savepoints still need, unless a flush is about to take them. Those jobs
// cannot be flushed until they are sealed again. False if it has freed nothing.
bool DropSealedBytes(Model& model);

}  // namespace tierfs

// A save from its start until its file is in place: through a slot if it can get one, else as an
// ordinary file.
#pragma once

#include "cuda/host_work.h"
#include "cuda/plain_file.h"
#include "cuda/save_plan.h"
#include "cuda/slot_client.h"
#include "cuda/turn.h"

namespace tierfs::direct {

// Destroying it waits for the GPUs, and leaves nothing that was not committed.
class SaveRun {
 public:
  // `plan` is arranged, and outlives this.
  SaveRun(SavePlan& plan, Target target)
      : plan_(plan), target_(std::move(target)), turn_(target_) {}

  // Does all that needs the caller's thread or host buffers. Sets `warning` if the way is slow.
  // `announced` is null unless the save is a stand-in.
  Status Start(Announced* announced, std::string& warning);
  // Does the rest, on any thread.
  Status Finish();
  const Turn& turn() const { return turn_; }

 private:
  Status StartTransfers(char* file);
  Status FillSlot(std::string& warning);
  Status CommitSlot();
  Status WritePlainly();
  Result<uint32_t> WriteBuffer(const PlainFile& file, const Buffer& buffer, std::span<char> bounce);
  void SumTheRest(const std::function<std::optional<HostJob>(const Buffer&)>& job_for);

  SavePlan& plan_;
  Target target_;
  // In this order, a slot is given up after the GPUs are done with it and before the next save.
  const Turn turn_;
  std::unique_ptr<Reserved> reserved_;
  std::map<int, Transfer> transfers_;
};

}  // namespace tierfs::direct

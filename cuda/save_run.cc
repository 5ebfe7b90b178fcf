#include "cuda/save_run.h"

#include <cstring>

namespace tierfs::direct {
namespace {

constexpr uint64_t kBounceSize = 2 << 20;

}  // namespace

Status SaveRun::Start(Announced* announced, std::string& warning) {
  TRY(target_.Examine());
  Result<std::unique_ptr<Reserved>> reserved = Reserved::For(target_, plan_.size(), announced);
  if (reserved) {
    reserved_ = std::move(*reserved);
    return FillSlot(warning);
  }
  if (announced != nullptr) return Fail(reserved.error());
  warning = reserved.error().Message() +
            ", so the save is written as an ordinary file, and blocks meanwhile";
  return WritePlainly();
}

Status SaveRun::Finish() { return reserved_ ? CommitSlot() : Status(); }

Status SaveRun::StartTransfers(char* file) {
  for (const auto& [device, options] : plan_.GpusToUse()) {
    TRY_VALUE(gpu, GetGpu(device));
    TRY(transfers_.try_emplace(device, *gpu, device, options, plan_.buffers())
            .first->second.Start(file));
  }
  // A stream can still be filling pinned memory. It has finished with any other on the host.
  if (!plan_.HasPinnedBuffers()) return {};
  for (auto& [device, transfer] : transfers_) TRY(transfer.AwaitEarlierWork());
  return {};
}

// Gives a CRC to each buffer that has none, and for which there is a job.
void SaveRun::SumTheRest(const std::function<std::optional<HostJob>(const Buffer&)>& job_for) {
  std::vector<Buffer*> buffers;
  std::vector<HostJob> jobs;
  for (Buffer& buffer : plan_.buffers()) {
    const std::optional<HostJob> job = buffer.crc ? std::nullopt : job_for(buffer);
    if (!job) continue;
    buffers.push_back(&buffer);
    jobs.push_back(*job);
  }
  const std::vector<uint32_t> sums = CopyAndSum(jobs);
  for (size_t i = 0; i < sums.size(); ++i) buffers[i]->crc = sums[i];
}

Status SaveRun::FillSlot(std::string& warning) {
  MappedSlot& slot = reserved_->slot();
  slot.Populate();
  const std::span<Buffer> buffers = plan_.buffers();
  if (const auto on_gpu = std::ranges::find_if(buffers, &Buffer::OnGpu); on_gpu != buffers.end()) {
    TRY_VALUE(gpu, GetGpu(on_gpu->memory.device));
    if (const Status pinned = slot.Pin(*gpu); !pinned) {
      warning =
          "the slot cannot be pinned, so copies are slower, and block: " + pinned.error().Message();
    }
  }
  char* file = slot.bytes().data();
  TRY(StartTransfers(file));
  SumTheRest([&](const Buffer& buffer) -> std::optional<HostJob> {
    if (buffer.OnGpu()) return std::nullopt;
    return HostJob{{buffer.data, buffer.size}, file + buffer.offset};
  });
  return {};
}

Status SaveRun::CommitSlot() {
  for (auto& [device, transfer] : transfers_) TRY(transfer.Finish());
  char* file = reserved_->slot().bytes().data();
  SumTheRest([&](const Buffer& buffer) { return HostJob{{file + buffer.offset, buffer.size}}; });
  TRY_VALUE(sum, plan_.WriteGlue([&](uint64_t offset, std::span<const char> glue) {
    std::memcpy(file + offset, glue.data(), glue.size());
    return Status();
  }));
  turn_.AwaitEarlier();
  TRY(reserved_->Commit(target_, sum));
  Count(TIERFS_DIRECT_SAVES, 1);
  return {};
}

// Returns the CRC of what was written.
Result<uint32_t> SaveRun::WriteBuffer(const PlainFile& file, const Buffer& buffer,
                                      std::span<char> bounce) {
  uint32_t sum = 0;
  for (uint64_t at = 0; at < buffer.size; at += bounce.size()) {
    const std::span<char> part = bounce.first(std::min(bounce.size(), buffer.size - at));
    if (buffer.OnGpu()) {
      TRY(transfers_.at(buffer.memory.device).Fetch(buffer.data + at, part));
    } else {
      std::memcpy(part.data(), buffer.data + at, part.size());
    }
    sum = Crc32(sum, part);
    TRY(file.Write(buffer.offset + at, part));
  }
  return sum;
}

Status SaveRun::WritePlainly() {
  PlainFile file(target_);
  TRY(file.Create());
  TRY(StartTransfers(nullptr));
  std::vector<char> bounce(std::min(plan_.size(), kBounceSize));
  std::vector<uint32_t> written;
  for (const Buffer& buffer : plan_.buffers()) {
    TRY_VALUE(sum, WriteBuffer(file, buffer, bounce));
    written.push_back(sum);
  }
  // No daemon checks such a file, so what has arrived is held against the kernel's CRCs here.
  for (auto& [device, transfer] : transfers_) {
    TRY(transfer.StartSums());
    TRY(transfer.Finish());
  }
  for (size_t i = 0; i < written.size(); ++i) {
    Buffer& buffer = plan_.buffers()[i];
    if (std::exchange(buffer.crc, written[i]).value_or(written[i]) == written[i]) continue;
    return transfers_.at(buffer.memory.device)
        .gpu()
        .Blame(
            "the copy of a buffer does not match its checksum. Either it was changed during the "
            "save, or the GPU or its bus is faulty");
  }
  TRY(plan_.WriteGlue(
      [&](uint64_t offset, std::span<const char> glue) { return file.Write(offset, glue); }));
  turn_.AwaitEarlier();
  return file.Commit();
}

}  // namespace tierfs::direct

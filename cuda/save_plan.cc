#include "cuda/save_plan.h"

#include "cuda/host_work.h"
#include "tiering/base/text.h"

namespace tierfs::direct {
namespace {

constexpr uint64_t kLargestFile = uint64_t{1} << 50;  // Far from where a sum could overflow.

}  // namespace

Status SavePlan::Add(Buffer buffer) {
  if (buffer.data == nullptr && buffer.size > 0) return Invalid("a buffer's address is null");
  if (buffer.size > kLargestFile - added_bytes_) return Fail(EFBIG);
  TRY(kind_.admit(buffer));
  if (!kind_.repeats_names && !names_.insert(buffer.name).second) {
    return Invalid("two buffers have the name \"" + Printable(buffer.name) + "\"");
  }
  added_bytes_ += buffer.size;
  contents_.buffers.push_back(std::move(buffer));
  arranged_ = false;
  return {};
}

Status SavePlan::SetMetadata(const std::string& key, const std::string& value) {
  if (&kind_ != &kSafetensorsFile) return Invalid("only a safetensors file has metadata");
  contents_.metadata[key] = value;
  arranged_ = false;
  return {};
}

Status SavePlan::Arrange() {
  if (arranged_) return {};
  const cu::Driver* driver = cu::FindDriver();
  for (Buffer& buffer : contents_.buffers) {
    if (buffer.size == 0) continue;
    TRY_VALUE(memory, Locate(driver, {buffer.data, buffer.size},
                             options_.empty() ? 0 : options_.begin()->first));
    buffer.memory = memory;
  }
  kind_.order(contents_.buffers);
  TRY_VALUE(glue, kind_.glue(contents_));
  size_ = 0;
  for (size_t i = 0; i < contents_.buffers.size(); ++i) {
    Buffer& buffer = contents_.buffers[i];
    buffer.offset = size_ + glue[i].size();
    size_ = buffer.offset + buffer.size;
  }
  size_ += glue.back().size();
  arranged_ = true;
  return {};
}

bool SavePlan::HasPinnedBuffers() const {
  return std::ranges::any_of(contents_.buffers, [](const Buffer& buffer) {
    return buffer.memory.kind == Memory::kPinned;
  });
}

std::map<int, GpuOptions> SavePlan::GpusToUse() const {
  std::map<int, GpuOptions> gpus;
  if (HasPinnedBuffers()) gpus = options_;
  for (const Buffer& buffer : contents_.buffers) {
    const bool unsaid = buffer.memory.kind == Memory::kPinned && options_.empty();
    if (!buffer.OnGpu() && !unsaid) continue;
    const auto said = options_.find(buffer.memory.device);
    gpus.try_emplace(buffer.memory.device, said != options_.end() ? said->second : GpuOptions{});
  }
  for (auto& [device, options] : gpus) options.may_change = may_change_;
  return gpus;
}

Result<uint32_t> SavePlan::WriteGlue(
    const std::function<Status(uint64_t, std::span<const char>)>& write) const {
  TRY_VALUE(glue, kind_.glue(contents_));
  uint32_t sum = 0;
  uint64_t offset = 0;
  for (size_t i = 0; i < glue.size(); ++i) {
    if (!glue[i].empty()) TRY(write(offset, glue[i]));
    sum = Crc32(sum, glue[i]);
    if (i == contents_.buffers.size()) break;
    const Buffer& buffer = contents_.buffers[i];
    sum = JoinCrcs(sum, buffer.crc.value(), buffer.size);
    offset = buffer.offset + buffer.size;
  }
  return sum;
}

}  // namespace tierfs::direct

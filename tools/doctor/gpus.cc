#include "tools/doctor/gpus.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <array>
#include <memory>

#include "cuda/gpu/driver.h"
#include "cuda/include/tierfs/tierfs.h"
#include "tiering/base/fd.h"
#include "tiering/base/text.h"
#include "tools/cli/client.h"
#include "tools/cli/rows.h"

// A function of libtierfs, with the type that its header gives it.
#define TIERFS_FROM(library, name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

namespace tierfs {
namespace {

// libtierfs leaves starting CUDA, and allocating, to the program.
class Cuda {
 public:
  explicit Cuda(void* driver) : driver_(driver) {}

  // The arguments must have the very types of the parameters. An error's code is CUDA's.
  template <typename... Arguments>
  Status Call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<cu::Code (*)(Arguments...)>(dlsym(driver_, name));
    if (function == nullptr) return Refuse(fmt::format("the driver has no {}", name));
    const cu::Code code = function(arguments...);
    if (code == cu::kSuccess) return {};
    const auto describe = reinterpret_cast<decltype(cu::Driver::cuGetErrorString)>(
        dlsym(driver_, "cuGetErrorString"));
    const char* text = nullptr;
    if (describe == nullptr || describe(code, &text) != cu::kSuccess) text = "unknown error";
    return Fail(Error{.code = static_cast<int>(code),
                      .explanation = fmt::format("{} (CUDA error {} from {})", text, code, name)});
  }

 private:
  void* driver_;
};

void* OpenLibtierfs() {
  const char* name = "libtierfs.so.0";
  for (const std::string& folder : LibraryFolders()) {
    if (void* library = dlopen(JoinPath(folder, name).c_str(), RTLD_NOW)) return library;
  }
  return dlopen(name, RTLD_NOW);
}

// Returns why it took a slow path, if it did.
Result<std::string> SaveDirectly(void* library, const std::string& path, cu::Address from,
                                 size_t size) {
  tierfs_save* save = nullptr;
  const bool failed =
      TIERFS_FROM(library, tierfs_save_create)(path.c_str(), TIERFS_RAW, &save) != 0 ||
      TIERFS_FROM(library, tierfs_save_add)(save, "", reinterpret_cast<void*>(from), size) != 0 ||
      TIERFS_FROM(library, tierfs_save_wait)(save) != 0;
  const std::unique_ptr<tierfs_save, void (*)(tierfs_save*)> owner(
      save, TIERFS_FROM(library, tierfs_save_free));
  if (failed) return Refuse(TIERFS_FROM(library, tierfs_error)());
  const char* warning = TIERFS_FROM(library, tierfs_save_warning)(save);
  return warning == nullptr ? "" : warning;
}

// What it takes on the GPU goes when the process ends.
Result<std::string> CopyThrough(const Cuda& cuda, void* library, int device,
                                const std::string& path, const std::string& bytes) {
  cu::Context context = nullptr;
  cu::Address memory = 0;
  TRY(cuda.Call("cuDevicePrimaryCtxRetain", &context, device));
  TRY(cuda.Call("cuCtxPushCurrent_v2", context));
  TRY(cuda.Call("cuMemAlloc_v2", &memory, bytes.size()));
  TRY(cuda.Call("cuMemcpyHtoDAsync_v2", memory, static_cast<const void*>(bytes.data()),
                bytes.size(), cu::Stream()));
  TRY(cuda.Call("cuStreamSynchronize", cu::Stream()));
  TRY(cuda.Call("cuCtxPopCurrent_v2", &context));
  TRY_VALUE(warning, SaveDirectly(library, path, memory, bytes.size()));
  TRY_VALUE(saved, ReadWholeFile(AT_FDCWD, path));
  if (saved != bytes) return Refuse("the saved bytes differ from those sent to the GPU");
  return warning;
}

Finding CheckGpu(const Cuda& cuda, void* library, int ordinal, const std::string& folder,
                 std::string bytes) {
  const std::string subject = fmt::format("GPU {}", ordinal);
  const std::string path = fmt::format("{}/gpu-{}", folder, ordinal);
  // The slot is used again, and must not pass with the last GPU's bytes.
  for (char& byte : bytes) byte = static_cast<char>(byte + ordinal + 1);
  int device = 0;
  std::array<char, 256> model{};
  const Result<std::string> slow =
      cuda.Call("cuDeviceGet", &device, ordinal)
          .and_then([&] { return cuda.Call("cuDeviceGetName", model.data(), 255, device); })
          .and_then([&] { return CopyThrough(cuda, library, device, path, bytes); });
  unlink(path.c_str());  // A corrupt one would be held back at the flush.

  const std::string name = Printable(model.data());
  constexpr int kDeviceUnavailable = 46;  // Another process has it in exclusive mode.
  if (FailedWith(slow, cu::kOutOfMemory) || FailedWith(slow, kDeviceUnavailable)) {
    return {Finding::kWarning, subject, name + " was not tried: " + slow.error().Message(),
            "try again when it is free"};
  }
  if (!slow) {
    return {Finding::kFailed, subject, name + ": " + slow.error().Message(),
            "look for Xid lines in `dmesg`; check the card's riser and clocks"};
  }
  if (slow->empty()) return {Finding::kOk, subject, name + ": a direct save read back the same"};
  return {Finding::kWarning, subject, name + ": a save read back the same, but " + *slow,
          "none is needed for safety; saves from this GPU are slower"};
}

}  // namespace

std::vector<Finding> CheckGpus(const std::string& folder, const std::string& bytes) {
  const std::string only_gpu = "none is needed, unless you save straight from a GPU: ";
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr)
    return {{Finding::kAbsent, "CUDA", "no NVIDIA driver", only_gpu + "install it"}};
  const Cuda cuda(driver);
  int count = 0;
  const Status started =
      cuda.Call("cuInit", 0U).and_then([&] { return cuda.Call("cuDeviceGetCount", &count); });
  if (!started && !FailedWith(started, cu::kNoDevice) && !FailedWith(started, cu::kStubLibrary)) {
    return {{Finding::kWarning, "CUDA", started.error().Message(),
             "see what `nvidia-smi` says; after a driver update, reboot"}};
  }
  if (count == 0) {
    return {{Finding::kAbsent, "CUDA", "the driver finds no GPU",
             only_gpu + "check CUDA_VISIBLE_DEVICES, or Docker's --gpus"}};
  }
  void* library = OpenLibtierfs();
  if (library == nullptr) {
    return {{Finding::kAbsent, "CUDA", "libtierfs is not installed, so no GPU was tried",
             only_gpu + "build and install all of tierfs"}};
  }
  std::vector<Finding> findings = {
      {Finding::kOk, "CUDA", "the driver finds " + Count(count, "GPU", "GPUs")}};
  for (int ordinal = 0; ordinal < count; ++ordinal)
    findings.push_back(CheckGpu(cuda, library, ordinal, folder, bytes));
  TIERFS_FROM(library, tierfs_release)();
  return findings;
}

}  // namespace tierfs

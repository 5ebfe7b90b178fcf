// Fills a buffer on the GPU and saves it as safetensors, without waiting for the kernel in between.
//   nvcc save_from_gpu.cu $(pkg-config --cflags --libs tierfs) -o save_from_gpu
#include <cstdio>
#include <tierfs/tierfs.hpp>

__global__ void Ramp(float* values) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  values[index] = static_cast<float>(index);
}

static void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: save_from_gpu FILE.safetensors");
  constexpr unsigned kSide = 1024;
  constexpr size_t kSize = sizeof(float) * kSide * kSide;
  cudaStream_t stream = nullptr;
  float* values = nullptr;
  Check(cudaStreamCreate(&stream));
  Check(cudaMalloc(&values, kSize));
  Ramp<<<kSide, kSide, 0, stream>>>(values);
  Check(cudaGetLastError());

  tierfs::Save save(argv[1], TIERFS_SAFETENSORS);
  save.AddTensor("ramp", values, kSize, "F32", {kSide, kSide});
  save.SetStream(0, stream);
  save.Start();
  Check(cudaMemsetAsync(values, 0, kSize, stream));  // This comes after the copy.
  save.Wait();
  if (save.warning() != nullptr) std::fprintf(stderr, "%s\n", save.warning());
  Check(cudaFree(values));
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}

// What nvcc would declare, as far as our .cu files use it. clang-tidy cannot parse the headers of a
// toolkit that is newer than itself, and a machine may have none.
#pragma once

#include <__clang_cuda_builtin_vars.h>

#include <cstddef>

#define __CUDACC__
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __launch_bounds__(threads) __attribute__((launch_bounds(threads)))

enum cudaError_t { cudaSuccess };
using cudaStream_t = struct CUstream_st*;

extern "C" int cudaConfigureCall(unsigned, unsigned, size_t, cudaStream_t);
extern "C" int __cudaPushCallConfiguration(unsigned, unsigned, size_t, cudaStream_t);
cudaError_t cudaFree(void*);
const char* cudaGetErrorString(cudaError_t);
cudaError_t cudaGetLastError();
cudaError_t cudaMalloc(float**, size_t);
cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t);
cudaError_t cudaStreamCreate(cudaStream_t*);

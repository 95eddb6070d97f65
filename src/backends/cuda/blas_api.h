// The part of cuBLASLt that is used. A test holds it against the toolkit's headers.
#pragma once

#include "backends/cuda/api.h"

namespace oarlock::cuda::lt {

using Handle = struct OpaqueHandle*;
using Description = struct OpaqueDescription*;
using MatrixLayout = struct OpaqueLayout*;
using Preference = struct OpaquePreference*;

constexpr int kFloat32 = 0;
constexpr int kFloat64 = 1;
constexpr int kComputeFloat32 = 68;
constexpr int kComputeFloat64 = 70;

constexpr int kTransposeA = 3;  // An int32, as is the next: 1 to transpose.
constexpr int kTransposeB = 4;
constexpr int kBatchCount = 5;        // int32
constexpr int kBatchStride = 6;       // int64, in elements.
constexpr int kWorkspaceBytes = 1;    // uint64
constexpr int kReductionSchemes = 3;  // uint32
constexpr int kAlignmentA = 5;        // uint32, as are the next three.
constexpr int kAlignmentB = 6;
constexpr int kAlignmentC = 7;
constexpr int kAlignmentD = 8;
constexpr int kImplementations = 12;  // uint64

constexpr uint32_t kReduceInComputeType = 2;
constexpr uint64_t kInputTf32 = uint64_t{4} << 16;

struct Algorithm {
  uint64_t data[8];
};

struct Heuristic {
  Algorithm algorithm;
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

struct Api {
  template <class Object>
  using Setter = int(Object, int, const void*, size_t);

  gpu::Library library;
  Symbol<"cublasLtCreate", int(Handle*)> create{library};
  Symbol<"cublasLtDestroy", int(Handle)> destroy{library};
  Symbol<"cublasLtGetStatusString", const char*(int)> error_text{library};
  Symbol<"cublasLtMatmulDescCreate", int(Description*, int, int)> create_description{library};
  Symbol<"cublasLtMatmulDescSetAttribute", Setter<Description>> set_description{library};
  Symbol<"cublasLtMatmulDescDestroy", int(Description)> destroy_description{library};
  Symbol<"cublasLtMatrixLayoutCreate", int(MatrixLayout*, int, uint64_t, uint64_t, int64_t)>
      create_layout{library};
  Symbol<"cublasLtMatrixLayoutSetAttribute", Setter<MatrixLayout>> set_layout{library};
  Symbol<"cublasLtMatrixLayoutDestroy", int(MatrixLayout)> destroy_layout{library};
  Symbol<"cublasLtMatmulPreferenceCreate", int(Preference*)> create_preference{library};
  Symbol<"cublasLtMatmulPreferenceSetAttribute", Setter<Preference>> set_preference{library};
  Symbol<"cublasLtMatmulPreferenceDestroy", int(Preference)> destroy_preference{library};
  Symbol<"cublasLtMatmulAlgoGetHeuristic",
         int(Handle, Description, MatrixLayout, MatrixLayout, MatrixLayout, MatrixLayout,
             Preference, int, Heuristic*, int*)>
      choose{library};
  Symbol<"cublasLtMatmul", int(Handle, Description, const void*, const void*, MatrixLayout,
                               const void*, MatrixLayout, const void*, const void*, MatrixLayout,
                               void*, MatrixLayout, const Algorithm*, void*, size_t, StreamId)>
      multiply{library};
};

// Null if it is not installed.
const Api* api();

}  // namespace oarlock::cuda::lt

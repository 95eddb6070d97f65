// A CUDA stream, and its events. They never synchronise with the default stream.
#pragma once

#include "backends/cuda/blas.h"
#include "backends/gpu/device/driver.h"

namespace oarlock::cuda {

std::unique_ptr<gpu::Stream> create_stream(Context context, BlasLibrary& blas, bool uses_graphs);
std::unique_ptr<gpu::Marker> create_marker(Context context, bool is_timed);

}  // namespace oarlock::cuda

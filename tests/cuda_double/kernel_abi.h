// Between the double and a kernel that has been compiled for the host.
#pragma once

namespace cuda_double {

struct Triple {
  unsigned x, y, z;
};

// A kernel's library exports one, named `double_kernel`.
struct HostKernel {
  // The library fills these in.
  void (*run_thread)(void** arguments);
  int parameter_count;
  int parameter_sizes[64];  // Negative for a pointer.

  // The double fills these in.
  Triple thread, block, block_size, grid_size;
  unsigned long memory_begin, memory_size;
  void (*access)(unsigned long address, unsigned long size, unsigned long alignment, bool is_write);
  void (*barrier)();
};

}  // namespace cuda_double

// Where the time of some runs went.
#pragma once

#include <string>
#include <vector>

namespace oarlock {

// One kernel of the program, summed over its calls in all runs.
struct KernelProfile {
  std::string kernel;              // "conv.winograd"
  std::string backend;             // "cpu" or "reference"
  std::string device;              // "cpu"
  std::vector<std::string> nodes;  // The ONNX nodes whose work it does, the main one first.
  std::string shapes;              // Of its last call: "[1, 8] [8, 4] -> [1, 4]"
  int64_t calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
};

// A stretch of one thread's work on one kernel.
struct ProfileSpan {
  int kernel = 0;        // Index into Profile::kernels.
  int thread = 0;        // Numbered from 0 in order of appearance.
  bool helping = false;  // On the tiles of a kernel that another thread launched.
  double start = 0;      // In seconds since the first run began.
  double seconds = 0;
};

struct Profile {
  int runs = 0;
  int threads = 0;
  double seconds = 0;                  // Wall time of all runs.
  std::vector<KernelProfile> kernels;  // In the order of their first calls.
  std::vector<ProfileSpan> spans;      // The first million.
};

}  // namespace oarlock

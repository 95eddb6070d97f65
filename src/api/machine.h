// What this machine's processor can do. Thread-safe.
#pragma once

#include <string>
#include <vector>

namespace oarlock {

// The instruction sets that this build and this processor support, the best first.
std::vector<std::string> available_isa_names();

// The one that the device "cpu" uses.
std::string default_isa_name();

// Measures the float32 multiply-add rate of `threads` threads at once, with that instruction set.
double fma_peak_gflops(int threads);

// Measures how many gigabytes a second `threads` threads read from memory.
double read_bandwidth(int threads);

}  // namespace oarlock

// The limit that decoding is measured against.
#pragma once

namespace oarlock::cpu {

// How many gigabytes `threads` threads together read from memory in a second, at best. It takes
// about half a second, and a gigabyte.
double read_bandwidth(int threads);

}  // namespace oarlock::cpu

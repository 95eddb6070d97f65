// Finds the libraries that come with CUDA's toolkit rather than with the driver.
#pragma once

#include <string>
#include <vector>

namespace oarlock::cuda {

// What to try for lib`name`.so, best first: the newest release of CUDA that the driver can run, and
// within that NVIDIA's Python packages, since PyTorch would load those under the same name.
// `package` is the library's folder in the packages for CUDA 12.
std::vector<std::string> toolkit_candidates(const std::string& name, const std::string& package);

}  // namespace oarlock::cuda

#include "backends/cuda/toolkit.h"
#include "backends/gpu/device/environment.h"

#include <dlfcn.h>
#include <sys/auxv.h>

#include <bit>
#include <filesystem>

#include "backends/cuda/api.h"
#include "base/error.h"

namespace oarlock::cuda {
namespace {

namespace fs = std::filesystem;

// The newest release whose headers the declarations have been held against.
constexpr int kNewestRelease = 13;

int newest_usable_release() {
  try {
    return std::min(driver_version() / 1000, kNewestRelease);
  } catch (const Error&) {
    return kNewestRelease;  // Compiling needs no driver.
  }
}

// Beside Oarlock's own package, and in the environments of this program and of the shell.
std::vector<fs::path> site_packages() {
  std::vector<fs::path> folders;
  Dl_info self{};
  if (dladdr(std::bit_cast<void*>(&site_packages), &self) != 0 && self.dli_fname)
    folders.push_back(fs::path(self.dli_fname).parent_path().parent_path());
  const auto* program = std::bit_cast<const char*>(getauxval(AT_EXECFN));
  for (const fs::path& prefix : {fs::path(program ? program : "").parent_path().parent_path(),
                                 fs::path(gpu::environment_variable("VIRTUAL_ENV")),
                                 fs::path(gpu::environment_variable("CONDA_PREFIX"))}) {
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(prefix / "lib", error)) {
      if (entry.path().filename().string().starts_with("python3"))
        folders.push_back(entry.path() / "site-packages");
    }
  }
  return folders;
}

}  // namespace

std::vector<std::string> toolkit_candidates(const std::string& name, const std::string& package) {
  std::vector<std::string> candidates;
  const std::vector<fs::path> sites = site_packages();
  for (int release = newest_usable_release(); release >= kOldestDriver / 1000; --release) {
    const std::string file = fmt::format("lib{}.so.{}", name, release);
    // Never relative to the working directory, which may be anybody's.
    const auto consider = [&](const fs::path& folder) {
      std::error_code error;
      if (folder.is_absolute() && fs::exists(folder / file, error))
        candidates.push_back(folder / file);
    };
    for (const fs::path& site : sites) {
      consider(site / "nvidia" / fmt::format("cu{}", release) / "lib");
      consider(site / "nvidia" / package / "lib");
    }
    for (const char* variable : {"CUDA_HOME", "CUDA_PATH"})
      consider(fs::path(gpu::environment_variable(variable)) / "lib64");
    consider(fs::path(gpu::environment_variable("CONDA_PREFIX")) / "lib");
    candidates.push_back(file);
    consider("/usr/local/cuda/lib64");
  }
  return candidates;
}

}  // namespace oarlock::cuda

#include "base/paths.h"

#include <algorithm>
#include <filesystem>

namespace oarlock {
namespace {

namespace fs = std::filesystem;

bool lies_under(const fs::path& path, const fs::path& folder) {
  return !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
             folder.end();
}

// Empty if nothing is there.
fs::path real_path(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

}  // namespace

Neighbour find_neighbour(const std::string& file, const std::string& name) {
  if (name.empty() || name.find('\0') != std::string::npos) return {Neighbour::kInvalid, {}};
  const fs::path written = fs::path(name).lexically_normal();
  if (written.is_absolute() || *written.begin() == "..") return {Neighbour::kOutside, {}};
  const fs::path folder = real_path((fs::path(".") / file).parent_path());
  const fs::path linked_folder = real_path(file).parent_path();
  fs::path target = real_path(folder / written);
  if (target.empty()) target = real_path(linked_folder / written);
  if (target.empty()) return {Neighbour::kMissing, folder};
  const bool is_inside = lies_under(target, folder) || lies_under(target, linked_folder);
  return {is_inside ? Neighbour::kFound : Neighbour::kLinkedOutside, target};
}

}  // namespace oarlock

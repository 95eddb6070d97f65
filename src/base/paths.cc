#include "base/paths.h"

#include <dirent.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <system_error>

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

std::vector<std::string> names_in_folder(const std::string& folder, ErrorKind kind) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  while (listing) {
    errno = 0;
    const dirent* entry = readdir(listing.get());
    if (!entry) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0)
    fail(kind, "cannot list '{}': {}", folder, std::generic_category().message(errno));
  std::ranges::sort(names);
  return names;
}

}  // namespace oarlock

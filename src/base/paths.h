// Finding files: those in a folder, and one that another file names, without leaving its folder.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/error.h"

namespace oarlock {

struct Neighbour {
  enum Outcome : uint8_t {
    kFound,
    kInvalid,        // The name is empty or holds a zero.
    kOutside,        // It is absolute, or climbs out with `..`.
    kLinkedOutside,  // It leads out through a symbolic link.
    kMissing,
  };

  Outcome outcome;
  std::string path;  // With links resolved. For one that is missing, the folder.
};

// `name` is relative to the folder of `file`. If `file` is a link, the folder that it leads into
// counts as well: in the Hugging Face cache, every file is a link into one folder of blobs.
Neighbour find_neighbour(const std::string& file, const std::string& name);

// Sorted, and all of them or else an error of that kind. std::filesystem's iterator would end the
// process if an allocation failed.
std::vector<std::string> names_in_folder(const std::string& folder, ErrorKind kind);

}  // namespace oarlock

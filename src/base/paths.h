// Finding a file that another file names, without leaving that one's folder.
#pragma once

#include <cstdint>
#include <string>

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

}  // namespace oarlock

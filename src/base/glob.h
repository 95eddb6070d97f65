// Patterns over the names of nodes and values.
#pragma once

#include <fnmatch.h>

#include <string>

namespace oarlock {

// Whether `pattern` is the name itself, or a shell pattern for it in which `*` matches `/` too.
inline bool matches_glob(const std::string& pattern, const std::string& name) {
  if (pattern == name) return true;
  const bool is_whole = pattern.find('\0') == std::string::npos;
  return is_whole && fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

}  // namespace oarlock

// How the parts of the verifier refuse a program: with a model error.
#pragma once

#include "program/region.h"

namespace oarlock::verifier {

inline void require(bool holds, std::string_view problem) {
  if (!holds) fail(ErrorKind::kModel, "the program is malformed: {}", problem);
}

inline void require_below(int32_t index, size_t count, std::string_view what) {
  if (index < 0 || static_cast<size_t>(index) >= count) {
    fail(ErrorKind::kModel, "the program is malformed: there is no {} {}", what, index);
  }
}

inline void require_all_below(const Indices& indices, size_t count, std::string_view what) {
  for (const int32_t index : indices) require_below(index, count, what);
}

}  // namespace oarlock::verifier

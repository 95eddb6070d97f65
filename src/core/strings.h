// String tensors. An element is a pointer, so kernels move strings like any other 8-byte type.
//
// The text belongs to the tensor's own buffer (inputs, constants and results) or to the StringPool
// of the run that computes it. A result is cloned before the run's pool goes.
#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace oarlock {

using StringRef = const std::string*;  // Null is the empty string.

inline std::string_view text_of(StringRef ref) { return ref ? *ref : std::string_view(); }

// A tensor that owns its strings.
Tensor make_string_tensor(Shape shape, std::vector<std::string> strings);

// The elements of a dense string tensor.
std::vector<std::string> strings_of(const Tensor& tensor);

// Holds the strings that a run's kernels make.
class StringPool {
 public:
  // Thread-safe.
  StringRef add(std::string text);
  // Only while no kernel runs.
  void clear() {
    if (!strings_.empty()) strings_.clear();
  }

 private:
  std::mutex mutex_;
  std::deque<std::string> strings_;
};

}  // namespace oarlock

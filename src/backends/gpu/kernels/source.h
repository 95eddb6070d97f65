// Puts a kernel's source together from the files in code/.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backends/gpu/launch.h"

namespace oarlock::gpu {

// The text of code/NAME.cl, which the build embeds. Empty if there is none.
std::string_view embedded_code(std::string_view name);

// How the kernels spell a native type: "f32". Any other is carried as bits_type().
std::string_view value_type(DType dtype);
// The unsigned integer as wide as an element.
std::string_view bits_type(DType dtype);

// Every group is a square of this many threads a side, numbered along one axis.
int group_side(const Capabilities& capabilities);
inline int group_threads(const Capabilities& capabilities) {
  return group_side(capabilities) * group_side(capabilities);
}

class Source {
 public:
  // The last file has the entry point.
  Source(std::initializer_list<std::string_view> files) : files_(files) {}

  Source& define(std::string_view name, std::string_view value);
  Source& define(std::string_view name, int64_t value);
  // Defines T and IS_FLOAT.
  Source& computes_on(DType dtype);
  // The buffers, in the order of a launch.
  Source& reads(std::string_view name, std::string_view type);
  Source& writes(std::string_view name, std::string_view type);

  // With room for `axes` axes in the arguments.
  std::string text(const Capabilities& capabilities, int axes) const;
  size_t buffer_count() const { return buffers_.size(); }
  uint32_t written() const { return written_; }

 private:
  std::vector<std::string_view> files_;
  std::string definitions_;
  std::vector<std::pair<std::string, std::string>> buffers_;  // Name and type.
  uint32_t written_ = 0;
};

}  // namespace oarlock::gpu

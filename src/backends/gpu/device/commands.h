// Kernel launches and matrix products, written down for a stream to carry out in order.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "backends/gpu/launch.h"

namespace oarlock::gpu {

// A driver's name for an allocation: a CUdeviceptr or a cl_mem.
using Handle = uint64_t;

// A Product without its addresses.
struct ProductShape {
  struct Operand {
    bool is_transposed = false;
    int64_t leading = 0;
    int64_t batch_stride = 0;
    // The largest power of two, up to 256, that divides the bytes before each matrix and row.
    uint32_t alignment = 0;
    friend auto operator<=>(const Operand&, const Operand&) = default;
  };

  DType dtype = DType::kUnknown;
  int64_t batch = 0, rows = 0, columns = 0, depth = 0;
  Operand a, b, c;
  friend auto operator<=>(const ProductShape&, const ProductShape&) = default;
};

struct Command {
  const Function* function = nullptr;  // Null for a product, whose buffers are a, b and c.
  std::array<uint32_t, 3> groups{};
  std::array<uint32_t, 3> threads{};
  ProductShape product;
  uint32_t first_word = 0;
  uint32_t buffer_count = 0;
  uint32_t integer_count = 0;  // The offsets and the tag included.
  friend bool operator==(const Command&, const Command&) = default;
};

struct CommandList {
  std::vector<Command> commands;
  std::vector<uint64_t> words;
  Handle fault = 0;  // Every kernel's last argument.

  std::span<const Handle> buffers(const Command& command) const {
    return std::span(words).subspan(command.first_word, command.buffer_count);
  }
  // The kernel's struct, which starts with the offset into each buffer.
  std::span<const uint64_t> integers(const Command& command) const {
    return std::span(words).subspan(command.first_word + command.buffer_count,
                                    command.integer_count);
  }
};

}  // namespace oarlock::gpu

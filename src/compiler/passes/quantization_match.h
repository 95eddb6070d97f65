// Finds quantising and dequantising while they are still as the importer wrote them.
#pragma once

#include "compiler/passes/match.h"

namespace oarlock::passes {

// What was cast to give the value, or else the value itself.
Val before_cast(Val value);

// The views that end in a value, which can be taken of another source of the same shape instead.
class ViewChain {
 public:
  explicit ViewChain(Val value);

  Val source() const { return source_; }
  Val of(ir::Builder& b, Val other) const;
  // The axis of the source that becomes this one of the value, if the views only rearrange axes.
  std::optional<int> source_axis(int axis) const;

 private:
  Val source_;
  std::vector<const Node*> views_;
};

// (codes - zero_points) * scales, of which the last two are floats that broadcast to the first.
struct Dequantized {
  Val codes;        // Integers of up to 8 bits.
  Val zero_points;  // May be null.
  Val scales;
};

std::optional<Dequantized> as_dequantized(Val value);

// saturate(rint(real / scales) + zero_points) as int8 or uint8. All three are float32, and the last
// two broadcast to the first.
struct Quantized {
  Val real;
  Val scales;       // Null if `real` is scaled already.
  Val zero_points;  // May be null.
};

std::optional<Quantized> as_quantized(Val value);

// One scale and zero point for a whole 8-bit tensor, known while compiling and thereby baked in.
// The scale is positive, and ordinary enough that dequantising loses nothing.
struct Coding {
  DType dtype;
  double scale;
  double zero_point;

  friend bool operator==(const Coding&, const Coding&) = default;
};

struct Coded {
  Val codes;
  Coding coding;
};

// What a float32 value was dequantised from.
std::optional<Coded> as_coded(ir::Module& module, Val real);
std::optional<Coding> coding_of(ir::Module& module, const Quantized& quantized, DType dtype);

// Float zero points, or null for zero, as the `dtype` of their codes. Null unless that is exact.
Val integer_zero_points(ir::Builder& b, Val zero_points, DType dtype);

// min(max(rint(real / scale) + zero_point, lower), upper)
struct CodeBounds {
  Val real;
  int64_t zero_point;
  int64_t lower;
  int64_t upper;
};

// The same as `quantized` to `dtype`, with a Relu or Clip before it taken into the bounds. None
// unless there is one constant zero point, and `real` has no other user.
std::optional<CodeBounds> code_bounds(Rewriter& rewriter, const Quantized& quantized, DType dtype);

}  // namespace oarlock::passes

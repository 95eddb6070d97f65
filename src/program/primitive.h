// What a primitive is. The definitions are in primitives/, a header for each family.
//
// An operation has tensor inputs, attributes, and "dims": integer operands that may be symbolic,
// which a kernel receives evaluated. Its shape rule gives the output types and states everything
// that must hold of the shapes. What cannot be proved while compiling is checked before any kernel
// of a region runs, so kernels trust their shapes. They never trust the values in a tensor.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "program/attributes.h"
#include "program/type.h"

namespace oarlock {

// A condition on sizes.
struct ShapeCheck {
  Dim holds;  // Nonzero if it does.
  // A format string, whose two "{}" take `a` and `b`. It has static storage.
  std::string_view message;
  Dim a;
  Dim b;
};

// What a shape rule works with. Its `require` functions throw a model error if the condition is
// false whatever the symbols are, and otherwise record it if it may be.
class ShapeContext {
 public:
  ShapeContext(std::span<const Type* const> inputs, const Attributes& attributes,
               std::span<const Dim> dims)
      : attributes(attributes), dims(dims), inputs_(inputs) {}

  const Attributes& attributes;
  const std::span<const Dim> dims;

  int input_count() const { return static_cast<int>(inputs_.size()); }
  const Type& input(int index) const;

  void require_inputs(int least, int most) const;
  void require_dims(size_t count) const;
  // `what` names the operand in the message: "the weight".
  void require_rank(int input, int least, int most, std::string_view what) const;
  void require_same_dtype(int input, int other) const;
  void require_float(int input) const;
  void require_index_type(int input) const;  // int32 or int64.
  // The attribute of that name, which must lie in [0, rank).
  int axis(std::string_view name, int rank) const;

  void require(const Dim& holds, std::string_view message, const Dim& a = 0, const Dim& b = 0);
  // Gives the simpler of the two.
  Dim require_equal(const Dim& a, const Dim& b, std::string_view message);
  void require_at_most(const Dim& a, const Dim& b, std::string_view message);
  // By numpy's rules.
  Dims broadcast_shapes(const Dims& a, const Dims& b);
  void require_broadcasts_to(const Dims& from, const Dims& to);

  std::vector<ShapeCheck>& checks() { return checks_; }

 private:
  std::span<const Type* const> inputs_;
  std::vector<ShapeCheck> checks_;
};

enum PrimitiveTraits : uint32_t {
  kNoTraits = 0,
  // The output is input 0 seen through other sizes and strides. No kernel implements it.
  kIsView = 1,
  // The builder casts narrow float inputs to float32 and float32 results back, so kernels meet only
  // native types.
  kComputesWide = 2,
  // Gives other results each time, so it is neither folded nor merged.
  kIsRandom = 4,
  // Some values in its inputs are an error, so it is never moved out of an If or a Loop.
  kMayFail = 8,
  // The VM carries it out, and the builder is told its types.
  kIsControl = 16,
};

constexpr uint32_t kAllInputs = ~uint32_t{0};

struct Primitive {
  std::string_view name;
  std::vector<Type> (*infer)(ShapeContext&) = nullptr;
  uint32_t traits = kNoTraits;
  // Bit i: input i may have any strides; the last bit stands for all later inputs. Other inputs,
  // and all outputs, are dense, except for a cache that grows in place (core/growth.h).
  uint32_t strided_inputs = 0;

  bool has(PrimitiveTraits trait) const { return (traits & trait) != 0; }
  bool takes_strides(size_t input) const {
    return (strided_inputs >> (input < 31 ? input : 31)) & 1;
  }
};

struct Operation {
  const Primitive* primitive = nullptr;
  Attributes attributes;

  bool is(const Primitive& other) const { return primitive == &other; }
};

}  // namespace oarlock

// What an operation with the inputs and attributes of prim::kIntegerMatMul makes of its sums. After
// bind(), the const members may be called from several threads at once.
#pragma once

#include <optional>

#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/integer/byte_operands.h"
#include "program/primitives/integer.h"

namespace oarlock::cpu {

template <class T>
PerColumn<T> per_column(const KernelArgs& args, size_t input) {
  return {args.in<T>(input), args.shapes.inputs[input].count() > 1};
}

class IntegerResult {
 public:
  IntegerResult(const KernelRequest& request, Isa isa) : dtype_(request.outputs[0]) {
    if (dtype_ == DType::kFloat32) {
      epilogue_.emplace(request, isa, Input::kFirstExtra);
    } else if (dtype_ != DType::kInt32) {
      const auto code = [&](std::string_view name) {
        return static_cast<int32_t>(request.op.attributes.integer(name));
      };
      rounding_ = {code("zero_point"), code("lower"), code("upper")};
    }
  }

  void prepare(const KernelShapes& shapes) {
    if (epilogue_) epilogue_->prepare(shapes);
  }

  // Null unless the result is float32.
  const gemm::Epilogue* epilogue() const { return epilogue_ ? &*epilogue_ : nullptr; }
  // Of the epilogue, for one worker.
  size_t scratch_bytes() const { return epilogue_ ? epilogue_->scratch_bytes() : 0; }

  // The whole output, with its last axis as columns.
  ByteTarget bind(const KernelArgs& args) {
    ByteTarget target{.bias = per_column<int32_t>(args, Input::kBias),
                      .row_stride = args.shapes.outputs[0].dim(-1),
                      .rounding = rounding_};
    if (dtype_ == DType::kInt32) {
      target.sums = args.out<int32_t>();
      return target;
    }
    target.scales = per_column<float>(args, Input::kScales);
    if (epilogue_) {
      epilogue_->bind(args);
      target.floats = epilogue_->target();
    } else {
      target.offsets = per_column<float>(args, Input::kOffsets);
      target.codes = args.out<uint8_t>();
    }
    return target;
  }

 private:
  using Input = prim::IntegerMatMulInput;

  DType dtype_;
  std::optional<gemm::Epilogue> epilogue_;
  Rounding rounding_;
};

}  // namespace oarlock::cpu

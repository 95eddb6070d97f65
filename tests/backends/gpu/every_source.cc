#include "tests/backends/gpu/every_source.h"

#include <set>

#include "backends/gpu/kernels/kernels.h"
#include "program/primitives/indexing.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/primitives/narrow.h"
#include "program/primitives/ordering.h"
#include "program/primitives/quantized.h"
#include "program/primitives/sampling.h"
#include "program/primitives/window.h"

namespace oarlock::test {
namespace {

using enum DType;
using enum ScalarOp;

class Collector final : public gpu::Builder {
 public:
  explicit Collector(const gpu::Capabilities& capabilities) : capabilities_(capabilities) {}

  const gpu::Capabilities& capabilities() const override { return capabilities_; }
  std::shared_ptr<const gpu::Function> build(const std::string& source) override {
    sources.insert(source);
    return std::make_shared<gpu::Function>();
  }

  void add(const Operation& op, const std::vector<DType>& inputs,
           const std::vector<DType>& outputs) {
    OARLOCK_ASSERT(gpu::create_kernel({op, inputs, outputs}, *this) != nullptr);
  }

  std::set<std::string> sources;

 private:
  gpu::Capabilities capabilities_;
};

// Each operation that the type takes and each cast from it, all joined so that none is dead.
ScalarProgram everything_on(DType type, std::span<const DType> types) {
  ScalarProgram program;
  const int32_t a = program.input(0, type);
  const int32_t b = program.input(1, type);
  int32_t total = program.constant(kInt64, 1);
  const auto join = [&](int32_t value) {
    total = program.apply(kAdd, {total, program.convert(kCast, value, kInt64)});
  };
  for (auto code = static_cast<int>(kAdd); code <= static_cast<int>(kSilu); ++code) {
    const auto op = static_cast<ScalarOp>(code);
    if (accepts(op, type))
      join(arity_of(op) == 1 ? program.apply(op, {a}) : program.apply(op, {a, b}));
  }
  for (const DType to : types) {
    join(program.convert(kCast, a, to));
    join(program.convert(kSaturatingCast, a, to));
    if (info_of(to).bits == info_of(type).bits) join(program.convert(kBitcast, a, to));
  }
  join(program.apply(kSelect, {program.convert(kCast, a, kBool), b, program.constant(type, 1)}));
  program.finish(total);
  return program;
}

// Kernels ignore the attributes that are not theirs.
Operation operation(const Primitive& primitive, std::initializer_list<Attributes::Entry> own = {}) {
  Operation op{&primitive,
               {{"axis", int64_t{0}},
                {"kind", "sum"},
                {"mode", "edge"},
                {"what", "x"},
                {"epsilon", 1e-5},
                {"scale", 1.0},
                {"kernel", Ints{3}},
                {"strides", Ints{1}},
                {"dilations", Ints{1}},
                {"groups", int64_t{1}},
                {"channels", int64_t{64}},
                {"weights", "plain"}}};
  for (const auto& [name, value] : own) op.attributes.set(name, value);
  return op;
}

void add_products(Collector& all) {
  ScalarProgram epilogue;
  const int32_t sum =
      epilogue.apply(kAdd, {epilogue.input(0, kFloat32), epilogue.input(1, kFloat32)});
  epilogue.finish(
      epilogue.apply(kMax, {epilogue.apply(kGelu, {sum}), epilogue.constant(kFloat32, 0)}));
  for (Operation op : {operation(prim::kMatMul), operation(prim::kConv),
                       operation(prim::kConv, {{"groups", int64_t{64}}})}) {
    for (const DType type : {kFloat32, kFloat64, kInt64}) all.add(op, {type, type}, {type});
    op.attributes.set("epilogue", epilogue);
    all.add(op, {kFloat32, kFloat32, kFloat32}, {kFloat32});
  }
  all.add(operation(prim::kByteMatMul), {kUInt8, kInt8}, {kInt32});
  for (const prim::NarrowFormat format : {prim::NarrowFormat{kFloat16},
                                          {kUInt4, 32, kFloat32},
                                          {kUInt4, 16, kFloat32, kFloat32},
                                          {kUInt8, 48, kFloat16, kUInt8}}) {
    const DType stored = format.is_quantized() ? kUInt8 : format.element;
    all.add({&prim::kNarrowMatMul, format.attributes()}, {kFloat32, stored}, {kFloat32});
  }
}

}  // namespace

std::vector<std::string> every_source(const gpu::Capabilities& capabilities) {
  Collector all(capabilities);
  const DType types[] = {kFloat32, kFloat64, kFloat16, kBFloat16, kBool,
                         kInt8,    kUInt16,  kInt32,   kInt64,    kUInt64};
  for (const DType type : types) {
    all.add({&prim::kMap, {{"program", everything_on(type, types)}}}, {type, type}, {kInt64});
  }
  for (const DType type : {kUInt8, kFloat64}) all.add(operation(prim::kCopy), {type}, {type});
  all.add(operation(prim::kPad), {kFloat16, kFloat16}, {kFloat16});
  all.add(operation(prim::kIota), {}, {kInt64});
  all.add(operation(prim::kFromDims), {}, {kInt64});
  all.add(operation(prim::kGather), {kFloat32, kInt64}, {kFloat32});
  all.add(operation(prim::kGatherElements), {kFloat32, kInt32}, {kFloat32});
  all.add(operation(prim::kFlatIndex), {kInt64}, {kInt64});
  all.add(operation(prim::kCheckRange), {kInt32}, {kInt32});
  for (const DType type : {kFloat32, kFloat64, kInt8}) {
    for (const Primitive* primitive : {&prim::kReduce, &prim::kCumulative, &prim::kPool}) {
      all.add(operation(*primitive), {type}, {type});
    }
    all.add(operation(prim::kArgReduce), {type}, {kInt64});
    all.add(operation(prim::kTopK), {type}, {type, kInt64});
    all.add(operation(prim::kScatterElements, {{"reduction", "add"}}), {type, kInt64, type},
            {type});
    if (!is_float(type)) continue;
    for (const Primitive* primitive : {&prim::kSoftmax, &prim::kNorm, &prim::kOverlapAdd}) {
      all.add(operation(*primitive), {type}, {type});
    }
    all.add(operation(prim::kResample), {type, kInt32, type}, {type});
    all.add(operation(prim::kAttention), {type, type, type}, {type});
  }
  all.add(operation(prim::kScatterElements, {{"reduction", "none"}}), {kInt8, kInt32, kInt8},
          {kInt8});
  add_products(all);
  return {all.sources.begin(), all.sources.end()};
}

}  // namespace oarlock::test

#include "program/format/recovery.h"

#include <algorithm>
#include <optional>
#include <unordered_set>

#include "program/check_operation.h"
#include "program/format/fields.h"
#include "program/limits.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::format {
namespace {

constexpr size_t kMostSteps = 32;
// A smaller weight takes less room than its recovery.
constexpr size_t kLeastBytes = 512;

// A constant that can be had from some value, by `steps` from the last to the first.
struct Origin {
  int32_t constant;
  std::vector<RecoveryStep> steps;
};
using Origins = std::vector<Origin>;

// For a program that is one run of conversions, flips of bits and offsets of integers.
std::optional<ScalarProgram> invert(const ScalarProgram& forward) {
  ScalarProgram inverse;
  int32_t result = inverse.input(0, forward.result_type());
  for (const ScalarInstruction* last = &forward.code.back(); last->op != ScalarOp::kInput;) {
    const ScalarInstruction& operand = forward.code[last->operands[0]];
    const ScalarInstruction& other = forward.code[last->operands[1]];
    if (last->op == ScalarOp::kCast || last->op == ScalarOp::kBitcast) {
      result = inverse.convert(last->op, result, operand.dtype);
    } else if (last->op == ScalarOp::kXor && other.op == ScalarOp::kConstant) {
      result = inverse.apply(ScalarOp::kXor, {result, inverse.add(other)});
    } else if (last->op == ScalarOp::kAdd && other.op == ScalarOp::kConstant &&
               is_integer(other.dtype)) {
      result = inverse.apply(ScalarOp::kSub, {result, inverse.add(other)});
    } else {
      return {};
    }
    last = &operand;
  }
  inverse.finish(result);
  return inverse;
}

RecoveryStep slice(Ints starts, const Ints& sizes) {
  starts.insert(starts.end(), sizes.begin(), sizes.end());
  return {{&prim::kSlice, {{"steps", Ints(sizes.size(), 1)}}}, std::move(starts)};
}

// A reshape of bytes that reads them as unsigned fields of another width, the lowest bits first.
RecoveryStep as_fields(int64_t bits, Ints shape) {
  return {{&prim::kReshape, {{"bits", bits}}}, std::move(shape)};
}

bool reads_fields(const Operation& op) {
  return op.is(prim::kReshape) && op.attributes.has("bits");
}

Layout layout_of_fields(const Layout& bytes, const RecoveryStep& step) {
  const int64_t bits = step.op.attributes.integer("bits");
  if (bits != 4 && bits != 16 && bits != 32) fail_unknown("width of fields", std::to_string(bits));
  limits::check_rank(step.dims.size());
  const DType dtype = bits == 4 ? DType::kUInt8 : bits == 16 ? DType::kUInt16 : DType::kUInt32;
  Layout fields = Layout::dense(dtype, Shape(step.dims));
  if (bytes.dtype != DType::kUInt8 || fields.count() * bits != bytes.count() * 8)
    fail_malformed("a weight's fields do not fill its bytes");
  return fields;
}

Tensor read_fields(const Tensor& bytes, const RecoveryStep& step) {
  Layout layout = layout_of_fields(bytes.layout, step);
  if (layout.dtype != DType::kUInt8) return {std::move(layout), bytes.buffer, bytes.offset};
  Tensor nibbles = Tensor::allocate(layout.dtype, layout.shape);
  uint8_t* next = nibbles.data<uint8_t>();
  for (const uint8_t byte : std::span(bytes.data<uint8_t>(), bytes.count())) {
    *next++ = byte & 15;
    *next++ = byte >> 4;
  }
  return nibbles;
}

// Follows constants through one region of `prepare`, where all sizes are constants.
class RegionTracer {
 public:
  explicit RegionTracer(const Region& region)
      : region_(region), origins_(region.tensors.size()), writers_(region.tensors.size()) {}

  Origins& operator[](int32_t tensor) { return origins_[tensor]; }

  void run() {
    for (const Step& step : region_.steps) writers_[step.outputs[0]] = &step;
    // Tensors are numbered in the order in which they are computed.
    for (int32_t index = 0; index < std::ssize(region_.tensors); ++index) {
      if (writers_[index]) trace_step(*writers_[index]);
      if (region_.tensors[index].storage == Storage::kView)
        trace_view(region_.views[region_.tensors[index].index], index);
    }
  }

 private:
  Ints values_of(const Indices& integers) const {
    Ints values;
    for (const int32_t integer : integers) values.push_back(region_.integers[integer]);
    return values;
  }
  Ints shape_of(int32_t tensor) const { return values_of(region_.tensors[tensor].shape); }

  void pass_on(int32_t input, int32_t output, const std::optional<RecoveryStep>& undo) {
    for (Origin origin : origins_[input]) {
      if (undo) origin.steps.push_back(*undo);
      if (origin.steps.size() <= kMostSteps) origins_[output].push_back(std::move(origin));
    }
  }

  void trace_view(const View& view, int32_t output) {
    if (view.op.is(prim::kReshape)) {
      pass_on(view.input, output, RecoveryStep{{&prim::kReshape}, shape_of(view.input)});
    } else if (view.op.is(prim::kTranspose)) {
      const Ints& perm = view.op.attributes.ints("perm");
      Ints back(perm.size());
      for (int64_t axis = 0; axis < std::ssize(perm); ++axis) back[perm[axis]] = axis;
      pass_on(view.input, output, RecoveryStep{{&prim::kTranspose, {{"perm", back}}}});
    }
  }

  // The tensor whose elements the step seems to cut up to give bytes, or to put two in a byte, as
  // narrow weights are packed. Otherwise -1. Only the trial tells whether that is so.
  int32_t source_of_bytes(const Step& step) const {
    if (step.inputs.empty() || region_.tensors[step.outputs[0]].dtype != DType::kUInt8) return -1;
    const RegionTensor& first = region_.tensors[step.inputs[0]];
    const int64_t bytes = product(shape_of(step.outputs[0]));
    if (step.op.is(prim::kConcat)) {
      const Step* cut = writers_[first.root];
      if (!cut || !cut->op.is(prim::kMap) || cut->inputs.size() != 1) return -1;
      const DType words = region_.tensors[cut->inputs[0]].dtype;
      const bool fits =
          (words == DType::kUInt16 || words == DType::kUInt32) &&
          product(shape_of(cut->inputs[0])) * static_cast<int64_t>(size_of(words)) == bytes;
      return fits ? cut->inputs[0] : -1;
    }
    if (!step.op.is(prim::kMap) || first.storage != Storage::kView) return -1;
    const int32_t nibbles = region_.views[first.index].input;
    return first.dtype == DType::kUInt8 && product(shape_of(nibbles)) == 2 * bytes ? nibbles : -1;
  }

  void trace_step(const Step& step) {
    const int32_t output = step.outputs[0];
    Ints starts(region_.tensors[output].shape.size());
    if (const int32_t source = source_of_bytes(step); source >= 0) {
      const int64_t bits = step.op.is(prim::kMap) ? 4 : info_of(region_.tensors[source].dtype).bits;
      pass_on(source, output, as_fields(bits, shape_of(source)));
    } else if (step.op.is(prim::kCopy)) {
      pass_on(step.inputs[0], output, {});
    } else if (step.op.is(prim::kPad)) {
      starts = values_of({step.dims.begin(), step.dims.begin() + std::ssize(starts)});
      pass_on(step.inputs[0], output, slice(starts, shape_of(step.inputs[0])));
    } else if (step.op.is(prim::kConcat)) {
      const int64_t axis = step.op.attributes.integer("axis");
      std::unordered_set<int32_t> distinct;
      for (const int32_t input : step.inputs) {
        pass_on(input, output, slice(starts, shape_of(input)));
        starts[axis] += shape_of(input)[axis];
      }
      // A value joined to itself again and again would double them each time.
      std::erase_if(origins_[output],
                    [&](const Origin& origin) { return !distinct.insert(origin.constant).second; });
    } else if (step.op.is(prim::kMap) && step.inputs.size() == 1) {
      if (auto inverse = invert(step.op.attributes.program("program")))
        pass_on(step.inputs[0], output, RecoveryStep{{&prim::kMap, {{"program", *inverse}}}});
    }
  }

  const Region& region_;
  std::vector<Origins> origins_;
  std::vector<const Step*> writers_;
};

}  // namespace

TensorKey key_of(const Tensor& tensor) {
  return {tensor.buffer.get(), tensor.offset, tensor.dtype(),
          Ints(tensor.shape().begin(), tensor.shape().end())};
}

std::map<TensorKey, Recovery> find_recoveries(const Program& program) {
  std::map<TensorKey, Recovery> recoveries;
  std::vector<Origins> registers(program.prepare.register_count);
  std::vector<Origins> globals(program.globals.size());
  for (const Instruction& i : program.prepare.code) {
    if (i.opcode == Opcode::kLoadConstant) {
      const Tensor& constant = program.constants[i.b].tensor;
      if (constant.dtype() != DType::kString && constant.layout.bytes() >= kLeastBytes)
        registers[i.a] = {{i.b, {}}};
    } else if (i.opcode == Opcode::kStoreGlobal) {
      globals[i.a] = registers[i.b];
      for (const auto& [constant, steps] : globals[i.a]) {
        recoveries.try_emplace(key_of(program.constants[constant].tensor),
                               Recovery{i.a, {steps.rbegin(), steps.rend()}});
      }
    } else if (i.opcode == Opcode::kLaunch) {
      const Region& region = program.prepare.regions[i.a];
      RegionTracer tracer(region);
      for (int32_t index = 0; index < std::ssize(region.tensors); ++index) {
        const RegionTensor& tensor = region.tensors[index];
        if (tensor.storage == Storage::kRegister) tracer[index] = registers[tensor.index];
        if (tensor.storage == Storage::kGlobal) tracer[index] = globals[tensor.index];
      }
      tracer.run();
      for (const Region::Export& out : region.exports) registers[out.target] = tracer[out.tensor];
    }
  }
  return recoveries;
}

bool needs_trial(std::span<const RecoveryStep> steps) {
  return std::ranges::any_of(steps, [](const RecoveryStep& step) {
    return step.op.is(prim::kMap) || reads_fields(step.op);
  });
}

Layout check_recovery(const Layout& source, std::span<const RecoveryStep> steps) {
  if (steps.size() > kMostSteps) fail_malformed("a weight takes too many steps to recover");
  Layout layout = source;
  for (const RecoveryStep& step : steps) {
    const auto& [op, dims] = step;
    if (reads_fields(op)) {
      layout = layout_of_fields(layout, step);
      continue;
    }
    if (!op.is(prim::kReshape) && !op.is(prim::kTranspose) && !op.is(prim::kSlice) &&
        !op.is(prim::kMap)) {
      fail_unknown("way to recover a weight by", op.primitive->name);
    }
    const Type input = Type::tensor(layout.dtype, to_dims(layout.shape));
    const Type* inputs[] = {&input};
    std::vector<ShapeCheck> none;
    const Type output = apply_shape_rule(op, inputs, to_dims(dims), none)[0];
    layout = Layout::dense(output.dtype, Shape(to_constants(output.shape).value()));
  }
  return layout;
}

Tensor recover(Tensor source, std::span<const RecoveryStep> steps, Evaluator evaluator) {
  for (const RecoveryStep& step : steps) {
    const auto& [op, dims] = step;
    if (reads_fields(op)) {
      source = read_fields(source, step);
    } else if (op.is(prim::kReshape)) {
      source.layout = Layout::dense(source.dtype(), Shape(dims));
    } else {
      source = evaluator(op, {&source, 1}, dims)[0];
    }
  }
  return source;
}

}  // namespace oarlock::format

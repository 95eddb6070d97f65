// Rebuilds a region's symbolic sizes from its size code, and applies the shape rules to them.
#include <algorithm>
#include <optional>

#include "program/check_operation.h"
#include "program/limits.h"
#include "program/primitives/view_density.h"
#include "program/size_coder.h"
#include "program/verify/regions.h"
#include "program/verify/require.h"

namespace oarlock::verifier {
namespace {

// Only "{}", "{0}" and "{1}": a width could ask for gigabytes.
bool is_plain_format(std::string_view message) {
  int automatic = 0;
  int numbered = 0;
  for (size_t at = 0; (at = message.find_first_of("{}", at)) != std::string_view::npos;) {
    const std::string_view rest = message.substr(at);
    const bool is_automatic = rest.starts_with("{}");
    if (!is_automatic && !rest.starts_with("{0}") && !rest.starts_with("{1}")) return false;
    ++(is_automatic ? automatic : numbered);
    at += is_automatic ? 2 : 3;
  }
  return automatic <= 2 && (automatic == 0 || numbered == 0);
}

Dim apply(DimOp op, const Dim& a, const Dim& b, const Dim& c) {
  switch (op) {
    // clang-format off
    case DimOp::kAdd: return a + b;
    case DimOp::kMul: return a * b;
    case DimOp::kFloorDiv: return floor_div(a, b);
    case DimOp::kMin: return min(a, b);
    case DimOp::kMax: return max(a, b);
    case DimOp::kEqual: return is_equal(a, b);
    case DimOp::kLess: return is_less(a, b);
    case DimOp::kBroadcast: return broadcast(a, b);
    default: return select(a, b, c);
      // clang-format on
  }
}

// The algebra assumes things that a run does not: that nothing saturates, that divisors are not
// zero. So its result stands for an instruction only if it has simplified nothing, which is how the
// compiler's instructions are.
bool is_faithful(DimOp op, const Dims& operands, const Dim& result) {
  const DimAtom* atom = as_atom(result);
  if (atom && atom->op == op) {
    const bool commutes = op != DimOp::kFloorDiv && op != DimOp::kLess && op != DimOp::kSelect;
    if (atom->operands == operands) return true;
    if (commutes && atom->operands == Dims{operands[1], operands[0]}) return true;
  }
  const size_t left = term_count(operands[0]);
  const size_t right = term_count(operands[1]);
  if (op == DimOp::kAdd) return term_count(result) == left + right;
  return op == DimOp::kMul && left == 1 && right == 1;
}

class ShapeVerifier {
 public:
  ShapeVerifier(Region& region, const Program& program, const std::vector<bool>& holds_size)
      : region_(region),
        program_(program),
        holds_size_(holds_size),
        coder_(region, [](SymbolId) -> int32_t { fail(ErrorKind::kInternal, "unknown symbol"); }),
        dims_(region.integers.begin(), region.integers.end()),
        is_dense_(region.tensors.size(), true) {}

  void run() {
    rebuild_sizes();
    for (const SizeCheck& check : region_.checks) {
      require(is_plain_format(check.message), "a message is not fit to print");
      coder_.note_check(*dims_[check.holds]);
    }
    types_.reserve(region_.tensors.size());
    for (size_t index = 0; index < region_.tensors.size(); ++index) check_tensor(index);
    for (const Step& step : region_.steps) {
      require(step.op.primitive && !step.op.primitive->has(kIsView), "a step has no kernel");
      check_rule(step.op, step.inputs, step.outputs, step.dims,
                 step.sources.empty() ? -1 : step.sources[0]);
    }
    for (const Region::Export& out : region_.exports)
      require(is_dense_[out.tensor], "a tensor that is not dense leaves its region");
  }

 private:
  const Dim& dim_of(int32_t integer) const {
    require(dims_[integer].has_value(), "a size is used before it is computed");
    return *dims_[integer];
  }

  Dims dims_of(const Indices& integers) const {
    Dims dims;
    dims.reserve(integers.size());
    for (const int32_t integer : integers) dims.push_back(dim_of(integer));
    return dims;
  }

  void define(int32_t integer, const Dim& dim) {
    require(!dims_[integer], "a size is computed twice");
    dims_[integer] = dim;
    coder_.note_integer(dim, integer);
  }

  void rebuild_sizes() {
    std::vector<bool> is_tensor_size(dims_.size());
    for (const RegionTensor& tensor : region_.tensors) {
      for (const int32_t integer : tensor.shape) is_tensor_size[integer] = true;
    }
    for (const Region::Symbol& symbol : region_.symbols) dims_[symbol.integer].reset();
    for (const SizeInstruction& i : region_.size_code) dims_[i.target].reset();
    for (const auto& [slot, integer] : region_.symbols)
      define(integer, holds_size_[slot] ? Dim::size_symbol(slot) : Dim::value_symbol(slot));

    auto next_symbol = static_cast<SymbolId>(holds_size_.size());
    std::unordered_set<Digest, DigestHash> broadcasts;
    for (const SizeInstruction& i : region_.size_code) {
      require(i.op != DimOp::kSymbol, "a size has no operation");
      Dims operands{dim_of(i.a), dim_of(i.b)};
      if (i.op == DimOp::kSelect) operands.push_back(dim_of(i.c));
      const Dim result = apply(i.op, operands[0], operands[1], operands.back());
      bool is_known = is_faithful(i.op, operands, result);
      // The algebra takes a broadcast to be symmetric and not negative. A run checks the latter of
      // a tensor's sizes.
      if (is_known && i.op == DimOp::kBroadcast) {
        is_known =
            broadcasts.insert(result.digest()).second &&
            (is_tensor_size[i.target] || std::min(operands[0].lowest(), operands[1].lowest()) >= 0);
      }
      define(i.target, is_known ? result : Dim::value_symbol(next_symbol++));
    }
  }

  void check_tensor(size_t index) {
    const RegionTensor& tensor = region_.tensors[index];
    require(tensor.dtype != DType::kUnknown && tensor.shape.size() <= limits::kHighestRank,
            "a tensor has no valid type");
    const Type& type = types_.emplace_back(Type::tensor(tensor.dtype, dims_of(tensor.shape)));
    if (tensor.storage == Storage::kGlobal) {
      const Layout& layout = program_.globals[tensor.index].layout;
      require(type == Type::tensor(layout.dtype, to_dims(layout.shape)),
              "a weight is used as another type or shape");
    } else if (tensor.storage == Storage::kView) {
      const View& view = region_.views[tensor.index];
      require(view.op.primitive && view.op.primitive->has(kIsView), "a view is not one");
      check_rule(view.op, {view.input}, {static_cast<int32_t>(index)}, view.dims, tensor.source);
      is_dense_[index] =
          is_dense_[view.input] && keeps_density(view.op, types_[view.input].shape, type.shape);
    }
  }

  void check_rule(const Operation& op, const Indices& inputs, const Indices& outputs,
                  const Indices& dims, int32_t source) {
    SmallVector<const Type*, 8> input_types;
    for (size_t i = 0; i < inputs.size(); ++i) {
      require(is_dense_[inputs[i]] || takes_strided_input(op, i), "an operand is not dense");
      input_types.push_back(&types_[inputs[i]]);
    }
    std::vector<ShapeCheck> checks;
    std::vector<Type> inferred;
    try {
      inferred = apply_shape_rule(op, input_types, dims_of(dims), checks);
    } catch (const Error& error) {
      require(false, fmt::format("in a '{}' step, {}", op.primitive->name, error.what()));
    }
    require(inferred.size() == outputs.size(), "a step has the wrong number of outputs");
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Type& stated = types_[outputs[i]];
      require(stated.dtype == inferred[i].dtype && stated.rank() == inferred[i].rank(),
              "a step's output has the wrong type");
      for (int axis = 0; axis < stated.rank(); ++axis) {
        const Dim& size = inferred[i].shape[axis];
        const Dim same = is_equal(size, stated.shape[axis]);
        require(same != 0, "a step's output has the wrong shape");
        if (same != 1)
          checks.push_back({same, "sizes {} and {} must be equal", size, stated.shape[axis]});
      }
    }
    for (const ShapeCheck& check : checks) coder_.add_check(check, source);
  }

  Region& region_;
  const Program& program_;
  const std::vector<bool>& holds_size_;
  SizeCoder coder_;
  std::vector<std::optional<Dim>> dims_;  // Of the integers that the region came with.
  std::vector<Type> types_;
  std::vector<bool> is_dense_;
};

}  // namespace

void establish_shapes(Region& region, const Program& program, const std::vector<bool>& holds_size) {
  ShapeVerifier(region, program, holds_size).run();
}

}  // namespace oarlock::verifier

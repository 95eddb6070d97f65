// Appends nodes to a block, inferring their types. Misuse is a model error.
//
// It folds as it goes: small literals are computed, arithmetic on shapes stays symbolic, and views
// that change nothing vanish. So a call may give back a value that already exists. Axes may be
// negative everywhere, and elementwise operands broadcast.
#pragma once

#include <optional>

#include "compiler/ir/ir.h"

namespace oarlock::ir {

// An elementwise operand: a value, or a number that takes the type of the others.
struct Operand {
  Operand(Val value) : value(value) {}
  Operand(double number) : number(number) {}
  Operand(int number) : number(number) {}

  Val value = nullptr;
  double number = 0;
};

// What the body of a loop gives.
struct LoopStep {
  Val condition = nullptr;  // Null: go on.
  Vals carried;
  Vals rows;
};

class Builder {
 public:
  Builder(Module& module, std::vector<Node*>& nodes) : module_(module), nodes_(nodes) {}

  Module& module() const { return module_; }
  // What new nodes are attributed to, marked with and placed on.
  Origins origins;
  int32_t on_device = kUnmarked;
  int32_t device = kHost;

  // Any primitive but a control one. Attributes here take no negative axes.
  Vals add_node(const Primitive& primitive, Vals inputs, Attributes attributes = {},
                Dims dims = {});
  // The same, for a primitive with one output.
  Val apply(const Primitive& primitive, Vals inputs, Attributes attributes = {}, Dims dims = {});

  // Constants.
  Val constant(Tensor tensor) { return module_.constant(std::move(tensor)); }
  Val scalar(DType dtype, double value);
  Val full(const Dims& shape, DType dtype, double value);
  // An integer or bool tensor with these elements: a vector, or of the given shape.
  Val from_dims(const Dims& elements);
  Val from_dims(const Dims& elements, DType dtype, const Ints& shape);
  // One size as a scalar of any numeric type.
  Val from_dim(const Dim& element, DType dtype = DType::kInt64);
  // 0, 1, ..., count - 1 along `axis` of a tensor whose other sizes are 1.
  Val iota(const Dim& count, int axis = 0, int rank = 1);

  // The elements of a small integer or bool tensor, if they are known as Dims.
  std::optional<Dims> contents(Val x);
  // The elements of an integer tensor of fixed size. If they are not known, they are read back at
  // run time as fresh symbols. read_sizes() is for counts that cannot be negative.
  Dims read_values(Val x);
  Dims read_sizes(Val x);
  // The least element of an integer tensor of any size. It is read once, however often it is asked.
  Dim read_least(Val x);

  // Elementwise. Narrow types compute in their compute_type() and are rounded back.
  Val map(ScalarOp op, std::initializer_list<Operand> operands);
  Val map(ScalarProgram program, Vals inputs);
  Val cast(Val x, DType to, ScalarOp how = ScalarOp::kCast);
  Val add(Operand a, Operand b) { return map(ScalarOp::kAdd, {a, b}); }
  Val sub(Operand a, Operand b) { return map(ScalarOp::kSub, {a, b}); }
  Val mul(Operand a, Operand b) { return map(ScalarOp::kMul, {a, b}); }
  Val div(Operand a, Operand b) { return map(ScalarOp::kDiv, {a, b}); }
  Val min(Operand a, Operand b) { return map(ScalarOp::kMin, {a, b}); }
  Val max(Operand a, Operand b) { return map(ScalarOp::kMax, {a, b}); }
  Val equal(Operand a, Operand b) { return map(ScalarOp::kEqual, {a, b}); }
  Val less(Operand a, Operand b) { return map(ScalarOp::kLess, {a, b}); }
  Val less_equal(Operand a, Operand b) { return map(ScalarOp::kLessEqual, {a, b}); }
  Val where(Val condition, Operand a, Operand b) {
    return map(ScalarOp::kSelect, {condition, a, b});
  }

  // Movement.
  Val reshape(Val x, Dims shape);
  Val squeeze(Val x, const Ints& axes);
  Val unsqueeze(Val x, const Ints& axes);  // Axes of the result.
  Val transpose(Val x, Ints perm);
  Val move_axis(Val x, int64_t from, int64_t to);
  Val broadcast(Val x, Dims shape);
  // Starts and sizes are exact: nothing is clamped, and no start counts from the end.
  Val slice(Val x, Dims starts, const Dims& sizes, Ints steps);
  Val slice(Val x, int64_t axis, const Dim& start, const Dim& size, int64_t step = 1);
  Val concat(Vals parts, int64_t axis);
  // `fill` may be null for zero.
  Val pad(Val x, Dims before, const Dims& after, Val fill = nullptr,
          const std::string& mode = "constant");
  Val gather(Val x, Val indices, int64_t axis);

  // As numpy.matmul, vectors included.
  Val matmul(Val a, Val b);
  // `kind` as for prim::kReduce. No axes means no reduction.
  Val reduce(const std::string& kind, Val x, const Ints& axes, bool keep_dims = true);
  Val softmax(Val x, int64_t axis, bool log = false);
  // As prim::kNorm. Either of `scale` and `bias` may be null.
  Val norm(Val x, int64_t axis, double epsilon, bool center, Val scale = nullptr,
           Val bias = nullptr);

  // Control. These take and give values of any Type. A body builds with the Builder that it is
  // handed, may be called more than once, and must keep no value that it made.
  using Branch = FunctionRef<Vals(Builder&)>;
  using LoopBody = FunctionRef<LoopStep(Builder&, Val trip, const Vals& carried)>;
  // A branch that throws a model error fails when it is taken, unless both do.
  Vals branch(Val condition, Branch then_body, Branch else_body);
  // `trip_limit` and `condition` may be null. Gives the carried values, then the stacked rows.
  Vals loop(Val trip_limit, Val condition, const Vals& carried, LoopBody body);
  // Calls a registered function. Sizes of Type::kVaries in a tensor result become fresh symbols.
  Val call(const std::string& function, Vals arguments, Type result);
  // Runs `graph`, compiled at run time for its arguments.
  Vals defer(std::shared_ptr<const SourceGraph> graph, Vals arguments);

 private:
  Vals add_wide(const Primitive& primitive, Vals inputs, Attributes attributes, Dims dims);
  Node* append(const Primitive& primitive, Vals inputs, Attributes attributes = {});
  Val add_output(Node& node, Type type);
  Type with_fresh_sizes(Node& node, Type type);
  Dims read_back(Val x, bool sizes);
  Builder nested(Block& block);

  Module& module_;
  std::vector<Node*>& nodes_;
  const Builder* parent_ = nullptr;
  std::unordered_map<Val, Dims> read_back_;
  std::unordered_map<Val, Dim> least_;
};

}  // namespace oarlock::ir

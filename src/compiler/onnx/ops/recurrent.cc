// RNN, GRU and LSTM. All steps of the input are projected at once. The usual cells then run in one
// kernel, and the others as a loop.
#include <algorithm>

#include "compiler/onnx/ops/named_activation.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/selection.h"
#include "program/primitives/math.h"
#include "program/primitives/signal.h"

namespace oarlock::onnx {
namespace {

// Numbered by their gates.
enum class Cell : uint8_t { kSimple = 1, kGru = 3, kLstm = 4 };

// For T steps, a batch of B, D directions, G gates and H units.
struct Layer {
  Cell cell;
  int64_t directions = 1;
  bool reverse = false;  // Whether the last direction is.
  Dim steps, batch, units;
  std::vector<Activation> activations;  // Those of each direction in turn.
  std::optional<double> clip;
  bool couples_gates = false;
  bool resets_late = false;

  Val projected = nullptr;  // [T, B, D, G, H], with the biases that can be added there.
  Val weights = nullptr;    // [D, G, H, H]
  Val late_bias = nullptr;  // [D, H], with `resets_late`.
  Val peepholes = nullptr;  // [D, 3, H], optional.
  Val lengths = nullptr;    // [B], optional.
  Vals states;              // h, and an LSTM's c: [D, B, H].

  int64_t gates() const { return static_cast<int64_t>(cell); }
};

Strings default_activations(Cell cell) {
  if (cell == Cell::kSimple) return {"tanh"};
  if (cell == Cell::kGru) return {"sigmoid", "tanh"};
  return {"sigmoid", "tanh", "tanh"};
}

std::vector<Activation> read_activations(const NodeContext& c, const Layer& layer) {
  const Strings defaults = default_activations(layer.cell);
  const size_t count = defaults.size() * layer.directions;
  Strings names = c.strings("activations");
  // RNN's own default names two, whatever the direction.
  if (layer.cell == Cell::kSimple && names.size() == 2) names.resize(count);
  if (!names.empty() && names.size() != count) {
    fail(ErrorKind::kModel, "it needs {} activations, but has {}", count, names.size());
  }
  const Doubles alphas = c.numbers("activation_alpha");
  const Doubles betas = c.numbers("activation_beta");
  std::span<const double> next_alphas = alphas;
  std::span<const double> next_betas = betas;
  std::vector<Activation> activations;
  for (size_t i = 0; i < count; ++i) {
    activations.emplace_back(names.empty() ? defaults[i % defaults.size()] : names[i]);
    activations.back().take_alpha(next_alphas);
    activations.back().take_beta(next_betas);
  }
  return activations;
}

// The sum of the input's and the recurrence's biases, as [D, G * H], less what must be added late.
Val read_bias(const NodeContext& c, Layer& layer) {
  Builder& b = c.b;
  const Dim width = layer.gates() * layer.units;
  Val both = wide_input(c, 3, {layer.directions, 2 * width});
  if (!both) return nullptr;
  Val recurrent = b.slice(both, 1, width, width);
  if (layer.resets_late) {
    layer.late_bias = b.slice(recurrent, 1, 2 * layer.units, layer.units);
    recurrent = b.pad(b.slice(recurrent, 1, 0, 2 * layer.units), {0, 0}, {0, layer.units});
  }
  return b.add(b.slice(both, 1, 0, width), recurrent);
}

void read_weights(const NodeContext& c, Layer& layer, Val x) {
  Builder& b = c.b;
  const Dim width = layer.gates() * layer.units;
  Val w = required_wide_input(c, 1, {layer.directions, width, x->dim(2)});
  Val y = b.matmul(x, b.transpose(b.reshape(w, {layer.directions * width, x->dim(2)}), {1, 0}));
  if (Val bias = read_bias(c, layer)) y = b.add(y, b.reshape(bias, {layer.directions * width}));
  layer.projected =
      b.reshape(y, {layer.steps, layer.batch, layer.directions, layer.gates(), layer.units});
  layer.weights = b.reshape(required_wide_input(c, 2, {layer.directions, width, layer.units}),
                            {layer.directions, layer.gates(), layer.units, layer.units});
  if (Val peepholes = wide_input(c, 7, {layer.directions, 3 * layer.units})) {
    layer.peepholes = b.reshape(peepholes, {layer.directions, 3, layer.units});
  }
}

Layer read_layer(const NodeContext& c, Cell cell) {
  Builder& b = c.b;
  const bool batch_first = c.flag("layout");
  Val x = widen(b, input_of_rank(c, 0, 3));
  if (batch_first) x = b.move_axis(x, 0, 1);
  const std::string direction = choice(c, "direction", {"forward", "reverse", "bidirectional"});
  Layer layer{cell, direction == "bidirectional" ? 2 : 1, direction != "forward", x->dim(0),
              x->dim(1)};
  layer.units = input_of_rank(c, 2, 3)->dim(2);
  if (c.has("hidden_size")) layer.units = positive_integer(c, "hidden_size");
  layer.activations = read_activations(c, layer);
  if (c.has("clip")) layer.clip = c.number("clip");
  layer.couples_gates = c.flag("input_forget");
  layer.resets_late = c.flag("linear_before_reset");
  read_weights(c, layer, x);
  if (Val lengths = wide_input(c, 4, {layer.batch})) {
    layer.lengths = b.cast(lengths, DType::kInt32, ScalarOp::kSaturatingCast);
  }

  for (int index = 5; index <= (cell == Cell::kLstm ? 6 : 5); ++index) {
    Dims shape{layer.directions, layer.batch, layer.units};
    if (batch_first) std::swap(shape[0], shape[1]);
    Val state = c.has_input(index) ? wide_input(c, index, shape) : b.full(shape, x->dtype(), 0);
    layer.states.push_back(batch_first ? b.move_axis(state, 0, 1) : state);
  }
  return layer;
}

bool has_usual_cell(const Layer& layer) {
  const Strings defaults = default_activations(layer.cell);
  for (size_t i = 0; i < layer.activations.size(); ++i) {
    if (!layer.activations[i].is(defaults[i % defaults.size()])) return false;
  }
  if (layer.clip || layer.peepholes || layer.couples_gates) return false;
  return layer.cell == Cell::kLstm || layer.resets_late;
}

// Gives y [T, B, D, H] and the final states, as run_as_loops() does.
Vals run_in_kernel(Builder& b, const Layer& layer) {
  const Dim blocks = ceil_div(layer.units, prim::kPanelWidth);
  Val w = b.pad(layer.weights, Dims(4, 0), {0, 0, blocks * prim::kPanelWidth - layer.units, 0});
  w = b.reshape(w, {layer.directions, layer.gates(), blocks, prim::kPanelWidth, layer.units});
  w = b.transpose(w, {0, 2, 1, 4, 3});
  Val lengths = layer.lengths;
  if (!lengths) lengths = b.broadcast(b.from_dim(layer.steps, DType::kInt32), {layer.batch});
  const bool is_lstm = layer.cell == Cell::kLstm;
  Val extra = is_lstm ? layer.states[1] : layer.late_bias;
  if (!extra) extra = b.full({layer.directions, layer.units}, w->dtype(), 0);
  return b.add_node(prim::kRecurrent, {layer.projected, w, lengths, layer.states[0], extra},
                    {{"cell", is_lstm ? "lstm" : "gru"}, {"reverse", int64_t{layer.reverse}}});
}

// One step of one direction: x is [B, G, H], and the states are [B, H].
class Step {
 public:
  Step(Builder& b, const Layer& layer, int64_t direction, Val x)
      : b_(b), layer_(layer), direction_(direction), x_(x) {}

  Vals advance(const Vals& states) {
    if (layer_.cell == Cell::kLstm) return lstm(states[0], states[1]);
    if (layer_.cell == Cell::kGru) return {gru(states[0])};
    return {activate(0, b_.add(pick(b_, x_, 1, 0), pick(b_, recur(states[0], 0, 1), 1, 0)))};
  }

 private:
  Val own(Val parameter) { return parameter ? pick(b_, parameter, 0, direction_) : nullptr; }

  // h through the weights of some gates, as [B, count, H].
  Val recur(Val h, int64_t first, int64_t count) {
    Val w = b_.reshape(b_.slice(own(layer_.weights), 0, first, count),
                       {count * layer_.units, layer_.units});
    return b_.reshape(b_.matmul(h, b_.transpose(w, {1, 0})), {layer_.batch, count, layer_.units});
  }

  const Activation& activation(size_t index) const {
    return layer_.activations[direction_ * layer_.activations.size() / layer_.directions + index];
  }

  Val activate(size_t index, Val x) {
    if (layer_.clip) x = b_.min(b_.max(x, -*layer_.clip), *layer_.clip);
    return activation(index).apply(b_, x);
  }

  Val gru(Val h) {
    Val gates = activate(0, b_.add(b_.slice(x_, 1, 0, 2), recur(h, 0, 2)));
    Val update = pick(b_, gates, 1, 0);
    Val reset = pick(b_, gates, 1, 1);
    Val kept = pick(b_, recur(layer_.resets_late ? h : b_.mul(reset, h), 2, 1), 1, 0);
    if (layer_.resets_late) kept = b_.mul(reset, add_optional(b_, kept, own(layer_.late_bias)));
    Val candidate = activate(1, b_.add(pick(b_, x_, 1, 2), kept));
    return b_.add(b_.mul(b_.sub(1, update), candidate), b_.mul(update, h));
  }

  Vals lstm(Val h, Val c) {
    Val sums = b_.add(x_, recur(h, 0, 4));
    const auto gate = [&](int64_t index, Val memory) {
      Val peephole = layer_.peepholes ? pick(b_, own(layer_.peepholes), 0, index) : nullptr;
      Val sum = pick(b_, sums, 1, index);
      return activate(0, peephole ? b_.add(sum, b_.mul(peephole, memory)) : sum);
    };
    Val input = gate(0, c);
    Val forget = layer_.couples_gates ? b_.sub(1, input) : gate(2, c);
    c = b_.add(b_.mul(forget, c), b_.mul(input, activate(1, pick(b_, sums, 1, 3))));
    return {b_.mul(gate(1, c), activation(2).apply(b_, c)), c};
  }

  Builder& b_;
  const Layer& layer_;
  int64_t direction_;
  Val x_;
};

// The lengths as int64 [B, 1].
Val checked_lengths(Builder& b, const Layer& layer) {
  Val lengths = checked_up_to(b, layer.lengths, layer.steps, "sequence length");
  return b.unsqueeze(b.cast(lengths, DType::kInt64), {1});
}

// Gives y [T, B, H] and the final states [B, H].
Vals run_direction(Builder& outer, const Layer& layer, int64_t direction) {
  const bool backwards = layer.reverse && direction == layer.directions - 1;
  Val lengths = layer.lengths ? checked_lengths(outer, layer) : nullptr;
  Val last = outer.from_dim(layer.steps - 1);
  Vals initial;
  for (Val state : layer.states) initial.push_back(pick(outer, state, 0, direction));
  const auto body = [&](Builder& b, Val trip, const Vals& states) {
    Val time = backwards ? b.sub(last, trip) : trip;
    Val x = pick(b, b.gather(layer.projected, time, 0), 1, direction);
    Vals next = Step(b, layer, direction, x).advance(states);
    Val y = next[0];
    if (lengths) {
      Val active = b.less(time, lengths);
      y = b.where(active, y, 0);
      for (size_t i = 0; i < next.size(); ++i) next[i] = b.where(active, next[i], states[i]);
    }
    return ir::LoopStep{nullptr, next, {y}};
  };
  Vals results = outer.loop(outer.from_dim(layer.steps), nullptr, initial, body);
  std::rotate(results.begin(), results.end() - 1, results.end());
  results[0] = outer.reshape(results[0], {layer.steps, layer.batch, layer.units});
  if (backwards) results[0] = outer.slice(results[0], 0, layer.steps - 1, layer.steps, -1);
  return results;
}

Vals run_as_loops(Builder& b, const Layer& layer) {
  std::vector<Vals> parts(1 + layer.states.size());
  for (int64_t direction = 0; direction < layer.directions; ++direction) {
    const Vals results = run_direction(b, layer, direction);
    for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(results[i]);
  }
  Vals results;
  for (const Vals& part : parts) results.push_back(stack(b, part, results.empty() ? 2 : 0));
  return results;
}

template <Cell kCell>
Vals lower_recurrent(NodeContext& c) {
  Builder& b = c.b;
  const Layer layer = read_layer(c, kCell);
  Vals results = has_usual_cell(layer) ? run_in_kernel(b, layer) : run_as_loops(b, layer);
  const bool batch_first = c.flag("layout");
  results[0] = batch_first ? b.move_axis(results[0], 0, 1) : b.move_axis(results[0], 2, 1);
  for (Val& state : std::span(results).subspan(1)) {
    // An empty sequence has no last output, and ends in zeros as it does in ONNX Runtime.
    if (layer.lengths) state = b.where(b.unsqueeze(b.less(0, layer.lengths), {1}), state, 0);
    if (batch_first) state = b.move_axis(state, 0, 1);
  }
  for (Val& result : results) result = b.cast(result, c.input(0)->dtype());
  return results;
}

constexpr OperatorRow kRows[] = {
    {"RNN", lower_recurrent<Cell::kSimple>,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "output_sequence"},
    {"GRU", lower_recurrent<Cell::kGru>,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "output_sequence linear_before_reset"},
    {"LSTM", lower_recurrent<Cell::kLstm>,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "output_sequence input_forget"},
};

}  // namespace

OperatorRows recurrent_operators() { return kRows; }

}  // namespace oarlock::onnx

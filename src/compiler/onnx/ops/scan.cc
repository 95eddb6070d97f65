// Scan, as a loop that gathers one element of each scanned input a trip.
#include "compiler/onnx/ops/operands.h"

namespace oarlock::onnx {
namespace {

// A list with an entry for each of `count` values, all zero by default.
Ints one_for_each(const NodeContext& c, std::string_view name, size_t count) {
  if (!c.has(name)) return Ints(count, 0);
  Ints values = c.ints(name);
  if (values.size() != count) {
    fail(ErrorKind::kModel, "attribute '{}' must have {} entries, not {}", name, count,
         values.size());
  }
  return values;
}

// The number of states, which follow `skipped` inputs and come before the scanned ones.
int state_count(const NodeContext& c, int skipped) {
  const int64_t states = c.input_count() - skipped - positive_integer(c, "num_scan_inputs");
  if (states < 0 || states > std::ssize(c.graph("body").outputs)) {
    fail(ErrorKind::kModel,
         "num_scan_inputs does not fit the node's inputs and the body's outputs");
  }
  return static_cast<int>(states);
}

Val with_size(Builder& b, Val x, int64_t axis, const Dim& size) {
  Dims shape = x->shape();
  shape[normalize_axis(axis, x->rank())] = size;
  return with_shape(b, x, shape, "a scanned value");
}

// Gives the final states, then the body's other outputs, stacked.
Vals scan(const NodeContext& c, Builder& outer, const Vals& states, Vals scanned, const Ints& axes,
          const Ints& backwards) {
  const Dim length = scanned[0]->dim(axes[0]);
  for (size_t i = 0; i < scanned.size(); ++i) {
    scanned[i] = with_size(outer, scanned[i], axes[i], length);
  }
  Val last = outer.from_dim(length - 1);
  const auto body = [&](Builder& b, Val trip, const Vals& carried) {
    Vals arguments = carried;
    for (size_t i = 0; i < scanned.size(); ++i) {
      arguments.push_back(b.gather(scanned[i], backwards[i] ? b.sub(last, trip) : trip, axes[i]));
    }
    const Vals outputs = c.import_subgraph(b, c.graph("body"), arguments);
    const auto rows = outputs.begin() + std::ssize(carried);
    return ir::LoopStep{nullptr, {outputs.begin(), rows}, {rows, outputs.end()}};
  };
  Vals results = outer.loop(outer.from_dim(length), nullptr, states, body);
  for (size_t i = states.size(); i < results.size(); ++i) {
    Type& type = results[i]->type;
    // A scan of no elements gives empty stacks, whose element type only the file may know.
    if (type.dtype == DType::kUnknown) type.dtype = c.graph("body").outputs[i].type.dtype;
    if (type.is_ranked_tensor()) results[i] = with_size(outer, results[i], 0, length);
  }
  return results;
}

// Knowing more of the inputs is the only way to learn the rank of what the body gives.
void require_ranked(const NodeContext& c, Val result) {
  if (result->type.is_ranked_tensor()) return;
  for (int i = 0; i < c.input_count(); ++i) {
    if (c.has_input(i)) c.fixed_shape(i);
  }
  fail(ErrorKind::kModel, "cannot rearrange an output whose rank depends on the data");
}

// In opset 8, every value has a batch axis first, and each sequence has its own length.
Vals lower_batched_scan(NodeContext& c) {
  const int states = state_count(c, 1);
  Vals inputs = c.inputs(1);
  const size_t scanned_count = inputs.size() - states;
  const Ints backwards = one_for_each(c, "directions", scanned_count);
  const Dim batch = input_of_rank_at_least(c, states + 1, 2)->dim(0);
  const Dim longest = inputs[states]->dim(1);
  for (Val& input : inputs) input = with_size(c.b, input, 0, batch);
  Val lengths = wide_input(c, 0, {batch});

  Vals results = c.b.loop(c.b.from_dim(batch), nullptr, {}, [&](Builder& b, Val trip, const Vals&) {
    const Dim length = lengths ? b.read_values(b.gather(lengths, trip, 0))[0] : longest;
    Vals initial;
    Vals scanned;
    for (Val input : inputs) {
      Val item = b.gather(input, trip, 0);
      if (std::ssize(initial) < states) {
        initial.push_back(item);
      } else {
        scanned.push_back(b.slice(item, 0, 0, length));
      }
    }
    Vals rows = scan(c, b, initial, scanned, Ints(scanned_count, 0), backwards);
    for (Val& row : std::span(rows).subspan(states)) {
      require_ranked(c, row);
      Dims after(row->rank(), 0);
      after[0] = longest - length;
      row = with_size(b, b.pad(row, Dims(row->rank(), 0), after), 0, longest);
    }
    return ir::LoopStep{nullptr, {}, rows};
  });
  for (Val& result : results) {
    if (result->type.is_ranked_tensor()) result = with_size(c.b, result, 0, batch);
  }
  return results;
}

Vals lower_scan(NodeContext& c) {
  if (c.opset() < 9) return lower_batched_scan(c);
  Vals states(state_count(c, 0));
  for (int i = 0; i < std::ssize(states); ++i) states[i] = c.any_input(i);
  const Vals scanned = c.inputs(static_cast<int>(states.size()));
  Vals results = scan(c, c.b, states, scanned, one_for_each(c, "scan_input_axes", scanned.size()),
                      one_for_each(c, "scan_input_directions", scanned.size()));

  const std::span stacks = std::span(results).subspan(states.size());
  const Ints axes = one_for_each(c, "scan_output_axes", stacks.size());
  const Ints backwards = one_for_each(c, "scan_output_directions", stacks.size());
  for (size_t i = 0; i < stacks.size(); ++i) {
    if (axes[i] == 0 && !backwards[i]) continue;
    Val& rows = stacks[i];
    require_ranked(c, rows);
    if (backwards[i]) rows = c.b.slice(rows, 0, rows->dim(0) - 1, rows->dim(0), -1);
    rows = c.b.move_axis(rows, 0, axes[i]);
  }
  return results;
}

constexpr OperatorRow kRows[] = {
    {"Scan", lower_scan,
     "body num_scan_inputs directions scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions"},
};

}  // namespace

OperatorRows scan_operators() { return kRows; }

}  // namespace oarlock::onnx

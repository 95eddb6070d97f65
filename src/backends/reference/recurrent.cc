#include <cmath>

#include "backends/reference/elements.h"
#include "backends/reference/kernels.h"
#include "program/primitives/math.h"

namespace oarlock::reference {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// The sum that one gate of one unit gets from the state `h`.
double recurrent_sum(const double* w, const double* h, int64_t gates, int64_t units, int64_t gate,
                     int64_t unit) {
  const int64_t panel = unit / prim::kPanelWidth * gates + gate;
  double sum = 0;
  for (int64_t k = 0; k < units; ++k) {
    sum += h[k] * w[packed_offset(units, k, panel * prim::kPanelWidth + unit % prim::kPanelWidth)];
  }
  return sum;
}

}  // namespace

void check_sequence_lengths(std::span<const int32_t> lengths, int64_t steps) {
  for (const int32_t length : lengths) {
    if (length < 0 || length > steps) {
      fail(ErrorKind::kInput, "sequence length {} is outside 0 to {}", length, steps);
    }
  }
}

void run_recurrent(const Operation& op, const KernelArgs& args) {
  const Layout& layout = args.shapes.inputs[0];
  const int64_t batch = layout.dim(1);
  const int64_t directions = layout.dim(2);
  const int64_t gates = layout.dim(3);
  const int64_t units = layout.dim(4);
  const bool is_lstm = op.attributes.text("cell") == "lstm";
  const std::vector<double> x = read_input(args, 0);
  const std::vector<double> w = read_input(args, 1);
  const std::vector<int32_t> lengths = read_input<int32_t>(args, 2);
  check_sequence_lengths(lengths, layout.dim(0));
  std::vector<double> states = read_input(args, 3);
  std::vector<double> extra = read_input(args, 4);
  std::vector<double> y(args.shapes.outputs[0].count());

  for (int64_t line = 0; line < directions * batch; ++line) {
    const int64_t direction = line / batch;
    const int64_t length = lengths[line % batch];
    const bool backwards = op.attributes.flag("reverse") && direction == directions - 1;
    const double* weights = &w[direction * w.size() / directions];
    double* h = &states[line * units];
    for (int64_t step = 0; step < length; ++step) {
      args.parallel.check_stop();
      const int64_t time = backwards ? length - 1 - step : step;
      const int64_t row = (time * batch + line % batch) * directions + direction;
      for (int64_t unit = 0; unit < units; ++unit) {
        const auto given = [&](int gate) { return x[(row * gates + gate) * units + unit]; };
        const auto fed = [&](int gate) {
          return recurrent_sum(weights, h, gates, units, gate, unit);
        };
        const auto gate = [&](int index) { return sigmoid(given(index) + fed(index)); };
        if (is_lstm) {
          double& c = extra[line * units + unit];
          c = gate(2) * c + gate(0) * std::tanh(given(3) + fed(3));
          y[row * units + unit] = gate(1) * std::tanh(c);
        } else {
          const double update = gate(0);
          const double kept = gate(1) * (fed(2) + extra[direction * units + unit]);
          y[row * units + unit] = update * h[unit] + (1 - update) * std::tanh(given(2) + kept);
        }
      }
      std::copy_n(&y[row * units], units, h);
    }
  }
  write_output(args, y);
  write_output(args, states, 1);
  if (is_lstm) write_output(args, extra, 2);
}

void run_linear_attention(const Operation& /*op*/, const KernelArgs& args) {
  const std::span<const Layout> in = args.shapes.inputs;
  const Layout& result = args.shapes.outputs[0];
  const int64_t heads = in[2].dim(2);
  const int64_t depth = in[0].dim(3);
  const int64_t width = in[2].dim(3);
  const std::vector<double> q = read_input(args, 0);
  const std::vector<double> k = read_input(args, 1);
  const std::vector<double> v = read_input(args, 2);
  std::vector<double> state = read_input(args, 3);
  const std::vector<double> decay = read_input(args, 4);
  const auto rate = in.size() > 5 ? read_input(args, 5) : std::vector<double>();
  std::vector<double> y(result.count());

  // The columns of a state are independent.
  const auto advance = [&](int64_t batch, int64_t token, int64_t head, int64_t column) {
    const auto s = [&](int64_t i) -> double& {
      return state[((batch * heads + head) * depth + i) * width + column];
    };
    const double* key =
        k.data() + broadcast_offset(in[1], {batch, token, head * in[1].dim(2) / heads}, 1);
    double recalled = 0;
    for (int64_t i = 0; i < depth; ++i) {
      s(i) *= decay[broadcast_offset(in[4], {batch, token, head, i})];
      recalled += key[i] * s(i);
    }
    double update = v[broadcast_offset(in[2], {batch, token, head, column})];
    if (in.size() > 5)
      update = rate[broadcast_offset(in[5], {batch, token, head})] * (update - recalled);
    for (int64_t i = 0; i < depth; ++i) s(i) += key[i] * update;
    const int64_t readers = result.dim(2) / heads;
    for (int64_t reader = head * readers; reader < (head + 1) * readers; ++reader) {
      const int64_t query =
          broadcast_offset(in[0], {batch, token, reader * in[0].dim(2) / result.dim(2)}, 1);
      double& sum = y[broadcast_offset(result, {batch, token, reader, column})];
      for (int64_t i = 0; i < depth; ++i) sum += q[query + i] * s(i);
    }
  };
  Shape index(4);
  for (int64_t i = 0; i < in[2].count(); ++i, next_index(index, in[2].shape)) {
    if (index[3] == 0) args.parallel.check_stop();
    advance(index[0], index[1], index[2], index[3]);
  }
  write_output(args, y);
  write_output(args, state, 1);
}

}  // namespace oarlock::reference

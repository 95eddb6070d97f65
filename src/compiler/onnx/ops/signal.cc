// Fourier transforms, and the windows and filter banks that go with them.
#include "program/primitives/signal.h"

#include <climits>
#include <cmath>
#include <numbers>

#include "compiler/onnx/ops/operands.h"

namespace oarlock::onnx {
namespace {

constexpr double kTau = 2 * std::numbers::pi;
// Up to this length, a product with the transform's matrix beats the fast algorithm.
constexpr int64_t kMaxMatrixLength = 64;

// Cuts an axis, or fills it up with zeros.
Val fit(Builder& b, Val x, int64_t axis, const Dim& size) {
  const Dim kept = min(x->dim(axis), size);
  Dims shape = x->shape();
  Dims after(x->rank(), 0);
  const int index = normalize_axis(axis, x->rank());
  shape[index] = size;
  after[index] = size - kept;
  return b.reshape(b.pad(b.slice(x, axis, 0, kept), Dims(x->rank(), 0), after), shape);
}

// Input 0 in its compute type, with 1 or 2 parts to each number.
Val signal_input(const NodeContext& c, int least_rank, int most_rank) {
  Val x = input_of_rank(c, 0, least_rank, most_rank);
  const int64_t parts = c.fixed_size(0, -1);
  if (parts != 1 && parts != 2) {
    fail(ErrorKind::kModel, "the last axis must have size 1 (real) or 2 (complex), not {}", parts);
  }
  return widen(c.b, x);
}

// [length, 2 * bins]: the real and imaginary part of each bin of a real signal.
Tensor transform_matrix(DType dtype, int64_t length, int64_t bins) {
  Doubles values;
  for (int64_t i = 0; i < length * bins; ++i) {
    const int64_t turn = (i / bins) * (i % bins) % length;
    const double angle = kTau * static_cast<double>(turn) / static_cast<double>(length);
    // Exact zeros keep the bins that are real, real.
    const bool is_real = 2 * turn % length == 0;
    const bool is_imaginary = !is_real && 4 * turn % length == 0;
    values.push_back(is_imaginary ? 0 : std::cos(angle));
    values.push_back(is_real ? 0 : -std::sin(angle));
  }
  return Tensor::from_doubles(dtype, {length, 2 * bins}, values);
}

// Of x [..., length, 1 or 2].
Val forward_transform(Builder& b, Val x, bool onesided) {
  const Dim length = x->dim(-2);
  const Dim bins = onesided ? floor_div(length, 2) + 1 : length;
  if (x->dim(-1) == 1 && length.is_constant() && length != 0 &&
      length.constant() <= kMaxMatrixLength) {
    Dims shape = x->shape();
    shape.end()[-2] = bins;
    shape.back() = 2;
    Val matrix = b.constant(transform_matrix(x->dtype(), length.constant(), bins.constant()));
    return b.reshape(b.matmul(b.squeeze(x, {-1}), matrix), shape);
  }
  return b.apply(prim::kFourier, {x}, {}, {bins});
}

// The whole spectrum of a real signal, from the bins up to its middle.
Val mirrored(Builder& b, Val x, const Dim& length) {
  const Dim bins = floor_div(length, 2) + 1;
  x = fit(b, fit(b, x, -2, bins), -1, 2);
  Val conjugate = b.constant(Tensor::from_doubles(x->dtype(), {2}, Doubles{1, -1}));
  return b.concat({x, b.mul(b.slice(x, -2, length - bins, length - bins, -1), conjugate)}, -2);
}

Vals lower_dft(NodeContext& c) {
  Builder& b = c.b;
  Val x = signal_input(c, 2, INT_MAX);
  int64_t axis = c.opset() < 20 ? c.integer("axis", 1) : -2;
  if (c.has_input(2)) axis = c.constant_integer(2);
  if (normalize_axis(axis, x->rank()) == x->rank() - 1) {
    fail(ErrorKind::kModel, "the last axis holds the parts of a number, and cannot be transformed");
  }
  x = b.move_axis(x, axis, -2);
  const bool inverse = c.flag("inverse");
  const bool onesided = c.flag("onesided");
  Dim length = inverse && onesided ? 2 * (x->dim(-2) - 1) : x->dim(-2);
  if (c.has_input(1)) length = c.dim(1);

  Val y = nullptr;
  if (inverse) {
    x = onesided ? mirrored(b, x, length) : fit(b, x, -2, length);
    y = b.apply(prim::kFourier, {x}, {{"inverse", int64_t{1}}}, {length});
    y = b.div(onesided ? b.slice(y, -1, 0, 1) : y, b.from_dim(length, y->dtype()));
  } else {
    y = forward_transform(b, fit(b, x, -2, length), onesided);
  }
  return {b.cast(b.move_axis(y, -2, axis), c.input(0)->dtype())};
}

Vals lower_stft(NodeContext& c) {
  Builder& b = c.b;
  // PyTorch leaves the last axis off a real signal.
  Val x = c.input(0)->rank() == 2 ? b.unsqueeze(widen(b, c.input(0)), {2}) : signal_input(c, 3, 3);
  const Dim step = c.dim(1);
  Dim length = c.has_input(2) ? input_of_rank(c, 2, 1)->dim(0) : x->dim(1);
  if (c.has_input(3)) length = c.dim(3);
  const Dim is_valid = min(is_less(0, min(step, length)), is_less(length - 1, x->dim(1)));
  if (is_valid == 0) {
    fail(ErrorKind::kModel, "cannot cut a signal of length {} into frames of length {}, {} apart",
         to_string(x->dim(1)), to_string(length), to_string(step));
  }
  // What is invalid only at run time gives a negative size, which is refused.
  const Dim count = select(is_valid, floor_div(x->dim(1) - length, step) + 1, -1);
  Val starts = b.mul(b.iota(count, 0, 2), b.from_dim(step));
  Val frames = b.gather(x, b.add(starts, b.iota(length)), 1);
  if (Val window = wide_input(c, 2, {length})) frames = b.mul(frames, b.unsqueeze(window, {1}));
  return {b.cast(forward_transform(b, frames, c.flag("onesided", true)), c.input(0)->dtype())};
}

// The sum over k of coefficients[k] * cos(k * phase).
Vals cosine_window(const NodeContext& c, const Doubles& coefficients) {
  Builder& b = c.b;
  const Dim size = c.dim(0);
  Val period = b.from_dim(c.flag("periodic", true) ? size : size - 1, DType::kFloat64);
  Val turns = b.div(b.cast(b.iota(size), DType::kFloat64), period);
  Val sum = b.scalar(DType::kFloat64, coefficients[0]);
  for (size_t k = 1; k < coefficients.size(); ++k) {
    Val cosine = b.map(ScalarOp::kCos, {b.mul(turns, kTau * static_cast<double>(k))});
    sum = b.add(sum, b.mul(cosine, coefficients[k]));
  }
  return {b.cast(sum, c.dtype("output_datatype", DType::kFloat32))};
}

Vals lower_hann(NodeContext& c) { return cosine_window(c, {0.5, -0.5}); }
Vals lower_blackman(NodeContext& c) { return cosine_window(c, {0.42, -0.5, 0.08}); }
Vals lower_hamming(NodeContext& c) {
  if (c.opset() < 29) return cosine_window(c, {25.0 / 46, -21.0 / 46});
  return cosine_window(c, {c.number("alpha", 0.54), -c.number("beta", 0.46)});
}

Vals lower_mel_weight_matrix(NodeContext& c) {
  Builder& b = c.b;
  constexpr DType kReal = DType::kFloat64;
  constexpr double kCornerHertz = 700;
  const auto number = [&](int index) { return b.cast(b.reshape(c.input(index), {}), kReal); };
  // The mel scale, but for a factor that cancels.
  const auto pitch = [&](Val hertz) {
    return b.map(ScalarOp::kLog1p, {b.div(hertz, kCornerHertz)});
  };
  const Dim bands = c.dim(0);
  const Dim length = c.dim(1);
  Val lowest = pitch(number(3));
  Val step = b.div(b.sub(pitch(number(4)), lowest), b.from_dim(bands + 2, kReal));
  Val pitches = b.add(b.mul(b.cast(b.iota(bands + 2), kReal), step), lowest);
  Val hertz = b.mul(b.map(ScalarOp::kExpm1, {pitches}), kCornerHertz);
  Val edges =
      b.map(ScalarOp::kFloor, {b.div(b.mul(hertz, b.from_dim(length + 1, kReal)), number(2))});

  Val left = b.slice(edges, 0, 0, bands);
  Val peak = b.slice(edges, 0, 1, bands);
  Val right = b.slice(edges, 0, 2, bands);
  Val bin = b.cast(b.iota(floor_div(length, 2) + 1, 0, 2), kReal);
  Val foot = b.where(b.less(bin, peak), left, right);
  Val slope = b.where(b.equal(foot, peak), 0, b.div(b.sub(bin, foot), b.sub(peak, foot)));
  Val weights = b.where(b.equal(bin, peak), 1, b.where(b.less(0, slope), slope, 0));
  return {b.cast(weights, c.dtype("output_datatype", DType::kFloat32))};
}

constexpr OperatorRow kRows[] = {
    {"DFT", lower_dft, "axis inverse onesided"},
    {"STFT", lower_stft, "onesided"},
    {"HannWindow", lower_hann, "output_datatype periodic"},
    {"HammingWindow", lower_hamming, "alpha beta output_datatype periodic"},
    {"BlackmanWindow", lower_blackman, "output_datatype periodic"},
    {"MelWeightMatrix", lower_mel_weight_matrix, "output_datatype"},
};

}  // namespace

OperatorRows signal_operators() { return kRows; }

}  // namespace oarlock::onnx

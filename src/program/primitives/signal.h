// Primitives that work along a sequence: recurrences and the Fourier transform.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// (x [T, B, D, G, H], w, lengths [B]: int32, h [D, B, H], extra) -> (y [T, B, D, H], h[, c]).
// Runs D directions of a recurrent layer with G gates, on inputs that are already projected. The
// last direction runs backwards if `reverse` (flag). Steps from a sequence's length on give zeros
// and leave its state alone; a length outside [0, T] is an input error.
//
// w is [D, ceil(H / 16), G, H, 16]: for each 16 units, a panel for each gate. With s = h w:
//   cell "lstm": the gates are i, o, f, g, and extra is c [D, B, H]. With a = x + s,
//     c = sigmoid(a_f) * c + sigmoid(a_i) * tanh(a_g), and h = sigmoid(a_o) * tanh(c).
//   cell "gru": the gates are z, r, n, and extra is a bias [D, H]. With z = sigmoid(x_z + s_z),
//     h = z * h + (1 - z) * tanh(x_n + sigmoid(x_r + s_r) * (s_n + bias)).
extern const Primitive kRecurrent;

// (q [B, T, Q, K], k [B, T, G, K], v [B, T, H, V], state [B, H, K, V], decay [B, T, H, K or 1],
// optional rate [B, T, H]) -> (y [B, T, max(Q, H), V], state). For each token and state head,
//   S = decay * S;  u = rate * (v - k S), or v without a rate;  S += outer(k, u);  y = q S.
// Where one operand has fewer heads than another, adjacent heads share them.
extern const Primitive kLinearAttention;

// (x [..., n, 1 or 2]) -> [..., bins, 2]; inverse (flag); dims: bins, at most n. The first bins of
// the discrete Fourier transform of each run of n real or complex numbers. The inverse is not
// divided by n.
extern const Primitive kFourier;

}  // namespace oarlock::prim

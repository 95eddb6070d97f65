// The steps that the attention operators share. Heads are laid out as [B, heads, tokens, width].
#pragma once

#include <limits>

#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

// [B, T, heads * width] as [B, T, heads, width].
Val unpack_heads(Builder& b, Val x, const Dim& heads);
// [B, T, heads * width] as [B, heads, T, width].
Val split_heads(Builder& b, Val x, const Dim& heads);
// [B, T, heads, width] as [B, T, heads * width].
Val pack_heads(Builder& b, Val x);

// Which keys each query may see: those from `left` before its own position to `right` after it,
// where a negative bound is none. The first query is at `offset`: int64, a scalar or [B, 1, 1, 1].
// Null if there is no bound.
Val visible_band(Builder& b, const Dim& queries, const Dim& keys, Val offset, int64_t left,
                 int64_t right);

// 0 where `visible`, and `hidden` elsewhere. Null stays null.
Val as_bias(Builder& b, Val visible, DType dtype, double hidden = kMasked);

// softmax(cap(scale * q k^T) + bias) v, where adjacent query heads share a key and value head.
struct Attention {
  Val q = nullptr;
  Val k = nullptr;
  Val v = nullptr;
  Val bias = nullptr;           // Optional. Broadcasts to [B, heads, queries, keys].
  std::optional<double> scale;  // By default, 1 / sqrt(width).
  double softcap = 0;           // None unless positive.

  // The whole result, as [B, queries, heads, width]: in one kernel, unless there is a cap.
  Val result(Builder& b) const;

  // The steps, for operators that expose or change them.
  Val scores(Builder& b) const;
  Val capped(Builder& b, Val scores) const;
  Val biased(Builder& b, Val scores) const;
  Val weighted_values(Builder& b, Val weights) const;
};

// Rotates pairs of the first 2 * R elements of x [..., width]. `cos` and `sin` broadcast to
// [..., R]. A pair is adjacent if `interleaved`, and otherwise R apart.
Val rotate_pairs(Builder& b, Val x, Val cos, Val sin, bool interleaved);

}  // namespace oarlock::onnx

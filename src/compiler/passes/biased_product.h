// Matches a product, alone or with a bias added to it. A pure function.
#pragma once

#include "compiler/passes/match.h"
#include "compiler/passes/rewriter.h"
#include "program/primitives/math.h"

namespace oarlock::passes {

struct BiasedProduct {
  const Node* product = nullptr;  // Null if the value is neither.
  Val bias = nullptr;
};

// `as_product` gives the node of a product that nothing else uses, or null. `fits` says whether a
// value can be the bias of those sums.
inline BiasedProduct as_biased_product(const Rewriter& rewriter, Val value,
                                       const Node* (*as_product)(const Rewriter&, Val),
                                       bool (*fits)(Val bias, Val sums)) {
  BiasedProduct found{as_product(rewriter, value)};
  if (!rewriter.sole(value, prim::kMap)) return found;
  found.bias = match_either_way(value, ScalarOp::kAdd, [&](Val sums, Val bias) -> Val {
    found.product = fits(bias, sums) ? as_product(rewriter, sums) : nullptr;
    return found.product ? bias : nullptr;
  });
  return found;
}

}  // namespace oarlock::passes

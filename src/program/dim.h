// Symbolic integers: sizes, and the contents of small integer tensors.
//
// A Dim is a polynomial, in a canonical form, over atoms: symbols and the few operations that are
// not polynomial. Equal Dims are equal for every value of their symbols; unequal ones may still be.
// Dims are immutable and cheap to copy. Arithmetic saturates. Nothing here recurses on the depth of
// an expression, which grows with the depth of a graph.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/hash.h"

namespace oarlock {

using SymbolId = int32_t;

struct DimAtom;
struct DimPolynomial;

class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}
  explicit Dim(std::shared_ptr<const DimPolynomial> polynomial)
      : polynomial_(std::move(polynomial)) {}

  // A symbol that is the size of some axis, and so not negative.
  static Dim size_symbol(SymbolId id);
  // A symbol that may be any integer.
  static Dim value_symbol(SymbolId id);

  bool is_constant() const { return !polynomial_; }
  int64_t constant() const;  // Must be constant.
  std::optional<SymbolId> as_symbol() const;
  const DimPolynomial* polynomial() const { return polynomial_.get(); }

  // Bounds that hold whatever the symbols are.
  int64_t lowest() const;
  int64_t highest() const;
  // A typical value, to compare sizes that are not known yet.
  int64_t estimate() const;
  Digest digest() const;

  friend bool operator==(const Dim& a, const Dim& b);

 private:
  int64_t constant_ = 0;
  std::shared_ptr<const DimPolynomial> polynomial_;
};

using Dims = std::vector<Dim>;

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
Dim product(std::span<const Dim> dims);

// Dividing by zero gives zero, except that a common symbolic factor cancels first.
Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
Dim floor_mod(const Dim& a, const Dim& b);
// a / b, if b visibly divides a.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
// 1 or 0.
Dim is_equal(const Dim& a, const Dim& b);
Dim is_less(const Dim& a, const Dim& b);
Dim select(const Dim& condition, const Dim& if_nonzero, const Dim& if_zero);
// The size that two axes broadcast to, given that they do.
Dim broadcast(const Dim& a, const Dim& b);

std::string to_string(const Dim& dim);
std::string to_string(const Dims& dims);

Dims to_dims(std::span<const int64_t> values);
// The values, if every one is constant.
std::optional<std::vector<int64_t>> to_constants(std::span<const Dim> dims);

}  // namespace oarlock

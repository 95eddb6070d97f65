#include "program/size_coder.h"

namespace oarlock {

int32_t SizeCoder::new_integer(int64_t value) {
  region_.integers.push_back(value);
  return static_cast<int32_t>(region_.integers.size() - 1);
}

int32_t SizeCoder::compute(DimOp op, int32_t a, int32_t b, int32_t c) {
  region_.size_code.push_back({op, new_integer(), a, b, c});
  return region_.size_code.back().target;
}

// Its operands' atoms have integers already.
int32_t SizeCoder::integer_of(const DimAtom& atom) {
  if (atom.op == DimOp::kSymbol) {
    region_.symbols.push_back({slot_of_(atom.symbol), new_integer()});
    return region_.symbols.back().integer;
  }
  const Indices operands = integers_of(atom.operands);
  return compute(atom.op, operands[0], operands[1], operands.back());
}

int32_t SizeCoder::integer_of(const DimPolynomial& polynomial) {
  int32_t sum = -1;
  for (const DimTerm& term : polynomial.terms) {
    int32_t product =
        term.coefficient == 1 && !term.factors.empty() ? -1 : integer_of(term.coefficient);
    for (const auto& atom : term.factors) {
      const int32_t factor = integers_.at(atom->facts.digest);
      product = product < 0 ? factor : compute(DimOp::kMul, product, factor);
    }
    sum = sum < 0 ? product : compute(DimOp::kAdd, sum, product);
  }
  return sum;
}

int32_t SizeCoder::integer_of(const Dim& dim) {
  if (const auto found = integers_.find(dim.digest()); found != integers_.end())
    return found->second;
  visit_atoms(
      dim, [&](const DimAtom& atom) { return integers_.contains(atom.facts.digest); },
      [&](const DimAtom& atom) { integers_.emplace(atom.facts.digest, integer_of(atom)); });
  const int32_t integer =
      dim.is_constant() ? new_integer(dim.constant()) : integer_of(*dim.polynomial());
  return integers_[dim.digest()] = integer;
}

Indices SizeCoder::integers_of(const Dims& dims) {
  Indices integers;
  for (const Dim& dim : dims) integers.push_back(integer_of(dim));
  return integers;
}

void SizeCoder::add_check(const ShapeCheck& check, int32_t source) {
  if (!checked_.insert(check.holds.digest()).second) return;
  region_.checks.push_back({integer_of(check.holds), integer_of(check.a), integer_of(check.b),
                            std::string(check.message), source});
}

void SizeCoder::note_integer(const Dim& dim, int32_t integer) {
  integers_.emplace(dim.digest(), integer);
  if (const DimAtom* atom = as_atom(dim)) integers_.emplace(atom->facts.digest, integer);
}

}  // namespace oarlock

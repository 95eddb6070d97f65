#include "program/dim.h"

#include <algorithm>

#include "base/error.h"
#include "base/math.h"
#include "program/dim_atoms.h"

namespace oarlock {
namespace {

using AtomPtr = std::shared_ptr<const DimAtom>;
using Terms = std::vector<DimTerm>;

constexpr int64_t kLargestSize = int64_t{1} << 48;  // As Layout enforces.
constexpr int64_t kTypicalSize = 24;
// Beyond these a sum or product stays unexpanded, which bounds the cost of every operation.
constexpr size_t kMaxTerms = 32;
constexpr size_t kMaxFactors = 16;

bool atom_less(const AtomPtr& a, const AtomPtr& b) { return a->facts.digest < b->facts.digest; }

bool term_less(const DimTerm& a, const DimTerm& b) {
  return std::ranges::lexicographical_compare(a.factors, b.factors, atom_less);
}

Terms terms_of(const Dim& dim) {
  if (!dim.is_constant()) return dim.polynomial()->terms;
  return dim.constant() == 0 ? Terms{} : Terms{{dim.constant(), {}}};
}

// A bound that has saturated stands for infinity, which nothing added to it may bring back.
int64_t add_bound(int64_t a, int64_t b, int64_t infinity) {
  return a == infinity || b == infinity ? infinity : saturating_add(a, b);
}

void add_range(DimFacts& sum, const DimFacts& other) {
  sum.lowest = add_bound(sum.lowest, other.lowest, kInt64Min);
  sum.highest = add_bound(sum.highest, other.highest, kInt64Max);
  sum.estimate = saturating_add(sum.estimate, other.estimate);
}

void multiply_range(DimFacts& facts, const DimFacts& other) {
  const auto [lowest, highest] = std::minmax(
      {saturating_mul(facts.lowest, other.lowest), saturating_mul(facts.lowest, other.highest),
       saturating_mul(facts.highest, other.lowest), saturating_mul(facts.highest, other.highest)});
  facts.lowest = lowest == -kInt64Max ? kInt64Min : lowest;
  facts.highest = highest;
  facts.estimate = saturating_mul(facts.estimate, other.estimate);
}

DimFacts facts_of(const Dim& dim) { return {{}, dim.lowest(), dim.highest(), dim.estimate()}; }

Dim from_terms(Terms terms) {
  std::sort(terms.begin(), terms.end(), term_less);
  auto polynomial = std::make_shared<DimPolynomial>();
  Terms& merged = polynomial->terms;
  for (DimTerm& term : terms) {
    if (!merged.empty() && !term_less(merged.back(), term)) {
      merged.back().coefficient = saturating_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const DimTerm& term) { return term.coefficient == 0; });
  if (merged.empty()) return 0;
  if (merged.back().factors.empty()) return merged.back().coefficient;

  Hasher hasher;
  for (const DimTerm& term : merged) {
    hasher.add(term.coefficient).add(term.factors.size());
    DimFacts range = facts_of(term.coefficient);
    for (const AtomPtr& factor : term.factors) {
      hasher.add(factor->facts.digest);
      multiply_range(range, factor->facts);
    }
    add_range(polynomial->facts, range);
  }
  polynomial->facts.digest = hasher.finish();
  return Dim(std::move(polynomial));
}

Dim make_atom(DimOp op, Dims operands, int64_t lowest, int64_t highest, SymbolId symbol = 0) {
  if (lowest == highest) return lowest;
  auto atom = std::make_shared<DimAtom>();
  Hasher hasher;
  hasher.add(op).add(symbol);
  for (const Dim& operand : operands) hasher.add(operand.digest());
  const int64_t estimate = op == DimOp::kSymbol
                               ? kTypicalSize
                               : evaluate(op, operands[0].estimate(), operands[1].estimate(),
                                          operands.back().estimate());
  atom->op = op;
  atom->symbol = symbol;
  atom->operands = std::move(operands);
  atom->facts = {hasher.finish(), lowest, highest, estimate};
  return from_terms({{1, {std::move(atom)}}});
}

Dims ordered(const Dim& a, const Dim& b) {
  return a.digest() < b.digest() ? Dims{a, b} : Dims{b, a};
}

// Whether `whole` is `op(part, ...)`, looking a few levels down.
bool includes(const Dim& whole, DimOp op, const Dim& part, int levels = 3) {
  const DimAtom* atom = as_atom(whole);
  if (!atom || atom->op != op || levels == 0) return false;
  return std::ranges::any_of(atom->operands, [&](const Dim& operand) {
    return operand == part || includes(operand, op, part, levels - 1);
  });
}

bool never_above(const Dim& a, const Dim& b) {
  return a.highest() <= b.lowest() || (b - a).lowest() >= 0 || includes(a, DimOp::kMin, b) ||
         includes(b, DimOp::kMax, a);
}

bool always_below(const Dim& a, const Dim& b) {
  return a.highest() < b.lowest() || (b - a).lowest() > 0;
}

// Whether `a` is min(b, c) with c > 1, as in a table of positions sliced to a sequence's length.
// Such a size is 1 only if b is, so the two broadcast to b.
bool is_capped(const Dim& a, const Dim& b) {
  const DimAtom* atom = as_atom(a);
  if (!atom || atom->op != DimOp::kMin) return false;
  const Dims& operands = atom->operands;
  return (operands[0] == b && operands[1].lowest() > 1) ||
         (operands[1] == b && operands[0].lowest() > 1);
}

std::optional<DimTerm> divide_term(const DimTerm& a, const DimTerm& b) {
  if (b.coefficient != -1 && a.coefficient % b.coefficient != 0) return {};
  if (!std::ranges::includes(a.factors, b.factors, atom_less)) return {};
  DimTerm quotient{floor_div(a.coefficient, b.coefficient), {}};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(quotient.factors),
                              atom_less);
  return quotient;
}

bool lower_degree(const DimTerm& a, const DimTerm& b) {
  return a.factors.size() != b.factors.size() ? a.factors.size() < b.factors.size()
                                              : term_less(a, b);
}

Dim divide_by_constant(const Dim& a, int64_t divisor) {
  Terms whole;
  Terms rest;
  int64_t offset = 0;
  for (const DimTerm& term : terms_of(a)) {
    if (term.factors.empty()) {
      whole.push_back({floor_div(term.coefficient, divisor), {}});
      offset = (term.coefficient % divisor + divisor) % divisor;
      rest.push_back({offset, {}});
    } else if (term.coefficient % divisor == 0) {
      whole.push_back({term.coefficient / divisor, term.factors});
    } else {
      rest.push_back(term);
    }
  }
  Dim remainder = from_terms(std::move(rest));
  // (x / m + c) / n is (x + c * m) / (m * n), so a chain of strides stays one division.
  const Dim quotient = remainder - offset;
  if (const DimAtom* inner = as_atom(quotient); inner && inner->op == DimOp::kFloorDiv) {
    const Dim& m = inner->operands[1];
    const bool cannot_overflow = inner->operands[0].highest() <= kInt64Max - kLargestSize;
    if (m.is_constant() && m.constant() > 0 && m.constant() <= kLargestSize / divisor &&
        cannot_overflow) {
      remainder = inner->operands[0] + m * offset;
      divisor *= m.constant();
    }
  }
  const int64_t lowest = remainder.lowest();
  const int64_t highest = remainder.highest();
  return from_terms(std::move(whole)) +
         make_atom(DimOp::kFloorDiv, {remainder, divisor},
                   lowest == kInt64Min ? lowest : floor_div(lowest, divisor),
                   highest == kInt64Max ? highest : floor_div(highest, divisor));
}

}  // namespace

Dim Dim::size_symbol(SymbolId id) { return make_atom(DimOp::kSymbol, {}, 0, kLargestSize, id); }

Dim Dim::value_symbol(SymbolId id) {
  return make_atom(DimOp::kSymbol, {}, kInt64Min, kInt64Max, id);
}

int64_t Dim::constant() const {
  OARLOCK_ASSERT(is_constant());
  return constant_;
}

std::optional<SymbolId> Dim::as_symbol() const {
  const DimAtom* atom = as_atom(*this);
  if (!atom || atom->op != DimOp::kSymbol) return {};
  return atom->symbol;
}

int64_t Dim::lowest() const { return polynomial_ ? polynomial_->facts.lowest : constant_; }
int64_t Dim::highest() const { return polynomial_ ? polynomial_->facts.highest : constant_; }
int64_t Dim::estimate() const { return polynomial_ ? polynomial_->facts.estimate : constant_; }

Digest Dim::digest() const {
  return polynomial_ ? polynomial_->facts.digest : Digest{static_cast<uint64_t>(constant_), 0};
}

bool operator==(const Dim& a, const Dim& b) { return a.digest() == b.digest(); }

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return saturating_add(a.constant(), b.constant());
  if (a == 0) return b;
  if (b == 0) return a;
  Terms terms = terms_of(a);
  for (DimTerm& term : terms_of(b)) terms.push_back(std::move(term));
  Dim sum = from_terms(std::move(terms));
  if (sum.is_constant() || sum.polynomial()->terms.size() <= kMaxTerms) return sum;
  return make_atom(DimOp::kAdd, ordered(a, b), sum.lowest(), sum.highest());
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a == b ? 0 : a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return saturating_mul(a.constant(), b.constant());
  if (a == 1) return b;
  if (b == 1) return a;
  const Terms left = terms_of(a);
  const Terms right = terms_of(b);
  Terms terms;
  for (const DimTerm& x : left) {
    for (const DimTerm& y : right) {
      if (terms.size() == kMaxTerms || x.factors.size() + y.factors.size() > kMaxFactors) {
        DimFacts range = facts_of(a);
        multiply_range(range, facts_of(b));
        return make_atom(DimOp::kMul, ordered(a, b), range.lowest, range.highest);
      }
      DimTerm& term = terms.emplace_back();
      term.coefficient = saturating_mul(x.coefficient, y.coefficient);
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), atom_less);
    }
  }
  return from_terms(std::move(terms));
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

// Long division by the divisor's leading term.
std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 0) return {};
  if (b == 1) return a;
  const Terms divisor = terms_of(b);
  const DimTerm& leading = *std::ranges::max_element(divisor, lower_degree);
  Dim quotient = 0;
  Dim remainder = a;
  for (size_t step = 0; step <= kMaxTerms; ++step) {
    if (remainder == 0) return quotient;
    const Terms terms = terms_of(remainder);
    const auto term = divide_term(*std::ranges::max_element(terms, lower_degree), leading);
    if (!term) break;
    const Dim part = from_terms({*term});
    quotient = quotient + part;
    remainder = remainder - part * b;
  }
  return {};
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return floor_div(a.constant(), b.constant());
  if (auto quotient = exact_div(a, b)) return *quotient;
  if (b.is_constant() && b.constant() > 0 && b.constant() <= kLargestSize) {
    return divide_by_constant(a, b.constant());
  }
  const bool natural = a.lowest() >= 0 && b.lowest() >= 0;
  return make_atom(DimOp::kFloorDiv, {a, b}, natural ? 0 : kInt64Min,
                   natural ? a.highest() : kInt64Max);
}

Dim ceil_div(const Dim& a, const Dim& b) {
  if (!a.is_constant() && b.is_constant() && b.constant() > 0 && b.constant() <= kLargestSize) {
    return floor_div(a + (b - 1), b);
  }
  return -floor_div(-a, b);
}

Dim floor_mod(const Dim& a, const Dim& b) { return a - floor_div(a, b) * b; }

Dim min(const Dim& a, const Dim& b) {
  if (never_above(a, b)) return a;
  if (never_above(b, a)) return b;
  return make_atom(DimOp::kMin, ordered(a, b), std::min(a.lowest(), b.lowest()),
                   std::min(a.highest(), b.highest()));
}

Dim max(const Dim& a, const Dim& b) {
  if (never_above(b, a)) return a;
  if (never_above(a, b)) return b;
  return make_atom(DimOp::kMax, ordered(a, b), std::max(a.lowest(), b.lowest()),
                   std::max(a.highest(), b.highest()));
}

Dim is_equal(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  if (always_below(a, b) || always_below(b, a)) return 0;
  return make_atom(DimOp::kEqual, ordered(a, b), 0, 1);
}

Dim is_less(const Dim& a, const Dim& b) {
  if (always_below(a, b)) return 1;
  if (never_above(b, a)) return 0;
  return make_atom(DimOp::kLess, {a, b}, 0, 1);
}

Dim select(const Dim& condition, const Dim& if_nonzero, const Dim& if_zero) {
  if (condition == 0 || if_nonzero == if_zero) return if_zero;
  if (condition.lowest() > 0 || condition.highest() < 0) return if_nonzero;
  return make_atom(DimOp::kSelect, {condition, if_nonzero, if_zero},
                   std::min(if_nonzero.lowest(), if_zero.lowest()),
                   std::max(if_nonzero.highest(), if_zero.highest()));
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_constant()) return a;
  if (b.is_constant()) return b;
  if (includes(a, DimOp::kBroadcast, b) || is_capped(b, a)) return a;
  if (includes(b, DimOp::kBroadcast, a) || is_capped(a, b)) return b;
  return make_atom(DimOp::kBroadcast, ordered(a, b), 0, std::max(a.highest(), b.highest()));
}

Dims to_dims(std::span<const int64_t> values) { return {values.begin(), values.end()}; }

std::optional<std::vector<int64_t>> to_constants(std::span<const Dim> dims) {
  std::vector<int64_t> values;
  for (const Dim& dim : dims) {
    if (!dim.is_constant()) return {};
    values.push_back(dim.constant());
  }
  return values;
}

}  // namespace oarlock

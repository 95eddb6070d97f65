#include "program/dim_expr.h"

#include <algorithm>

#include "base/math.h"
#include "base/text.h"

namespace oarlock {
namespace {

std::string print(const Dim& dim, int depth);

std::string print(const DimAtom& atom, int depth) {
  if (atom.op == DimOp::kSymbol) return fmt::format("s{}", atom.symbol);
  constexpr int kMaxDepth = 4;
  if (depth >= kMaxDepth) return fmt::format("e{:04x}", atom.facts.digest.low & 0xffff);
  const auto operand = [&](const Dim& dim) { return print(dim, depth + 1); };
  return fmt::format("{}({})", name_of(atom.op), join(atom.operands, ", ", operand));
}

std::string print(const Dim& dim, int depth) {
  if (dim.is_constant()) return std::to_string(dim.constant());
  std::vector<std::string> terms;
  int64_t constant = 0;
  for (const DimTerm& term : dim.polynomial()->terms) {
    std::vector<std::string> factors;
    for (const auto& factor : term.factors) factors.push_back(print(*factor, depth));
    std::sort(factors.begin(), factors.end());
    if (factors.empty()) {
      constant = term.coefficient;
    } else if (term.coefficient == 1) {
      terms.push_back(join(factors, "*"));
    } else {
      terms.push_back(fmt::format("{}*{}", term.coefficient, join(factors, "*")));
    }
  }
  std::sort(terms.begin(), terms.end());
  return join(terms, "+") + (constant == 0 ? "" : fmt::format("{:+}", constant));
}

}  // namespace

std::string to_string(const Dim& dim) { return print(dim, 0); }

std::string to_string(const Dims& dims) {
  return fmt::format("[{}]", join(dims, ", ", [](const Dim& dim) { return to_string(dim); }));
}

std::string_view name_of(DimOp op) {
  constexpr std::string_view kNames[] = {"symbol", "add",   "mul",  "div",       "min",
                                         "max",    "equal", "less", "broadcast", "select"};
  return kNames[static_cast<size_t>(op)];
}

int64_t evaluate(DimOp op, int64_t a, int64_t b, int64_t c) {
  switch (op) {
    // clang-format off
    case DimOp::kAdd: return saturating_add(a, b);
    case DimOp::kMul: return saturating_mul(a, b);
    case DimOp::kFloorDiv: return floor_div(a, b);
    case DimOp::kMin: return std::min(a, b);
    case DimOp::kMax: return std::max(a, b);
    case DimOp::kEqual: return a == b;
    case DimOp::kLess: return a < b;
    case DimOp::kBroadcast: return a == 1 ? b : a;
    case DimOp::kSelect: return a != 0 ? b : c;
    case DimOp::kSymbol: break;
      // clang-format on
  }
  return 0;
}

// The outermost destructor frees the operands of the inner ones, so the stack stays flat.
DimAtom::~DimAtom() {
  static thread_local Dims* pending = nullptr;
  if (pending) {
    for (Dim& operand : operands) pending->push_back(std::move(operand));
    return;
  }
  pending = &operands;
  while (!operands.empty()) {
    const Dim last = std::move(operands.back());
    operands.pop_back();
  }
  pending = nullptr;
}

void visit_atoms(const Dim& dim, FunctionRef<bool(const DimAtom&)> is_done,
                 FunctionRef<void(const DimAtom&)> visit) {
  std::vector<const DimAtom*> stack;
  const auto push_missing = [&](const Dim& parent) {
    if (parent.is_constant()) return;
    for (const DimTerm& term : parent.polynomial()->terms) {
      for (const auto& factor : term.factors) {
        if (!is_done(*factor)) stack.push_back(factor.get());
      }
    }
  };
  push_missing(dim);
  while (!stack.empty()) {
    const DimAtom* atom = stack.back();
    if (is_done(*atom)) {
      stack.pop_back();
      continue;
    }
    const size_t before = stack.size();
    for (const Dim& operand : atom->operands) push_missing(operand);
    if (stack.size() == before) visit(*atom);
  }
}

void SymbolCollector::collect(const Dim& dim, FunctionRef<void(SymbolId)> found) {
  if (dim.is_constant()) return;
  visit_atoms(
      dim, [&](const DimAtom& atom) { return seen_.contains(atom.facts.digest); },
      [&](const DimAtom& atom) {
        seen_.insert(atom.facts.digest);
        if (atom.op == DimOp::kSymbol) found(atom.symbol);
      });
}

}  // namespace oarlock

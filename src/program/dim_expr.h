// The inside of a Dim, for code that evaluates or walks one.
#pragma once

#include <unordered_set>

#include "base/function_ref.h"
#include "program/dim.h"

namespace oarlock {

enum class DimOp : uint8_t {
  kSymbol,
  kAdd,  // An atom only where a polynomial would grow too long; so is kMul.
  kMul,
  kFloorDiv,
  kMin,
  kMax,
  kEqual,
  kLess,
  kBroadcast,
  kSelect,
};

std::string_view name_of(DimOp op);

// Applies any operation but kSymbol. Only kSelect reads `c`.
int64_t evaluate(DimOp op, int64_t a, int64_t b, int64_t c);

struct DimFacts {
  Digest digest;
  int64_t lowest = 0;
  int64_t highest = 0;
  int64_t estimate = 0;
};

struct DimAtom {
  DimOp op = DimOp::kSymbol;
  SymbolId symbol = 0;
  Dims operands;
  DimFacts facts;

  ~DimAtom();
};

struct DimTerm {
  int64_t coefficient = 1;
  std::vector<std::shared_ptr<const DimAtom>> factors;  // Sorted by digest; none in a constant.
};

struct DimPolynomial {
  std::vector<DimTerm> terms;  // Sorted by their factors, none zero.
  DimFacts facts;
};

// Calls `visit` for each atom under `dim` that `is_done` does not know yet, operands first.
// `visit` must make `is_done` true for the atom.
void visit_atoms(const Dim& dim, FunctionRef<bool(const DimAtom&)> is_done,
                 FunctionRef<void(const DimAtom&)> visit);

// Finds the symbols of many Dims, walking shared parts once.
class SymbolCollector {
 public:
  // Calls `found` for each symbol of `dim` that no earlier call has reported.
  void collect(const Dim& dim, FunctionRef<void(SymbolId)> found);

 private:
  std::unordered_set<Digest, DigestHash> seen_;
};

}  // namespace oarlock

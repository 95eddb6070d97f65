// Turns symbolic sizes into a region's integers, size code and checks. One thread uses it.
#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "program/dim_atoms.h"
#include "program/region.h"

namespace oarlock {

class SizeCoder {
 public:
  SizeCoder(Region& region, std::function<int32_t(SymbolId)> slot_of)
      : region_(region), slot_of_(std::move(slot_of)) {}

  // Each size is computed once, and each condition checked once.
  int32_t integer_of(const Dim& dim);
  Indices integers_of(const Dims& dims);
  void add_check(const ShapeCheck& check, int32_t source);

  // For a region that has code already.
  void note_integer(const Dim& dim, int32_t integer);
  void note_check(const Dim& holds) { checked_.insert(holds.digest()); }

 private:
  int32_t integer_of(const DimAtom& atom);
  int32_t integer_of(const DimPolynomial& polynomial);
  int32_t new_integer(int64_t value = 0);
  int32_t compute(DimOp op, int32_t a, int32_t b, int32_t c = 0);

  Region& region_;
  std::function<int32_t(SymbolId)> slot_of_;
  std::unordered_map<Digest, int32_t, DigestHash> integers_;
  std::unordered_set<Digest, DigestHash> checked_;
};

}  // namespace oarlock

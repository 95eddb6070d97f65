// Turns a run of IR nodes into a Region.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "compiler/ir/ir.h"
#include "program/region.h"

namespace oarlock::codegen {

// Where a region finds what was computed before it.
class RegionInputs {
 public:
  virtual ~RegionInputs() = default;
  // A register or a global.
  virtual std::pair<Storage, int32_t> locate(ir::Val value) = 0;
  virtual int32_t slot_of(SymbolId symbol) = 0;
};

class RegionBuilder {
 public:
  explicit RegionBuilder(RegionInputs& inputs) : inputs_(inputs) {}

  // Any node but a control one.
  void add(const ir::Node& node);
  // Leaves a dense value of one of the nodes in a register.
  void export_to(ir::Val value, int32_t target);
  Region finish();

 private:
  int32_t integer_of(const Dim& dim);
  int32_t integer_of(const DimAtom& atom);
  int32_t integer_of(const DimPolynomial& polynomial);
  Indices integers_of(const Dims& dims);
  int32_t new_integer(int64_t value = 0);
  int32_t compute(DimOp op, int32_t a, int32_t b, int32_t c = 0);
  void add_checks(const ir::Node& node, int32_t source);
  int32_t tensor_of(ir::Val value);
  int32_t add_tensor(ir::Val value, Storage storage, int32_t index, int32_t source);

  RegionInputs& inputs_;
  Region region_;
  std::vector<int64_t> estimated_bytes_;
  std::unordered_map<Digest, int32_t, DigestHash> integers_;
  std::unordered_set<Digest, DigestHash> checked_;
  std::unordered_map<ir::Val, int32_t> tensors_;
};

}  // namespace oarlock::codegen

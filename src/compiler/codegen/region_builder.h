// Turns a run of IR nodes into a Region.
#pragma once

#include <unordered_map>

#include "compiler/ir/ir.h"
#include "program/size_coder.h"

namespace oarlock::codegen {

// For tables of values by device: a global may be on several.
inline uint64_t key_of(ir::Val value, int32_t device) {
  return static_cast<uint64_t>(device) << 32 | value->id;
}

// Where a region finds what was computed before it.
class RegionInputs {
 public:
  virtual ~RegionInputs() = default;
  // A register, or a global on that device.
  virtual std::pair<Storage, int32_t> locate(ir::Val value, int32_t device) = 0;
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
  void add_checks(const ir::Node& node, int32_t source);
  int32_t tensor_of(ir::Val value, int32_t device);
  int32_t add_tensor(ir::Val value, int32_t device, Storage storage, int32_t index, int32_t source);

  RegionInputs& inputs_;
  Region region_;
  std::vector<int64_t> estimated_bytes_;
  SizeCoder sizes_{region_, [this](SymbolId symbol) { return inputs_.slot_of(symbol); }};
  std::unordered_map<uint64_t, int32_t> tensors_;  // By key_of().
};

}  // namespace oarlock::codegen

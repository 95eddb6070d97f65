// A straight-line stretch of kernels: what one launch runs.
//
// Everything that does not depend on sizes is decided here, once: which tensors share memory, and
// which kernels wait for which. Sizes are indices into a table of integers that `size_code` fills.
#pragma once

#include <string>
#include <vector>

#include "program/dim_expr.h"
#include "program/primitive.h"

namespace oarlock {

using Indices = std::vector<int32_t>;

// integers[target] = evaluate(op, integers[a], integers[b], integers[c])
struct SizeInstruction {
  DimOp op;
  int32_t target, a, b, c;
};

// Fails the run with `message`, formatted with integers a and b, if integer `holds` is zero.
struct SizeCheck {
  int32_t holds, a, b;
  std::string message;
  int32_t source;  // Index into Program::source_names.
};

enum class Storage : uint8_t {
  kRegister,  // It comes in register `index`.
  kGlobal,    // It is global `index`.
  kArena,     // It lies in arena block `index`, for part of the launch.
  kOwned,     // It gets a buffer of its own, since it outlives the launch.
  kView,      // It is view `index` of an earlier tensor.
};

struct RegionTensor {
  DType dtype = DType::kUnknown;
  Indices shape;
  Storage storage = Storage::kArena;
  int32_t index = 0;
  int32_t root = 0;     // The tensor whose memory it lies in: itself, unless it is a view.
  int32_t device = 0;   // Index into Program::devices.
  int32_t source = -1;  // The node that computes it here, if any.
};

struct View {
  Operation op;
  int32_t input = 0;
  Indices dims;
};

struct Step {
  Operation op;
  Indices inputs;
  Indices outputs;
  Indices dims;
  Indices sources;  // The main one first.
  int32_t device = 0;
};

// Steps of one device that run back to back. A chain starts when all that name it as a successor
// have finished: those whose results it reads, and those whose memory it reuses.
struct Chain {
  Indices steps;
  Indices successors;  // All later in Region::chains.
  int32_t predecessor_count = 0;
};

struct Region {
  struct Symbol {
    int32_t slot;     // Of the frame.
    int32_t integer;  // That takes its value.
  };
  struct Export {
    int32_t tensor;  // Dense, and not in the arena.
    int32_t target;  // A register.
  };

  std::vector<int64_t> integers;  // The constants; the rest are filled in.
  std::vector<Symbol> symbols;
  std::vector<SizeInstruction> size_code;
  std::vector<SizeCheck> checks;

  std::vector<RegionTensor> tensors;
  std::vector<View> views;
  std::vector<Step> steps;  // Also valid as a serial order.
  std::vector<Chain> chains;
  Indices block_devices;  // One entry for each arena block.
  std::vector<Export> exports;
};

}  // namespace oarlock

// The inner loops of prim::kNarrowMatMul, for one format and instruction set. They keep no state.
#pragma once

#include "backends/cpu/cpu.h"
#include "backends/cpu/gemm/operands.h"
#include "program/primitives/narrow.h"

namespace oarlock::cpu::gemm {

// Adjacent panels of packed weights, with what the loops need of their format worked out.
struct NarrowPanels {
  const std::byte* data = nullptr;
  int64_t blocks = 0;
  int64_t block = 0;
  int64_t record_bytes = 0;
  int64_t zero_points_offset = 0;
  int64_t codes_offset = 0;
  DType scale = DType::kUnknown;
  DType zero_point = DType::kUnknown;

  int64_t panel_bytes() const { return blocks * record_bytes; }
  // `column` is a multiple of kPanel.
  NarrowPanels from(int64_t column) const {
    NarrowPanels rest = *this;
    rest.data += column / kPanel * panel_bytes();
    return rest;
  }
};

// Codes are multiplied as they are, a span of the depth at a time. Then the zero point times the
// span's sum is taken off. Spans are short, so that this cancels few digits.
constexpr int64_t span_for(int64_t block) { return block % 32 == 0 ? 32 : 16; }

struct SpanSummary {
  float sum;
  float scale;  // Of rounded elements.
};

// Rows of the left side as arrange() leaves them, or for half-precision weights as they are.
struct ArrangedRows {
  const std::byte* elements = nullptr;
  int64_t row_bytes = 0;
  const SpanSummary* spans = nullptr;
  int64_t row_spans = 0;

  ArrangedRows from(int64_t row) const {
    return {elements + row * row_bytes, row_bytes, spans + row * row_spans, row_spans};
  }
};

struct NarrowLoops {
  // Fills a row of `depth` elements up to whole blocks, as floats or, if it rounds, as bytes. Null
  // for half-precision weights.
  void (*arrange)(const float* row, int64_t depth, int64_t block, std::byte* elements,
                  SpanSummary* spans);

  // c = a b, widening the weights in registers, again for every few rows.
  void (*multiply)(const ArrangedRows& a, const NarrowPanels& b, const Target& c, int64_t rows,
                   int64_t columns);

  // The rows [start, start + count) of the first panel, as float32 [count, kPanel]. With quantised
  // weights both are multiples of 16.
  void (*widen)(const NarrowPanels& b, int64_t start, int64_t count, float* panel);
};

NarrowLoops narrow_loops(const prim::NarrowFormat& format, bool rounds, Isa isa);

}  // namespace oarlock::cpu::gemm

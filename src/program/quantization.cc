#include "program/quantization.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/element.h"
#include "base/mapped_file.h"
#include "base/math.h"

namespace oarlock {
namespace {

using prim::kPanelWidth;
using prim::NarrowFormat;

constexpr int64_t kBlock = 32;
// Scales are float16 for a matrix whose largest magnitude lies between these, which leaves their
// rounding far below that of the codes.
constexpr float kLeastForHalf = 0x1p-8F;
constexpr float kMostForHalf = 0x1p15F;
// The inverse of anything smaller might overflow.
constexpr float kLeastScale = 1e-37F;

bool is_roundable(DType type) {
  return type == DType::kFloat32 || type == DType::kFloat16 || type == DType::kBFloat16;
}

// Reads a matrix, and lets go of its file's pages afterwards.
class Elements {
 public:
  explicit Elements(const Tensor& tensor) : tensor_(tensor), file_(tensor.buffer->mapped_file()) {
    if (file_) file_->check_unchanged();
  }
  Elements(const Elements&) = delete;
  Elements& operator=(const Elements&) = delete;
  ~Elements() {
    if (file_) file_->evict(tensor_.offset, tensor_.layout.bytes());
  }

  void load(int64_t first, int64_t count, float* to) const {
    const DType type = tensor_.dtype();
    const std::byte* from = tensor_.data() + first * size_of(type);
    if (type == DType::kFloat32) {
      std::memcpy(to, from, count * sizeof(float));
      return;
    }
    for (int64_t i = 0; i < count; ++i)
      to[i] = static_cast<float>(load_as_double(type, from + i * sizeof(uint16_t)));
  }

 private:
  const Tensor& tensor_;
  const MappedFile* file_;
};

// NaN if there is one: the bits of magnitudes order that too.
float largest_magnitude(const Tensor& matrix) {
  constexpr int64_t kChunk = 256;
  const Elements elements(matrix);
  float chunk[kChunk] = {};
  int32_t largest = 0;
  for (int64_t first = 0, count = matrix.count(); first < count; first += kChunk) {
    elements.load(first, std::min(kChunk, count - first), chunk);
    for (const float x : chunk) largest = std::max(largest, std::bit_cast<int32_t>(x) & INT32_MAX);
  }
  return std::bit_cast<float>(largest);
}

// Rounding can make the largest element larger.
bool stays_finite(float largest, DType type) { return largest <= max_finite(type) / 2; }

// Several columns abreast, in vectors that every processor has.
constexpr int64_t kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));
using Block = Lanes[kBlock];

Lanes splat(float x) { return Lanes{} + x; }
Lanes magnitude(Lanes x) { return x < 0 ? -x : x; }
Lanes inverse_of(Lanes x) { return magnitude(x) < kLeastScale ? Lanes{} : 1 / x; }

// The nearest integers in [-middle, middle).
Lanes to_levels(Lanes x, float middle) {
  constexpr float kNoFraction = 0x1.8p23F;
  x = x < -middle ? splat(-middle) : x;
  x = x > middle - 1 ? splat(middle - 1) : x;
  return x + kNoFraction - kNoFraction;
}

// The element of the largest magnitude goes to the negative end, which has a level more. With few
// levels it pays to try it somewhat short of that end and beyond, and fit the scale to each
// outcome by least squares.
Lanes choose_scales(const Block& block, float middle) {
  Lanes extreme{};
  for (const Lanes x : block) extreme = magnitude(x) > magnitude(extreme) ? x : extreme;
  if (middle > 8) return extreme / (middle - 1);

  const Lanes inverse = -inverse_of(extreme);
  Block units;
  for (int64_t i = 0; i < kBlock; ++i) units[i] = block[i] * inverse;
  Lanes best_step = splat(1 / middle);
  Lanes best_fit{};
  for (int eighths = -8; eighths <= 8; ++eighths) {
    const float reach = middle + static_cast<float>(eighths) / 8;
    Lanes overlap{};
    Lanes norm{};
    for (const Lanes unit : units) {
      const Lanes level = to_levels(unit * reach, middle);
      overlap += level * unit;
      norm += level * level;
    }
    const Lanes step = overlap / norm;
    const auto is_better = step * overlap > best_fit;
    best_step = is_better ? step : best_step;
    best_fit = is_better ? step * overlap : best_fit;
  }
  return -extreme * best_step;
}

// Fills in the columns from `first` on of a record.
void write_columns(const NarrowFormat& format, const Block& block, int64_t first,
                   std::byte* record) {
  const auto middle = static_cast<float>(format.middle_code());
  Lanes scales = choose_scales(block, middle);
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    std::byte* stored = record + (first + lane) * size_of(format.scale);
    store_double(format.scale, stored, scales[lane]);
    scales[lane] = static_cast<float>(load_as_double(format.scale, stored));
  }
  using Words = uint32_t __attribute__((vector_size(sizeof(Lanes))));
  using Codes = int32_t __attribute__((vector_size(sizeof(Lanes))));
  const Lanes inverse = inverse_of(scales);
  const auto bits = static_cast<int>(format.bits());
  std::byte* line = record + format.codes_offset() + first * NarrowFormat::kWordBytes;
  for (int64_t row = 0; row < kBlock; line += kPanelWidth * NarrowFormat::kWordBytes) {
    Words words{};
    for (int shift = 0; shift < 32; shift += bits) {
      const Lanes codes = to_levels(block[row++] * inverse, middle) + middle;
      words |= __builtin_convertvector(__builtin_convertvector(codes, Codes), Words) << shift;
    }
    std::memcpy(line, &words, sizeof(words));
  }
}

void write_record(const Quantization& how, const Elements& elements, int64_t row, int64_t column,
                  std::byte* record) {
  const int64_t rows = std::min(kBlock, how.depth() - row);
  const int64_t columns = std::min(kPanelWidth, how.columns() - column);
  float tile[kBlock][kPanelWidth] = {};
  if (how.depth_axis == 0) {
    for (int64_t k = 0; k < rows; ++k)
      elements.load((row + k) * how.columns() + column, columns, tile[k]);
  } else {
    for (int64_t n = 0; n < columns; ++n) {
      float run[kBlock];
      elements.load((column + n) * how.depth() + row, rows, run);
      for (int64_t k = 0; k < rows; ++k) tile[k][n] = run[k];
    }
  }
  for (int64_t first = 0; first < kPanelWidth; first += kLanes) {
    Block block;
    for (int64_t k = 0; k < kBlock; ++k) std::memcpy(&block[k], &tile[k][first], sizeof(Lanes));
    write_columns(how.format, block, first, record);
  }
}

}  // namespace

std::optional<Quantization> Quantization::choose(const Tensor& matrix, int depth_axis,
                                                 DType element) {
  if (matrix.rank() != 2 || !is_roundable(matrix.dtype())) return {};
  Quantization how{matrix.layout, depth_axis, {element, kBlock, DType::kFloat16}};
  // A narrower matrix would be mostly the filling of its one panel or block.
  if (how.columns() < kPanelWidth || how.depth() < kBlock / 2) return {};
  const float largest = largest_magnitude(matrix);
  if (!stays_finite(largest, matrix.dtype())) return {};
  if (largest > kMostForHalf || (largest > 0 && largest < kLeastForHalf))
    how.format.scale = DType::kFloat32;
  if (how.packed().bytes() >= matrix.layout.bytes()) return {};
  return how;
}

Quantization Quantization::from_tensor(const Tensor& tensor) {
  const auto require = [](bool holds) {
    if (!holds) fail(ErrorKind::kModel, "the description of a quantised weight makes no sense");
  };
  require(tensor.dtype() == DType::kInt64 && tensor.shape() == Shape{7});
  const Ints fields = tensor.to_ints();
  const DType dtype = dtype_from_onnx(fields[0]).value_or(DType::kUnknown);
  require(is_roundable(dtype) && fields[1] > 0 && fields[2] > 0);
  require((fields[3] == 0 || fields[3] == 1) && fields[5] == kBlock);
  const NarrowFormat format =
      NarrowFormat::of({{"element", fields[4]}, {"block", fields[5]}, {"scale", fields[6]}});
  require(format.is_quantized());
  return {Layout::dense(dtype, {fields[1], fields[2]}), static_cast<int>(fields[3]), format};
}

Tensor Quantization::to_tensor() const {
  const Ints fields{
      as_attribute(original.dtype), original.dim(0), original.dim(1),           depth_axis,
      as_attribute(format.element), format.block,    as_attribute(format.scale)};
  return Tensor::from_ints(DType::kInt64, {std::ssize(fields)}, fields);
}

Layout Quantization::packed() const {
  return Layout::dense(DType::kUInt8, {ceil_div(columns(), kPanelWidth), ceil_div(depth(), kBlock),
                                       format.record_bytes()});
}

bool Quantization::can_hold(const Tensor& matrix) const {
  // Weights that were near the limit for their scales may drift.
  constexpr float kLeeway = 64;
  const float largest = largest_magnitude(matrix);
  return stays_finite(largest, original.dtype) &&
         (format.scale == DType::kFloat32 || largest == 0 ||
          (largest >= kLeastForHalf / kLeeway && largest <= kMostForHalf));
}

Tensor Quantization::apply(const Tensor& matrix) const {
  Tensor result = Tensor::allocate(DType::kUInt8, packed().shape);
  const int64_t panels = result.shape()[0];
  const int64_t blocks = result.shape()[1];
  const Elements elements(matrix);
  // In the order in which the matrix lies in memory.
  for (int64_t i = 0; i < panels * blocks; ++i) {
    const int64_t panel = depth_axis == 0 ? i % panels : i / blocks;
    const int64_t block = depth_axis == 0 ? i / panels : i % blocks;
    write_record(*this, elements, block * kBlock, panel * kPanelWidth,
                 result.data() + (panel * blocks + block) * format.record_bytes());
  }
  return result;
}

}  // namespace oarlock

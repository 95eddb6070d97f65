// The quantised blocks of GGUF files: for each format, the value of element i of a block.
#include <algorithm>
#include <cmath>

#include "backends/reference/kernels.h"
#include "base/element.h"

namespace oarlock::reference {
namespace {

// Offsets are in bytes.
class Block {
 public:
  explicit Block(const uint8_t* bytes) : bytes_(bytes) {}

  int byte(int at) const { return bytes_[at]; }
  float signed_byte(int at) const { return static_cast<int8_t>(bytes_[at]); }
  float number(DType dtype, int at) const {
    return static_cast<float>(load_as_double(dtype, bytes_ + at));
  }
  float half(int at) const { return number(DType::kFloat16, at); }

  // Field i of an array of narrow fields. Each run of `run` bytes holds its first `run` fields in
  // the lowest bits of those bytes, the next ones in the bits above, and so on.
  int field(int at, int bits, int run, int i) const {
    const int fields_in_run = run * 8 / bits;
    const int plane = i % fields_in_run / run;
    return bytes_[at + i / fields_in_run * run + i % run] >> (plane * bits) & ((1 << bits) - 1);
  }

 private:
  const uint8_t* bytes_;
};

float times(float scale, int code) { return scale * static_cast<float>(code); }

int nonlinear_level(int code) {
  constexpr int kLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                             1,    13,   25,  38,  53,  69,  89,  113};
  return kLevels[code];
}

// Twice the value of a float4_e2m1 code, without a negative zero.
int doubled_float4(int code) {
  constexpr int kMagnitudes[] = {0, 1, 2, 3, 4, 6, 8, 12};
  return code < 8 ? kMagnitudes[code] : -kMagnitudes[code - 8];
}

int five_bits(Block b, int at, int i) {
  return b.field(at + 4, 4, 16, i) | b.field(at, 1, 1, i) << 4;
}

// q4_k and q5_k have a 6-bit scale and a 6-bit minimum for each group of 32, in 12 bytes.
float scaled_with_minimum(Block b, int i, int code) {
  const int group = i / 32;
  const auto six_bits = [&](int which) {
    const int shared = b.byte(4 + 4 * which + group % 4);
    return group < 4 ? shared & 63 : (b.byte(8 + group) >> (4 * which) & 15) | shared >> 6 << 4;
  };
  return times(times(b.half(0), six_bits(0)), code) - times(b.half(2), six_bits(1));
}

// clang-format off
float q1_0(Block b, int i) { return b.field(2, 1, 1, i) != 0 ? b.half(0) : -b.half(0); }
float q2_0(Block b, int i) { return times(b.half(0), b.field(2, 2, 1, i) - 1); }
float q4_0(Block b, int i) { return times(b.half(0), b.field(2, 4, 16, i) - 8); }
float q4_1(Block b, int i) { return times(b.half(0), b.field(4, 4, 16, i)) + b.half(2); }
float q5_0(Block b, int i) { return times(b.half(0), five_bits(b, 2, i) - 16); }
float q5_1(Block b, int i) { return times(b.half(0), five_bits(b, 4, i)) + b.half(2); }
float q8_0(Block b, int i) { return b.half(0) * b.signed_byte(2 + i); }
float q8_1(Block b, int i) { return b.half(0) * b.signed_byte(4 + i); }
float q8_k(Block b, int i) { return b.number(DType::kFloat32, 0) * b.signed_byte(4 + i); }
float q4_k(Block b, int i) { return scaled_with_minimum(b, i, b.field(16, 4, 32, i)); }
float tq2_0(Block b, int i) { return times(b.half(64), b.field(0, 2, 32, i) - 1); }
float iq4_nl(Block b, int i) { return times(b.half(0), nonlinear_level(b.field(2, 4, 16, i))); }
// clang-format on

float q2_k(Block b, int i) {
  const int factors = b.byte(i / 16);
  return times(times(b.half(80), factors & 15), b.field(16, 2, 32, i)) -
         times(b.half(82), factors >> 4);
}

float q3_k(Block b, int i) {
  const int scale = b.field(96, 4, 8, i / 16) | b.field(104, 2, 4, i / 16) << 4;
  const int code = b.field(32, 2, 32, i) | b.field(0, 1, 32, i) << 2;
  return times(times(b.half(108), scale - 32), code - 4);
}

float q5_k(Block b, int i) {
  return scaled_with_minimum(b, i, b.field(48, 4, 32, i) | b.field(16, 1, 32, i) << 4);
}

float q6_k(Block b, int i) {
  const int code = b.field(0, 4, 64, i) | b.field(128, 2, 32, i) << 4;
  return times(b.half(208) * b.signed_byte(192 + i / 16), code - 32);
}

float iq4_xs(Block b, int i) {
  const int scale = b.field(4, 4, 1, i / 32) | b.field(2, 2, 1, i / 32) << 4;
  return times(times(b.half(0), scale - 32), nonlinear_level(b.field(8, 4, 16, i)));
}

// A byte is a fraction whose ternary digits are elements, in runs of 32, 16 and 4 bytes.
float tq1_0(Block b, int i) {
  constexpr int kPowersOfThree[] = {1, 3, 9, 27, 81};
  const int at = i < 160 ? 0 : i < 240 ? 32 : 48;
  const int run = i < 160 ? 32 : i < 240 ? 16 : 4;
  const int within = i - 5 * at;
  const int fraction = b.byte(at + within % run) * kPowersOfThree[within / run] & 255;
  return times(b.half(52), fraction * 3 / 256 - 1);
}

float mxfp4(Block b, int i) {
  return times(std::ldexp(1.0F, b.byte(0) - 128), doubled_float4(b.field(1, 4, 16, i)));
}

// The scales are float8_e4m3 without a sign, in which the code 127 stands for zero.
float nvfp4(Block b, int i) {
  const int code = b.byte(i / 16);
  const int exponent = code >> 3 & 15;
  const int mantissa = code == 127 ? 0 : (code & 7) | (exponent > 0 ? 8 : 0);
  const float scale = std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - 11);
  return times(scale, doubled_float4(b.field(4, 4, 8, i)));
}

struct Decoder {
  std::string_view format;
  float (*element)(Block, int);
};

constexpr Decoder kDecoders[] = {
    {"gguf:q1_0", q1_0},   {"gguf:q2_0", q2_0},   {"gguf:q4_0", q4_0},     {"gguf:q4_1", q4_1},
    {"gguf:q5_0", q5_0},   {"gguf:q5_1", q5_1},   {"gguf:q8_0", q8_0},     {"gguf:q8_1", q8_1},
    {"gguf:q2_k", q2_k},   {"gguf:q3_k", q3_k},   {"gguf:q4_k", q4_k},     {"gguf:q5_k", q5_k},
    {"gguf:q6_k", q6_k},   {"gguf:q8_k", q8_k},   {"gguf:iq4_nl", iq4_nl}, {"gguf:iq4_xs", iq4_xs},
    {"gguf:tq1_0", tq1_0}, {"gguf:tq2_0", tq2_0}, {"gguf:mxfp4", mxfp4},   {"gguf:nvfp4", nvfp4},
};

}  // namespace

void run_decode_blocks(const Operation& op, const KernelArgs& args) {
  const std::string_view format = op.attributes.text("format");
  const Decoder* decoder = std::ranges::find(kDecoders, format, &Decoder::format);
  OARLOCK_ASSERT(decoder != std::end(kDecoders));
  const Layout& blocks = args.shapes.inputs[0];
  auto* target = args.out<float>();
  for (int64_t n = 0; n < blocks.dim(0); ++n) {
    const Block block(args.in<uint8_t>(0) + n * blocks.dim(1));
    for (int i = 0; i < args.shapes.outputs[0].dim(1); ++i) *target++ = decoder->element(block, i);
  }
}

}  // namespace oarlock::reference

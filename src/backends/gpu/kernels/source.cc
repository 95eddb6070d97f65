#include "backends/gpu/kernels/source.h"

#include <bit>

namespace oarlock::gpu {

std::string_view bits_type(DType dtype) {
  constexpr std::string_view kNames[] = {"u8", "u16", "u32", "u64"};
  return kNames[std::countr_zero(size_of(dtype))];
}

std::string_view value_type(DType dtype) {
  constexpr std::string_view kSigned[] = {"i8", "i16", "i32", "i64"};
  if (dtype == DType::kFloat32) return "f32";
  if (dtype == DType::kFloat64) return "f64";
  const bool is_signed = is_signed_integer(dtype) && compute_type(dtype) == dtype;
  return is_signed ? kSigned[std::countr_zero(size_of(dtype))] : bits_type(dtype);
}

int group_side(const Capabilities& capabilities) {
  if (capabilities.most_threads >= 256 && capabilities.local_bytes >= size_t{32} * 1024) return 16;
  return capabilities.most_threads >= 64 ? 8 : 4;
}

Source& Source::define(std::string_view name, std::string_view value) {
  definitions_ += fmt::format("#define {} {}\n", name, value);
  return *this;
}

Source& Source::define(std::string_view name, int64_t value) {
  return define(name, std::to_string(value));
}

Source& Source::computes_on(DType dtype) {
  return define("T", value_type(dtype)).define("IS_FLOAT", is_float(dtype));
}

Source& Source::reads(std::string_view name, std::string_view type) {
  buffers_.emplace_back(name, fmt::format("const {}", type));
  return *this;
}

Source& Source::writes(std::string_view name, std::string_view type) {
  written_ |= 1U << buffers_.size();
  buffers_.emplace_back(name, type);
  return *this;
}

std::string Source::text(const Capabilities& capabilities, int axes) const {
  std::string parameters;
  std::string bindings;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const auto& [name, type] = buffers_[i];
    parameters += fmt::format("GLOBAL char* buffer{}, ", i);
    bindings += fmt::format(" \\\n  BIND({}, {}, {});", type, name, i);
  }
  std::string text = fmt::format(
      "#define SIDE {}\n#define AXES {}\n#define BUFFERS {}\n#define PARAMETERS {}\n"
      "#define BIND_BUFFERS{}\n{}",
      group_side(capabilities), axes, buffers_.size(), parameters, bindings, definitions_);
  const auto append = [&](std::string_view file) {
    OARLOCK_ASSERT(!embedded_code(file).empty());
    text += fmt::format("#line 1 \"{}.cl\"\n{}", file, embedded_code(file));
  };
  append(capabilities.dialect == Dialect::kCuda ? "dialect_cuda" : "dialect_opencl");
  append("common");
  for (const std::string_view file : files_) append(file);
  return text;
}

}  // namespace oarlock::gpu

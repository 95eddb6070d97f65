#include "cli/difference.h"

#include <cmath>

#include "base/element.h"
#include "cli/report.h"
#include "core/strings.h"

namespace oarlock::cli {
namespace {

Difference mismatch(std::string detail) { return {INFINITY, false, std::move(detail)}; }

double default_tolerance(DType type) {
  if (info_of(type).bits >= 32) return 1e-4;
  return type == DType::kFloat16 ? 1e-2 : 5e-2;
}

const std::byte* element_at(const Tensor& tensor, int64_t index) {
  return tensor.data() + index * size_of(tensor.dtype());
}

std::string element_text(const Tensor& tensor, int64_t index) {
  const DType type = tensor.dtype();
  if (type == DType::kString) return fmt::format("'{}'", text_of(tensor.data<StringRef>()[index]));
  if (is_float(type)) return fmt::format("{:.9g}", load_as_double(type, element_at(tensor, index)));
  const int64_t number = load_as_int(type, element_at(tensor, index));
  return type == DType::kUInt64 ? std::to_string(static_cast<uint64_t>(number))
                                : std::to_string(number);
}

std::string detail_at(const Tensor& actual, const Tensor& baseline, int64_t index) {
  Shape position = actual.shape();
  int64_t rest = index;
  for (int axis = actual.rank() - 1; axis >= 0; --axis) {
    position[axis] = rest % actual.shape()[axis];
    rest /= actual.shape()[axis];
  }
  return fmt::format("{} against {} at {}", element_text(actual, index),
                     element_text(baseline, index), to_string(position));
}

Difference compare_exactly(const Tensor& actual, const Tensor& baseline) {
  const DType type = actual.dtype();
  for (int64_t i = 0, count = actual.count(); i < count; ++i) {
    const bool is_same =
        type == DType::kString
            ? text_of(actual.data<StringRef>()[i]) == text_of(baseline.data<StringRef>()[i])
            : std::memcmp(element_at(actual, i), element_at(baseline, i), size_of(type)) == 0;
    if (!is_same) return mismatch(detail_at(actual, baseline, i));
  }
  return {};
}

Difference compare_floats(const Tensor& actual, const Tensor& baseline, double tolerance) {
  double scale = 0;
  double largest = 0;
  int64_t worst = 0;
  for (int64_t i = 0, count = actual.count(); i < count; ++i) {
    const double a = load_as_double(actual.dtype(), element_at(actual, i));
    const double b = load_as_double(actual.dtype(), element_at(baseline, i));
    if (std::isfinite(b)) scale = std::max(scale, std::abs(b));
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    if (!std::isfinite(a) || !std::isfinite(b)) return mismatch(detail_at(actual, baseline, i));
    if (std::abs(a - b) > largest) {
      largest = std::abs(a - b);
      worst = i;
    }
  }
  if (largest == 0) return {};
  const double error = scale > 0 ? largest / scale : largest;
  return {error, error <= tolerance, detail_at(actual, baseline, worst)};
}

}  // namespace

Difference difference_between(const Value& actual, const Value& baseline,
                              std::optional<double> tolerance) {
  if (type_text(actual) != type_text(baseline)) {
    return mismatch(fmt::format("{} against {}", type_text(actual), type_text(baseline)));
  }
  if (actual.is_tensor()) {
    const DType type = actual.as_tensor().dtype();
    if (!is_float(type)) return compare_exactly(actual.as_tensor(), baseline.as_tensor());
    return compare_floats(actual.as_tensor(), baseline.as_tensor(),
                          tolerance.value_or(default_tolerance(type)));
  }
  Difference worst;
  for (size_t i = 0; actual.is_list() && i < actual.as_list().size(); ++i) {
    const Difference item =
        difference_between(actual.as_list()[i], baseline.as_list()[i], tolerance);
    if (item.error <= worst.error) continue;
    worst = item;
    worst.detail = fmt::format("{} in item {}", item.detail, i);
  }
  return worst;
}

}  // namespace oarlock::cli

#include "dlpack.h"

#include <nanobind/ndarray.h>

#include "values.h"

namespace oarlock::python {
namespace {

using HostArray = nb::ndarray<nb::ro, nb::device::cpu>;
using Code = nb::dlpack::dtype_code;

constexpr std::pair<Code, DType> kNarrowFloats[] = {
    {Code::Bfloat, DType::kBFloat16},
    {Code::Float8_E4M3FN, DType::kFloat8E4M3FN},
    {Code::Float8_E4M3FNUZ, DType::kFloat8E4M3FNUZ},
    {Code::Float8_E5M2, DType::kFloat8E5M2},
    {Code::Float8_E5M2FNUZ, DType::kFloat8E5M2FNUZ},
    {Code::Float8_E8M0FNU, DType::kFloat8E8M0},
};

// Null if the object holds anything else.
nb::object view_narrow_floats(nb::handle object) {
  HostArray source;
  if (!nb::try_cast(object, source, false)) return {};
  for (const auto& [code, type] : kNarrowFloats) {
    const uint8_t bits = info_of(type).bits;
    if (source.dtype() != nb::dlpack::dtype{static_cast<uint8_t>(code), bits, 1}) continue;
    const std::vector<size_t> shape(source.shape_ptr(), source.shape_ptr() + source.ndim());
    const nb::capsule owner(new HostArray(source),
                            [](void* held) noexcept { delete static_cast<HostArray*>(held); });
    nb::ndarray<nb::numpy, nb::ro> as_integers(source.data(), source.ndim(), shape.data(), owner,
                                               source.stride_ptr(),
                                               {static_cast<uint8_t>(Code::UInt), bits, 1});
    return as_integers.cast().attr("view")(to_numpy_dtype(type));
  }
  return {};
}

}  // namespace

nb::object from_dlpack(nb::handle object) {
  try {
    return nb::module_::import_("numpy").attr("from_dlpack")(object);
  } catch (const nb::python_error& error) {
    nb::object array = error.matches(PyExc_Exception) ? view_narrow_floats(object) : nb::object();
    if (!array.is_valid()) throw;
    return array;
  }
}

}  // namespace oarlock::python

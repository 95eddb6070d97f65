#include "dlpack.h"

#include <nanobind/ndarray.h>

#include "api/devices.h"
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

constexpr std::pair<Code, DType> kPlainTypes[] = {
    {Code::Float, DType::kFloat16}, {Code::Float, DType::kFloat32}, {Code::Float, DType::kFloat64},
    {Code::Int, DType::kInt8},      {Code::Int, DType::kInt16},     {Code::Int, DType::kInt32},
    {Code::Int, DType::kInt64},     {Code::UInt, DType::kUInt8},    {Code::UInt, DType::kUInt16},
    {Code::UInt, DType::kUInt32},   {Code::UInt, DType::kUInt64},   {Code::Bool, DType::kBool},
};

using DlpackDevice = MemorySpace::DlpackDevice;

constexpr DlpackDevice kHostDevice{nb::device::cpu::value, 0};

// The first type that both Oarlock and DLPack have, and that `accept` takes.
template <class Accept>
std::optional<std::pair<nb::dlpack::dtype, DType>> find_type(Accept accept) {
  using Table = std::span<const std::pair<Code, DType>>;
  for (const Table table : {Table(kPlainTypes), Table(kNarrowFloats)}) {
    for (const auto& [code, type] : table) {
      const nb::dlpack::dtype theirs{static_cast<uint8_t>(code),
                                     static_cast<uint8_t>(8 * size_of(type)), 1};
      if (accept(theirs, type)) return std::pair(theirs, type);
    }
  }
  return {};
}

// Nothing if other libraries cannot address it.
std::optional<DlpackDevice> shared_device_of(const Tensor& tensor) {
  const MemorySpace* space = tensor.buffer->space();
  return space ? space->dlpack_device() : kHostDevice;
}

nb::tuple to_tuple(DlpackDevice device) { return nb::make_tuple(device.type, device.index); }

template <class Array>
nb::object to_exporter(const Tensor& tensor, nb::dlpack::dtype dtype) {
  const MemorySpace* space = tensor.buffer->space();
  std::byte* start =
      space ? static_cast<std::byte*>(space->address_of(*tensor.buffer)) : tensor.buffer->host();
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const DlpackDevice device = shared_device_of(tensor).value_or(kHostDevice);
  return Array(start + tensor.offset, shape.size(), shape.data(), owner,
               tensor.layout.is_dense() ? nullptr : tensor.layout.strides.data(), dtype,
               device.type, device.index)
      .cast();
}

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

std::optional<Tensor> from_device_dlpack(nb::handle object) {
  if (!nb::hasattr(object, "__dlpack_device__")) return {};
  const nb::object where = object.attr("__dlpack_device__")();
  if (!where[0].equal(nb::int_(nb::device::cuda::value))) return {};
  const std::string name = "cuda:" + from_python_text(nb::str(nb::int_(where[1])));
  std::shared_ptr<Device> device;
  call_engine([&] { device = open_device(name); });

  using Array = nb::ndarray<nb::ro>;
  constexpr int kDefaultStream = 1;
  Array array;
  const bool is_array =
      nb::try_cast(object.attr("__dlpack__")(nb::arg("stream") = kDefaultStream), array, false);
  const auto type = find_type(
      [&](nb::dlpack::dtype theirs, DType) { return is_array && theirs == array.dtype(); });
  if (!type) throw nb::buffer_error("its elements are of a type that ONNX does not have");
  Tensor tensor{Layout::dense(type->second, Shape(std::span(array.shape_ptr(), array.ndim())))};
  Layout given = tensor.layout;
  given.strides.assign({array.stride_ptr(), array.ndim()});
  if (!given.is_dense()) throw nb::buffer_error("on a device, it must be contiguous");
  const SharedObject owner = share(
      nb::capsule(new Array(array), [](void* held) noexcept { delete static_cast<Array*>(held); }));
  void* address = const_cast<void*>(array.data());
  call_engine(
      [&] { tensor.buffer = device->space()->borrow(address, tensor.layout.bytes(), owner); });
  return tensor;
}

nb::tuple dlpack_device_of(const Tensor& tensor) {
  if (const auto device = shared_device_of(tensor)) return to_tuple(*device);
  constexpr std::string_view kOpenCl = "opencl:";
  constexpr int32_t kUnlistedType = 12;
  const std::string name(tensor.buffer->space()->name());
  if (!name.starts_with(kOpenCl)) return to_tuple({kUnlistedType, 0});
  return to_tuple({nb::device::opencl::value, std::stoi(name.substr(kOpenCl.size()))});
}

nb::object to_dlpack(Tensor tensor, nb::handle max_version, nb::handle device, nb::handle copy) {
  const auto type =
      find_type([&](nb::dlpack::dtype, DType ours) { return ours == tensor.dtype(); });
  if (!type) {
    throw nb::buffer_error(
        fmt::format("DLPack cannot hold {}; use numpy()", name_of(tensor.dtype())).c_str());
  }
  const std::optional<DlpackDevice> own = shared_device_of(tensor);
  const bool stays = own && (device.is_none() || device.equal(to_tuple(*own)));
  if (!stays && !device.is_none() && !device.equal(to_tuple(kHostDevice)))
    throw nb::buffer_error("the tensor can be exported only to the CPU, or as it is");
  if (!stays && copy.is(Py_False))
    throw nb::buffer_error("the tensor has to be copied to the CPU, but copy is False");
  const bool is_copied = !stays || copy.is(Py_True);
  if (is_copied)
    call_engine([&] { tensor = copy_to(tensor, stays ? tensor.buffer->space() : nullptr); });
  const nb::object exporter =
      is_copied ? to_exporter<nb::ndarray<nb::array_api>>(tensor, type->first)
                : to_exporter<nb::ndarray<nb::array_api, nb::ro>>(tensor, type->first);
  return exporter.attr("__dlpack__")(nb::arg("max_version") = max_version);
}

}  // namespace oarlock::python

#include "values.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>

#include "core/spare_bits.h"
#include "core/strings.h"
#include "dlpack.h"
#include "tensor.h"

namespace oarlock::python {
namespace {

nb::object checked(void* object) {
  if (!object) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

DType integer_type(bool is_signed, npy_intp size) {
  switch (size) {
      // clang-format off
    case 1: return is_signed ? DType::kInt8 : DType::kUInt8;
    case 2: return is_signed ? DType::kInt16 : DType::kUInt16;
    case 4: return is_signed ? DType::kInt32 : DType::kUInt32;
    default: return is_signed ? DType::kInt64 : DType::kUInt64;
      // clang-format on
  }
}

// kUnknown unless the elements are numbers of a type that ONNX has.
DType number_type_of(PyArrayObject* array) {
  const int type = PyArray_TYPE(array);
  if (type == NPY_FLOAT) return DType::kFloat32;
  if (type == NPY_DOUBLE) return DType::kFloat64;
  if (type == NPY_HALF) return DType::kFloat16;
  if (type == NPY_BOOL) return DType::kBool;
  if (PyTypeNum_ISINTEGER(type)) {
    return integer_type(PyTypeNum_ISSIGNED(type), PyArray_ITEMSIZE(array));
  }
  // By name, so that ml_dtypes is imported only by those who use it.
  constexpr std::string_view kPrefix = "ml_dtypes.";
  const std::string_view name = PyArray_DESCR(array)->typeobj->tp_name;
  if (!name.starts_with(kPrefix)) return DType::kUnknown;
  return dtype_from_name(name.substr(kPrefix.size())).value_or(DType::kUnknown);
}

bool can_borrow(PyArrayObject* array) {
  const npy_intp size = PyArray_ITEMSIZE(array);
  npy_intp address_bits = reinterpret_cast<npy_intp>(PyArray_DATA(array));
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis)
    address_bits |= PyArray_STRIDE(array, axis);
  return PyArray_ISNOTSWAPPED(array) && (address_bits & (size - 1)) == 0;
}

Shape shape_of(PyArrayObject* array) {
  Shape shape;
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) shape.push_back(PyArray_DIM(array, axis));
  return shape;
}

Tensor borrow(PyArrayObject* array, DType type) {
  Tensor tensor;
  Layout& layout = tensor.layout;
  layout.dtype = type;
  layout.shape = shape_of(array);
  const npy_intp item = PyArray_ITEMSIZE(array);
  size_t size = 0;
  if (PyArray_IS_C_CONTIGUOUS(array)) {  // As every empty array is.
    layout.make_dense();
    size = layout.bytes();
  } else {
    size = item;
    for (int axis = 0; axis < layout.rank(); ++axis) {
      const npy_intp stride = PyArray_STRIDE(array, axis);
      const size_t reach = std::abs(stride) * (layout.shape[axis] - 1);
      layout.strides.push_back(stride / item);
      size += reach;
      if (stride < 0) tensor.offset += reach;
    }
  }
  tensor.buffer = Buffer::borrow(PyArray_BYTES(array) - tensor.offset, size);
  return tensor;
}

[[noreturn]] void refuse(const Declaration& input, std::string_view got) {
  const bool is_sequence = input.type.kind == TypeKind::kSequence;
  const bool is_open = input.type.kind == TypeKind::kTensor && input.type.dtype == DType::kUnknown;
  fail(ErrorKind::kInput, "input '{}': expected {} as {}, but got {}", input.name,
       is_open ? "a tensor" : to_string(input.type),
       is_sequence ? "a list of arrays" : "a numpy array or DLPack object", got);
}

std::string describe(nb::handle object) {
  return object.is_none() ? "None"
                          : fmt::format("an object of type {}", Py_TYPE(object.ptr())->tp_name);
}

Tensor to_string_tensor(nb::handle array, const Declaration& input) {
  const nb::object items = array.attr("ravel")().attr("tolist")();
  std::vector<std::string> strings;
  for (const nb::handle item : items) {
    if (!PyUnicode_Check(item.ptr()) && !PyBytes_Check(item.ptr())) {
      refuse(input, fmt::format("an object array that holds {}", describe(item)));
    }
    try {
      strings.push_back(from_python_text(item));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_UnicodeError)) throw;
      refuse(input, "a string that is not valid Unicode");
    }
  }
  return make_string_tensor(shape_of(as_array(array)), std::move(strings));
}

// `on_device` is set instead, and the result is null, for a device's memory.
nb::object to_plain_array(nb::handle object, const Declaration& input,
                          std::optional<Tensor>& on_device) {
  // Subclasses too, whose methods may mean something else.
  if (PyArray_Check(object.ptr()) || PyArray_IsScalar(object.ptr(), Generic)) {
    return checked(PyArray_FROM_OF(object.ptr(), NPY_ARRAY_ENSUREARRAY));
  }
  if (!nb::hasattr(object, "__dlpack__")) refuse(input, describe(object));
  try {
    return call_python([&] {
      on_device = from_device_dlpack(object);
      return on_device ? nb::object() : from_dlpack(object);
    });
  } catch (const nb::builtin_exception& error) {
    refuse(input, fmt::format("{} that cannot be used: {}", describe(object), error.what()));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    refuse(input, fmt::format("{} that cannot be read through DLPack: {}", describe(object),
                              from_python_text(nb::str(error.value()))));
  }
}

nb::object native_copy(PyArrayObject* array) {
  PyArray_Descr* native = PyArray_DescrNewByteorder(PyArray_DESCR(array), NPY_NATIVE);
  if (!native) throw nb::python_error();
  return checked(call_python([&] {
    return PyArray_FromArray(array, native, NPY_ARRAY_CARRAY_RO | NPY_ARRAY_ENSURECOPY);
  }));
}

Tensor to_tensor(nb::handle object, const Declaration& input, Lenders& lenders) {
  nb::object array = nb::borrow(object);
  if (!PyArray_CheckExact(object.ptr())) {
    if (nb::isinstance<PythonTensor>(object)) return nb::cast<const PythonTensor&>(object).tensor;
    std::optional<Tensor> on_device;
    array = to_plain_array(object, input, on_device);
    if (on_device) return *std::move(on_device);
  }
  const DType type = number_type_of(as_array(array));
  if (type == DType::kUnknown) {
    const char kind = PyArray_DESCR(as_array(array))->kind;
    if (std::string_view("OUST").find(kind) != std::string_view::npos) {
      return to_string_tensor(array, input);
    }
    const nb::handle dtype = reinterpret_cast<PyObject*>(PyArray_DESCR(as_array(array)));
    refuse(input, fmt::format("an array of {}", from_python_text(nb::str(dtype))));
  }
  if (!can_borrow(as_array(array))) array = native_copy(as_array(array));
  lenders.add(array);
  return without_spare_bits(borrow(as_array(array), type));
}

PyArray_Descr* descriptor_of(DType type) {
  static PyObject* descriptors[kDTypeCount] = {};  // Guarded by the GIL, and never released.
  PyObject*& descriptor = descriptors[static_cast<size_t>(type)];
  if (!descriptor) {
    const nb::module_ numpy = nb::module_::import_("numpy");
    const std::string name(type == DType::kString ? "object_"
                           : type == DType::kBool ? "bool_"
                                                  : name_of(type));
    const bool is_numpy_type = nb::hasattr(numpy, name.c_str());
    const nb::module_ owner = is_numpy_type ? numpy : nb::module_::import_("ml_dtypes");
    descriptor = numpy.attr("dtype")(owner.attr(name.c_str())).release().ptr();
  }
  return reinterpret_cast<PyArray_Descr*>(descriptor);
}

// With null `data` the array allocates its own.
nb::object new_array(const Tensor& tensor, void* data) {
  static_assert(std::is_same_v<npy_intp, int64_t>);
  if (tensor.rank() > NPY_MAXDIMS) {
    fail(ErrorKind::kModel, "a result has {} axes, but NumPy allows {}", tensor.rank(),
         NPY_MAXDIMS);
  }
  Shape strides;
  if (data && !tensor.layout.is_dense()) strides = tensor.layout.strides;
  for (int64_t& stride : strides) stride *= static_cast<int64_t>(size_of(tensor.dtype()));
  PyArray_Descr* descriptor = descriptor_of(tensor.dtype());
  Py_INCREF(descriptor);
  return checked(PyArray_NewFromDescr(
      &PyArray_Type, descriptor, tensor.rank(), tensor.shape().data(),
      strides.empty() ? nullptr : strides.data(), data, data ? NPY_ARRAY_CARRAY : 0, nullptr));
}

nb::object to_string_array(const Tensor& tensor) {
  nb::object array = new_array(tensor, nullptr);
  auto* items = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (int64_t i = 0; i < tensor.count(); ++i) {
    Py_XSETREF(items[i], to_python_text(text_of(tensor.data<StringRef>()[i])).release().ptr());
  }
  return array;
}

void release_buffer(PyObject* capsule) {
  static_cast<Buffer*>(PyCapsule_GetPointer(capsule, nullptr))->release();
}

nb::object to_array(const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) return to_string_array(tensor);
  if (tensor.count() == 0) return new_array(tensor, nullptr);
  nb::object array = new_array(tensor, tensor.data());
  nb::object owner = checked(PyCapsule_New(tensor.buffer.get(), nullptr, release_buffer));
  tensor.buffer->retain();
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) != 0) throw nb::python_error();
  return array;
}

}  // namespace

void import_numpy() {
  if (_import_array() != 0) throw nb::python_error();
}

Value to_value(nb::handle object, const Declaration& input, Lenders& lenders) {
  const TypeKind kind = input.type.kind;
  if (object.is_none() && (input.type.optional || kind == TypeKind::kAny)) return {};
  const bool is_list = PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
  if (kind == TypeKind::kTensor || (kind == TypeKind::kAny && !is_list)) {
    return to_tensor(object, input, lenders);
  }
  if (!is_list) refuse(input, describe(object));
  Value::List items;
  for (const nb::handle item : object) items.emplace_back(to_tensor(item, input, lenders));
  return items;
}

nb::object to_python(const Value& value) {
  if (value.is_none()) return nb::none();
  if (!value.is_list()) return to_array(value.as_tensor());
  nb::list items;
  for (const Value& item : value.as_list()) items.append(to_python(item));
  return items;
}

nb::object to_numpy_dtype(DType type) {
  if (type == DType::kUnknown) return nb::none();
  return nb::borrow(reinterpret_cast<PyObject*>(descriptor_of(type)));
}

}  // namespace oarlock::python

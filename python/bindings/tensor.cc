#include "tensor.h"

#include "api/devices.h"
#include "dlpack.h"
#include "values.h"

namespace oarlock::python {
namespace {

std::string_view device_of(const Tensor& tensor) {
  const MemorySpace* space = tensor.buffer->space();
  return space ? space->name() : "cpu";
}

nb::object to_numpy(const PythonTensor& self) {
  Tensor copy;
  call_engine([&] { copy = copy_to(self.tensor, nullptr); });
  return to_python(copy);
}

nb::object as_array(const PythonTensor& self, nb::handle dtype, nb::handle copy) {
  if (copy.is(Py_False)) {
    if (self.tensor.buffer->space()) throw nb::value_error("a device's tensor must be copied");
    nb::object view = to_python(self.tensor);
    view.attr("flags").attr("writeable") = false;
    return view;
  }
  const nb::object array = to_numpy(self);
  return dtype.is_none() ? array : array.attr("astype")(dtype);
}

nb::tuple shape_of(const PythonTensor& self) {
  nb::list sizes;
  for (const int64_t size : self.tensor.shape()) sizes.append(size);
  return nb::tuple(sizes);
}

nb::str describe(const PythonTensor& self) {
  const Tensor& tensor = self.tensor;
  return to_python_text(fmt::format("<oarlock.Tensor {}{} on {}>", name_of(tensor.dtype()),
                                    to_string(tensor.shape()), device_of(tensor)));
}

nb::tuple reduce(const PythonTensor& self) {
  return nb::make_tuple(nb::module_::import_("oarlock").attr("tensor"),
                        nb::make_tuple(to_numpy(self), to_python_text(device_of(self.tensor))));
}

// `open` is None, or stands for the device.
PythonTensor make_tensor(nb::handle array, nb::handle device, nb::handle open, bool may_borrow) {
  Lenders lenders;
  Tensor tensor = to_value(array, {"array", {TypeKind::kTensor}}, lenders).as_tensor();
  const std::string name = from_python_text(device);
  std::shared_ptr<Device> target =
      open.is_none() ? nullptr : nb::cast<const PythonDevice&>(open).open->device;
  bool is_shared = false;
  call_engine([&] {
    if (!target && !is_host(name)) target = open_device(name);
    if (!target) target_for(name);
    MemorySpace* space = target ? target->space() : nullptr;
    is_shared = tensor.buffer->space() == space && tensor.layout.is_dense() &&
                (may_borrow || !tensor.buffer->is_borrowed());
    if (!is_shared) tensor = copy_to(tensor, space);
  });
  if (const nb::list arrays = lenders.to_list();
      is_shared && !arrays.empty() && tensor.buffer->is_borrowed()) {
    tensor.buffer = Buffer::borrow(tensor.buffer->host(), tensor.buffer->size(), share(arrays));
  }
  return {std::move(tensor)};
}

// The next three are for oarlock.ort, whose callers share a device's memory by its address.

MemorySpace& addressable(MemorySpace* space, std::string_view device) {
  if (!space || !space->dlpack_device())
    fail(ErrorKind::kDevice, "the memory of {} cannot be shared by its address", device);
  return *space;
}

PythonTensor tensor_at(uintptr_t address, nb::handle type, const nb::list& sizes,
                       nb::handle device) {
  const std::optional<DType> dtype = dtype_from_name(from_python_text(type));
  OARLOCK_ASSERT(dtype);
  Shape shape;
  for (const nb::handle size : sizes) shape.push_back(nb::cast<int64_t>(size));
  Tensor tensor{Layout::dense(*dtype, shape)};
  const std::string name = from_python_text(device);
  call_engine([&] {
    const std::shared_ptr<Device> owner = open_device(name);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the caller has nothing but the number.
    void* start = reinterpret_cast<void*>(address);
    tensor.buffer = addressable(owner->space(), name).borrow(start, tensor.layout.bytes(), owner);
  });
  return {std::move(tensor)};
}

uintptr_t address_of(const PythonTensor& self) {
  const Tensor& tensor = self.tensor;
  const MemorySpace& space = addressable(tensor.buffer->space(), device_of(tensor));
  return reinterpret_cast<uintptr_t>(space.address_of(*tensor.buffer)) + tensor.offset;
}

// Only for a dense tensor whose memory no other tensor shares.
void overwrite(const PythonTensor& self, const nb::bytes& contents) {
  const Tensor& tensor = self.tensor;
  OARLOCK_ASSERT(tensor.layout.is_dense() && contents.size() == tensor.layout.bytes());
  MemorySpace& space = addressable(tensor.buffer->space(), device_of(tensor));
  const std::span bytes(static_cast<const std::byte*>(contents.data()), contents.size());
  if (!bytes.empty()) call_engine([&] { space.write(*tensor.buffer, tensor.offset, bytes); });
}

constexpr const char* kTensorDoc = R"(An immutable value that stays on a device between runs.

`oarlock.tensor` and `Session.run(resident=...)` make them. It can be fed to any session, and other
libraries can take it through DLPack.)";

}  // namespace

nb::object to_resident(const Value& value) {
  if (value.is_none()) return nb::none();
  if (!value.is_list()) return nb::cast(PythonTensor{value.as_tensor()});
  nb::list items;
  for (const Value& item : value.as_list()) items.append(to_resident(item));
  return items;
}

void bind_tensor(nb::module_& module) {
  using Self = const PythonTensor&;
  using nb::arg;
  const auto export_tensor = [](Self self, nb::handle, nb::handle max_version, nb::handle device,
                                nb::handle copy) {
    return to_dlpack(self.tensor, max_version, device, copy);
  };
  nb::class_<PythonTensor>(module, "Tensor", kTensorDoc, nb::is_weak_referenceable())
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("dtype", [](Self self) { return to_numpy_dtype(self.tensor.dtype()); })
      .def_prop_ro("device", [](Self self) { return to_python_text(device_of(self.tensor)); })
      .def("numpy", to_numpy, "A copy on the host, which belongs to the caller.")
      .def("__array__", as_array, arg("dtype") = nb::none(), arg("copy") = nb::none())
      .def("__dlpack__", export_tensor, nb::kw_only(), arg("stream") = nb::none(),
           arg("max_version") = nb::none(), arg("dl_device") = nb::none(), arg("copy") = nb::none())
      .def("__dlpack_device__", [](Self self) { return dlpack_device_of(self.tensor); })
      .def("__reduce__", reduce)
      .def("__repr__", describe)
      .attr("__module__") = "oarlock";
  const nb::class_<PythonDevice> open_device(module, "OpenDevice");
  module.def("tensor", make_tensor, arg("array").none(), arg("device"), arg("open").none(),
             arg("may_borrow"));
  module.def("tensor_at", tensor_at);
  module.def("address_of", address_of);
  module.def("overwrite", overwrite);
}

}  // namespace oarlock::python

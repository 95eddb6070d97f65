#include "api/c/values.h"

#include "api/compile.h"
#include "api/devices.h"
#include "base/math.h"
#include "core/memory_space.h"
#include "core/spare_bits.h"
#include "core/strings.h"

using namespace oarlock;
using namespace oarlock::c;

oarlock_value::oarlock_value(Value held) : value(std::move(held)) {
  if (!value.is_tensor()) return;
  const MemorySpace* space = value.as_tensor().buffer->space();
  device = space ? space->name() : "cpu";
}

namespace {

Layout layout_of(const oarlock_tensor& view) {
  Layout layout = Layout::dense(to_dtype(view.dtype), to_shape(view.rank, view.shape));
  if (layout.dtype == DType::kString) {
    fail(ErrorKind::kInput,
         "a view cannot hold strings; use oarlock_value_from_strings and oarlock_value_string");
  }
  if (layout.count() == 0) return layout;
  if (!view.data) fail_null("a tensor's data");
  for (int axis = 0; view.strides && axis < layout.rank(); ++axis) {
    if (layout.shape[axis] > 1) layout.strides[axis] = view.strides[axis];
  }
  return layout;
}

// Null for the host.
std::shared_ptr<Device> open_unless_host(const char* device) {
  if (device && !is_host(device)) return open_device(device);
  if (device) target_for(device);
  return nullptr;
}

Tensor borrow_from(MemorySpace& space, const oarlock_tensor& view) {
  Tensor tensor{layout_of(view)};
  if (!tensor.layout.is_dense())
    fail(ErrorKind::kInput, "a tensor on {} must be row-major, without gaps", space.name());
  tensor.buffer = space.borrow(view.data, tensor.layout.bytes(), nullptr);
  return tensor;
}

template <class Change>
Value with_each_tensor(Value value, const Change& change) {
  if (value.is_tensor()) return change(value.as_tensor());
  for (Value& item : value.mutable_list()) item = change(item.as_tensor());
  return value;
}

// The application may have written to a result, as well as to what is borrowed.
Tensor cleaned(const Tensor& tensor) {
  return tensor.buffer->space() ? tensor : without_spare_bits(tensor);
}

void* address_of(const Tensor& tensor) {
  const MemorySpace* space = tensor.buffer->space();
  if (tensor.dtype() == DType::kString || (space && !space->dlpack_device())) return nullptr;
  if (!space) return tensor.data();
  return static_cast<std::byte*>(space->address_of(*tensor.buffer)) + tensor.offset;
}

const Tensor& tensor_in(const oarlock_value* handle) {
  return required(handle, "the value").value.as_tensor();
}

void require_index(size_t index, size_t count) {
  if (index >= count)
    fail(ErrorKind::kInput, "index {} is out of range: there are {}", index, count);
}

}  // namespace

namespace oarlock::c {

Tensor borrow(const oarlock_tensor& view) {
  constexpr int64_t kFurthestReach = int64_t{1} << 48;
  Tensor tensor{layout_of(view)};
  const Layout& layout = tensor.layout;
  if (layout.count() == 0) return Tensor::allocate(layout.dtype, layout.shape);
  int64_t lowest = 0;
  int64_t highest = 0;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const int64_t reach = saturating_mul(layout.strides[axis], layout.shape[axis] - 1);
    int64_t& end = reach < 0 ? lowest : highest;
    end = saturating_add(end, reach);
  }
  if (lowest < -kFurthestReach || highest > kFurthestReach)
    fail(ErrorKind::kInput, "the strides {} reach beyond any memory", to_string(layout.strides));
  const size_t width = size_of(layout.dtype);
  tensor.offset = static_cast<size_t>(-lowest) * width;
  tensor.buffer = Buffer::borrow(static_cast<const std::byte*>(view.data) - tensor.offset,
                                 static_cast<size_t>(highest - lowest + 1) * width);
  return tensor;
}

Value value_of(const oarlock_value* handle) {
  return handle ? with_each_tensor(handle->value, cleaned) : Value();
}

oarlock_value* new_handle(Value value) {
  return value.is_none() ? nullptr : new oarlock_value(std::move(value));
}

oarlock_value* new_strings(std::vector<std::string> strings) {
  const Shape shape{std::ssize(strings)};
  return new_handle(make_string_tensor(shape, std::move(strings)));
}

void check_target(const Tensor& tensor, const oarlock_tensor& target) {
  const Layout layout = layout_of(target);
  if (layout.dtype != tensor.dtype() || layout.shape != tensor.shape()) {
    fail(ErrorKind::kInput, "it is {}{}, but its buffer is {}{}", name_of(tensor.dtype()),
         to_string(tensor.shape()), name_of(layout.dtype), to_string(layout.shape));
  }
  if (!layout.is_dense()) fail(ErrorKind::kInput, "its buffer must be row-major, without gaps");
}

void write(const Tensor& tensor, const oarlock_tensor& target) {
  const Tensor on_host = move_to(tensor, nullptr);
  copy_to_dense(on_host.layout, on_host.data(), static_cast<std::byte*>(target.data));
}

}  // namespace oarlock::c

size_t oarlock_dtype_size(oarlock_dtype dtype) {
  const std::optional<DType> known = dtype_from_onnx(dtype);
  return known && known != DType::kString ? size_of(*known) : 0;
}

const char* oarlock_dtype_name(oarlock_dtype dtype) {
  const std::optional<DType> known = dtype_from_onnx(dtype);
  return known ? name_of(*known).data() : nullptr;  // The names are literals.
}

oarlock_status oarlock_value_borrow(const oarlock_tensor* tensor, const char* device,
                                    oarlock_value** value) {
  return give(value, [&] {
    const oarlock_tensor& view = required(tensor, "the tensor");
    const std::shared_ptr<Device> owner = open_unless_host(device);
    return new_handle(owner ? borrow_from(*owner->space(), view) : borrow(view));
  });
}

oarlock_status oarlock_value_from_strings(const char* const* strings, const size_t* lengths,
                                          int32_t rank, const int64_t* shape,
                                          oarlock_value** value) {
  return give(value, [&] {
    const Layout layout = Layout::dense(DType::kString, to_shape(rank, shape));
    std::vector<std::string> copies;
    for (const char* text : required_array(strings, layout.count(), "the strings")) {
      if (lengths) {
        const std::span bytes = required_array(text, lengths[copies.size()], "a string");
        copies.emplace_back(bytes.begin(), bytes.end());
      } else {
        copies.push_back(required_text(text, "a string"));
      }
    }
    return new_handle(make_string_tensor(layout.shape, std::move(copies)));
  });
}

oarlock_status oarlock_value_from_items(oarlock_value* const* items, size_t count,
                                        oarlock_value** value) {
  return give(value, [&] {
    Value::List list;
    for (const oarlock_value* item : required_array(items, count, "the items")) {
      const Tensor& tensor = required(item, "an item").value.as_tensor();
      const DType first = tensor_in(items[0]).dtype();
      if (tensor.dtype() != first) {
        fail(ErrorKind::kInput, "item {} is of {}, but the first of {}", list.size(),
             name_of(tensor.dtype()), name_of(first));
      }
      list.emplace_back(tensor);
    }
    return new_handle(std::move(list));
  });
}

oarlock_status oarlock_value_copy(const oarlock_value* value, const char* device,
                                  oarlock_value** copy) {
  return give(copy, [&] {
    const Value original = value_of(&required(value, "the value"));
    const std::shared_ptr<Device> target = open_unless_host(device);
    return new_handle(with_each_tensor(original, [&](const Tensor& tensor) {
      return copy_to(tensor, target ? target->space() : nullptr);
    }));
  });
}

void oarlock_value_release(oarlock_value* value) { delete value; }

oarlock_kind oarlock_value_kind(const oarlock_value* value) {
  if (!value) return OARLOCK_NONE;
  return value->value.is_list() ? OARLOCK_SEQUENCE : OARLOCK_TENSOR;
}

oarlock_status oarlock_value_tensor(const oarlock_value* value, oarlock_tensor* view) {
  return guard([&] {
    const Tensor& tensor = tensor_in(value);
    required(view, "the view") = {address_of(tensor), static_cast<oarlock_dtype>(tensor.dtype()),
                                  tensor.rank(), tensor.shape().data(),
                                  tensor.layout.strides.data()};
  });
}

oarlock_status oarlock_value_device(const oarlock_value* value, const char** device) {
  return guard([&] {
    tensor_in(value);
    required(device, "the place for the device") = value->device.c_str();
  });
}

oarlock_status oarlock_value_string(const oarlock_value* value, size_t index, const char** text,
                                    size_t* length) {
  return guard([&] {
    const Tensor& tensor = tensor_in(value);
    if (tensor.dtype() != DType::kString)
      fail(ErrorKind::kInput, "expected strings, but got {}", name_of(tensor.dtype()));
    require_index(index, tensor.count());
    const StringRef element = tensor.data<StringRef>()[index];
    required(text, "the place for the text") = element ? element->c_str() : "";
    if (length) *length = text_of(element).size();
  });
}

oarlock_status oarlock_value_read(const oarlock_value* value, const oarlock_tensor* target) {
  return guard([&] {
    check_target(tensor_in(value), required(target, "the target"));
    write(tensor_in(value), *target);
  });
}

oarlock_status oarlock_value_count(const oarlock_value* value, size_t* count) {
  return guard([&] {
    const Value& held = required(value, "the value").value;
    required(count, "the place for the count") =
        held.is_list() ? held.as_list().size() : static_cast<size_t>(held.as_tensor().count());
  });
}

oarlock_status oarlock_value_item(const oarlock_value* sequence, size_t index,
                                  oarlock_value** item) {
  return give(item, [&] {
    const Value::List& items = required(sequence, "the sequence").value.as_list();
    require_index(index, items.size());
    return new_handle(items[index]);
  });
}

oarlock_status oarlock_devices(oarlock_value** names) {
  return give(names, [] { return new_strings(available_devices()); });
}

#include "core/tensor.h"

#include "base/element.h"
#include "core/strings.h"

namespace oarlock {
namespace {

template <class T, class Store>
Tensor from_values(DType dtype, Shape shape, std::span<const T> values, Store store) {
  Tensor tensor = Tensor::allocate(dtype, std::move(shape));
  OARLOCK_ASSERT(static_cast<size_t>(tensor.count()) == values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    store(dtype, tensor.data() + i * size_of(dtype), values[i], false);
  }
  return tensor;
}

template <class T, class Load>
std::vector<T> to_values(const Tensor& tensor, Load load) {
  const Tensor dense = tensor.layout.is_dense() ? tensor : tensor.clone();
  std::vector<T> values(dense.count());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = load(dense.dtype(), dense.data() + i * size_of(dense.dtype()));
  }
  return values;
}

}  // namespace

Tensor Tensor::allocate(DType dtype, Shape shape) {
  Tensor tensor{Layout::dense(dtype, std::move(shape)), {}, 0};
  tensor.buffer = Buffer::allocate(tensor.layout.bytes());
  return tensor;
}

Tensor Tensor::from_ints(DType dtype, Shape shape, std::span<const int64_t> values) {
  return from_values(dtype, std::move(shape), values, store_int);
}

Tensor Tensor::from_doubles(DType dtype, Shape shape, std::span<const double> values) {
  return from_values(dtype, std::move(shape), values, store_double);
}

Tensor Tensor::clone() const {
  Tensor copy = allocate(dtype(), shape());
  copy_to_dense(layout, data(), copy.data());
  if (dtype() != DType::kString) return copy;
  return make_string_tensor(shape(), strings_of(copy));
}

std::vector<int64_t> Tensor::to_ints() const { return to_values<int64_t>(*this, load_as_int); }

std::vector<double> Tensor::to_doubles() const { return to_values<double>(*this, load_as_double); }

}  // namespace oarlock

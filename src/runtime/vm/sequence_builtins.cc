#include "runtime/vm/sequence_builtins.h"

#include <algorithm>
#include <cstring>

#include "base/element.h"
#include "base/math.h"
#include "base/text.h"

namespace oarlock {
namespace {

using Arguments = std::span<Value>;

void require_count(Arguments arguments, size_t least, size_t most) {
  if (arguments.size() < least || arguments.size() > most) {
    fail(ErrorKind::kModel, "wrong number of arguments: {}", arguments.size());
  }
}

int64_t one_integer(const Value& value, std::string_view what) {
  const Tensor& tensor = host_tensor(value);
  if (!is_integer(tensor.dtype()) || tensor.count() != 1) {
    fail(ErrorKind::kInput, "{} must be one integer, but is {}{}", what, name_of(tensor.dtype()),
         to_string(tensor.shape()));
  }
  return load_as_int(tensor.dtype(), tensor.data());
}

Value scalar(DType dtype, int64_t value) { return Tensor::from_ints(dtype, {}, {&value, 1}); }

// A position in [0, last], from one in [-length, last].
int64_t position_in(const Value& value, int64_t length, int64_t last) {
  const int64_t position = one_integer(value, "the position");
  if (position < -length || position > last) {
    fail(ErrorKind::kInput, "position {} is outside a sequence of {} items", position, length);
  }
  return position < 0 ? position + length : position;
}

int axis_in(const Value& value, int rank) {
  const int64_t axis = one_integer(value, "the axis");
  if (axis < -rank || axis >= rank) {
    fail(ErrorKind::kInput, "axis {} is out of range for rank {}", axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

void require_same_dtype(const Value& first, const Value& item) {
  const DType expected = first.as_tensor().dtype();
  const DType actual = item.as_tensor().dtype();
  if (actual != expected) {
    fail(ErrorKind::kInput, "a sequence of {} cannot hold a tensor of {}", name_of(expected),
         name_of(actual));
  }
}

Value make(Arguments items) {
  for (const Value& item : items) require_same_dtype(items[0], item);
  return Value::List(std::make_move_iterator(items.begin()), std::make_move_iterator(items.end()));
}

Value insert(Arguments arguments) {
  require_count(arguments, 2, 3);
  Value::List& items = arguments[0].mutable_list();
  const int64_t length = std::ssize(items);
  const int64_t place = arguments.size() == 3 ? position_in(arguments[2], length, length) : length;
  require_same_dtype(items.empty() ? arguments[1] : items[0], arguments[1]);
  items.insert(items.begin() + place, std::move(arguments[1]));
  return std::move(arguments[0]);
}

Value erase(Arguments arguments) {
  require_count(arguments, 1, 2);
  Value::List& items = arguments[0].mutable_list();
  if (items.empty()) fail(ErrorKind::kInput, "cannot erase from an empty sequence");
  const int64_t last = std::ssize(items) - 1;
  items.erase(items.begin() +
              (arguments.size() == 2 ? position_in(arguments[1], last + 1, last) : last));
  return std::move(arguments[0]);
}

Value at(Arguments arguments) {
  const Value::List& items = arguments[0].as_list();
  return items[position_in(arguments[1], std::ssize(items), std::ssize(items) - 1)];
}

Value length(Arguments arguments) {
  return scalar(DType::kInt64, std::ssize(arguments[0].as_list()));
}

Value common_length(Arguments sequences) {
  require_count(sequences, 1, sequences.size());
  for (const Value& sequence : sequences) {
    if (sequence.as_list().size() != sequences[0].as_list().size()) {
      fail(ErrorKind::kInput, "the sequences must be equally long, but have {} and {} items",
           sequences[0].as_list().size(), sequence.as_list().size());
    }
  }
  return length(sequences);
}

std::vector<int64_t> part_lengths(const Tensor& given, int64_t total) {
  if (!is_integer(given.dtype()) || given.rank() > 1) {
    fail(ErrorKind::kInput, "the lengths must be an integer or a vector of them, but are {}{}",
         name_of(given.dtype()), to_string(given.shape()));
  }
  std::vector<int64_t> lengths = given.to_ints();
  if (given.rank() == 0) {
    const int64_t each = lengths[0];
    if (each <= 0) fail(ErrorKind::kInput, "cannot split into parts of length {}", each);
    lengths.assign(total / each, each);
    if (total % each != 0) lengths.push_back(total % each);
  }
  int64_t sum = 0;
  for (const int64_t part : lengths) sum = saturating_add(sum, part < 0 ? kInt64Max : part);
  if (sum != total) {
    fail(ErrorKind::kInput, "cannot split an axis of size {} into lengths [{}]", total,
         join(lengths));
  }
  return lengths;
}

// Not a clone, whose strings would go with it while other tensors still point to them.
Tensor dense_copy(const Tensor& tensor) {
  Tensor copy = Tensor::allocate(tensor.dtype(), tensor.shape());
  copy_to_dense(tensor.layout, tensor.data(), copy.data());
  return copy;
}

Value split(Arguments arguments) {
  const Tensor& whole = host_tensor(arguments[0]);
  const int axis = axis_in(arguments[1], whole.rank());
  const bool keep_axis = one_integer(arguments[2], "keep_axis") != 0;
  Value::List parts;
  Tensor part = whole;
  for (const int64_t size : part_lengths(host_tensor(arguments[3]), whole.shape()[axis])) {
    part.layout.shape[axis] = size;
    Tensor item = part.layout.is_dense() ? part : dense_copy(part);
    if (!keep_axis && size == 1) {
      Shape& shape = item.layout.shape;
      std::copy(shape.begin() + axis + 1, shape.end(), shape.begin() + axis);
      shape.pop_back();
    }
    item.layout.make_dense();
    parts.emplace_back(std::move(item));
    if (whole.count() > 0) part.offset += size * whole.layout.stride(axis) * size_of(whole.dtype());
  }
  return parts;
}

// The shape of the items joined along an axis of their own, or stacked along a new one.
Shape joined_shape(const Value::List& items, int axis, bool new_axis) {
  const Shape& first = items[0].as_tensor().shape();
  int64_t total = 0;
  for (const Value& item : items) {
    require_same_dtype(items[0], item);
    Shape shape = host_tensor(item).shape();
    if (!new_axis && shape.size() == first.size()) {
      total = saturating_add(total, shape[axis]);
      shape[axis] = first[axis];
    }
    if (shape != first) {
      fail(ErrorKind::kInput, "cannot join tensors of shapes {} and {} along axis {}",
           to_string(first), to_string(item.as_tensor().shape()), axis);
    }
  }
  Shape shape = first;
  if (new_axis) {
    shape.push_back(std::ssize(items));
    std::rotate(shape.begin() + axis, shape.end() - 1, shape.end());
  } else {
    shape[axis] = total;
  }
  return shape;
}

Value concat(Arguments arguments) {
  const Value::List& items = arguments[0].as_list();
  if (items.empty()) fail(ErrorKind::kInput, "cannot concatenate an empty sequence");
  const Tensor& first = items[0].as_tensor();
  const bool new_axis = one_integer(arguments[2], "new_axis") != 0;
  const int axis = axis_in(arguments[1], first.rank() + (new_axis ? 1 : 0));
  Tensor result = Tensor::allocate(first.dtype(), joined_shape(items, axis, new_axis));
  const size_t rows = result.count() == 0 ? 0 : result.layout.count(0, axis);
  std::byte* target = result.data();
  for (size_t row = 0; row < rows; ++row) {
    for (const Value& item : items) {
      const size_t bytes = item.as_tensor().layout.bytes() / rows;
      if (bytes > 0) std::memcpy(target, item.as_tensor().data() + row * bytes, bytes);
      target += bytes;
    }
  }
  return result;
}

Value none(Arguments) { return {}; }

Value has(Arguments arguments) { return scalar(DType::kBool, arguments[0].is_none() ? 0 : 1); }

Value get(Arguments arguments) {
  if (arguments[0].is_none()) fail(ErrorKind::kInput, "the optional is empty");
  return std::move(arguments[0]);
}

}  // namespace

const Tensor& host_tensor(const Value& value) {
  const Tensor& tensor = value.as_tensor();
  if (tensor.buffer->space())
    fail(ErrorKind::kModel, "the program is malformed: the host reads a device's memory");
  return tensor;
}

void add_sequence_builtins(FunctionRegistry& registry) {
  constexpr int kVariadic = FunctionRegistry::kVariadic;
  registry.add("sequence.make", kVariadic, make);
  registry.add("sequence.insert", kVariadic, insert);
  registry.add("sequence.erase", kVariadic, erase);
  registry.add("sequence.at", 2, at);
  registry.add("sequence.length", 1, length);
  registry.add("sequence.split", 4, split);
  registry.add("sequence.concat", 3, concat);
  registry.add("sequence.common_length", kVariadic, common_length);
  registry.add("optional.none", 0, none);
  registry.add("optional.has", 1, has);
  registry.add("optional.get", 1, get);
}

}  // namespace oarlock

#include "cli/generate.h"

#include <cmath>
#include <random>

#include "base/element.h"
#include "core/strings.h"

namespace oarlock::cli {
namespace {

using Symbols = std::map<std::string, int64_t>;

// The standard fixes the engine's numbers but not those of its distributions.
Tensor random_tensor(DType type, const Shape& shape, std::mt19937_64& random) {
  const int64_t count = Layout::dense(type, shape).count();
  if (type == DType::kString) {
    std::vector<std::string> strings(count);
    for (std::string& text : strings) text = std::to_string(random() % 100);
    return make_string_tensor(shape, std::move(strings));
  }
  Tensor tensor = Tensor::allocate(type, shape);
  const uint64_t mask = is_integer(type) && size_of(type) == 1 ? 0xFF : 1;
  for (int64_t i = 0; i < count; ++i) {
    std::byte* element = tensor.data() + i * size_of(type);
    if (is_float(type)) {
      store_double(type, element, std::ldexp(static_cast<double>(random() >> 11), -52) - 1);
    } else {
      store_int(type, element, count == 1 ? 1 : static_cast<int64_t>(random() & mask));
    }
  }
  return tensor;
}

void learn_symbols(const DeclaredType& type, const Shape& shape, Symbols& symbols) {
  for (size_t axis = 0; axis < std::min(type.shape.size(), shape.size()); ++axis) {
    if (!type.shape[axis].name.empty()) symbols.try_emplace(type.shape[axis].name, shape[axis]);
  }
}

Shape choose_shape(const Declaration& input, const Symbols& symbols) {
  if (!input.type.ranked) {
    fail(ErrorKind::kInput, "input '{0}' has no declared rank; give --shape {0}=1x128 or the like",
         input.name);
  }
  Shape shape;
  for (const DeclaredDim& dim : input.type.shape) {
    const auto known = symbols.find(dim.name);
    shape.push_back(dim.size >= 0 ? dim.size : known != symbols.end() ? known->second : 1);
  }
  return shape;
}

}  // namespace

void generate_inputs(const Signature& signature, std::map<size_t, Shape> shapes, uint64_t seed,
                     std::span<Value> values) {
  Symbols symbols;
  for (size_t i = 0; i < values.size(); ++i) {
    const auto& [name, type] = signature.inputs[i];
    if (shapes.contains(i) && !values[i].is_none()) {
      fail(ErrorKind::kInput, "input '{}' has both --input and --shape; give one", name);
    }
    if (shapes.contains(i)) learn_symbols(type, shapes[i], symbols);
    if (values[i].is_tensor()) learn_symbols(type, values[i].as_tensor().shape(), symbols);
  }
  std::mt19937_64 random(seed);
  for (size_t i = 0; i < values.size(); ++i) {
    const Declaration& input = signature.inputs[i];
    const bool is_required = i < signature.required_inputs && !input.type.optional;
    if (!values[i].is_none() || !(is_required || shapes.contains(i))) continue;
    if (input.type.dtype == DType::kUnknown) {
      fail(ErrorKind::kInput, "input '{0}' has no declared type; give --input {0}=FILE",
           input.name);
    }
    const Shape shape = shapes.contains(i) ? shapes[i] : choose_shape(input, symbols);
    values[i] = random_tensor(input.type.dtype, shape, random);
    if (input.type.kind == TypeKind::kSequence) values[i] = Value::List{values[i]};
  }
}

}  // namespace oarlock::cli

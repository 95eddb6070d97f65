#include "compiler/onnx/reader/tensors.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/mapped_file.h"
#include "base/math.h"
#include "compiler/onnx/reader/wire.h"
#include "core/strings.h"
#include "program/lazy_buffer.h"
#include "program/limits.h"

namespace oarlock::onnx {
namespace {

constexpr size_t kSmallestMapped = 4096;

enum TensorField : uint32_t {
  kDims = 1,
  kDataType = 2,
  kSegment = 3,
  kFloatData = 4,
  kInt32Data = 5,
  kStringData = 6,
  kInt64Data = 7,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUInt64Data = 11,
  kExternalData = 13,
  kDataLocation = 14,
};

// Everything in a TensorProto but its typed data.
struct TensorHeader {
  std::string name;
  Ints dims;
  int64_t data_type = 0;
  std::string_view raw;
  bool is_segment = false;
  bool is_external = false;
  std::string_view location;
  std::string_view offset;
  std::string_view length;
};

TensorHeader read_header(std::string_view message) {
  TensorHeader header;
  for (Fields field(message); field.next();) {
    if (field.tag() == kDims) field.append_integers(header.dims);
    if (field.tag() == kDataType) header.data_type = field.integer();
    if (field.tag() == kSegment) header.is_segment = true;
    if (field.tag() == kName) header.name = field.bytes();
    if (field.tag() == kRawData) header.raw = field.bytes();
    if (field.tag() == kDataLocation) header.is_external = field.integer() == 1;
    if (field.tag() == kExternalData) {
      const auto [key, value] = read_key_and_value(field.bytes());
      if (key == "location") header.location = value;
      if (key == "offset") header.offset = value;
      if (key == "length") header.length = value;
    }
  }
  return header;
}

size_t stored_size(const Layout& layout) {
  return ceil_div(layout.count() * info_of(layout.dtype).bits, 8);
}

void check_size(const Layout& layout, size_t found, size_t needed, std::string_view unit) {
  if (found == needed) return;
  fail(ErrorKind::kModel, "{}{} needs {} {} of data, but there are {}", name_of(layout.dtype),
       to_string(layout.shape), needed, unit, found);
}

// From the form of raw_data, where narrow elements are a stream of bits, the lowest first.
Tensor unpack(const Layout& layout, const std::byte* source) {
  Tensor tensor = Tensor::allocate(layout.dtype, layout.shape);
  std::byte* target = tensor.data();
  const size_t size = layout.bytes();
  const unsigned bits = info_of(layout.dtype).bits;
  if (layout.dtype == DType::kBool) {
    for (size_t i = 0; i < size; ++i) target[i] = std::byte{source[i] != std::byte{0}};
  } else if (bits >= 8) {
    std::copy_n(source, size, target);
  } else if (bits == 4) {
    for (size_t i = 0; i < size; ++i) target[i] = source[i / 2] >> (i % 2 * 4) & std::byte{0xF};
  } else {
    for (size_t i = 0, bit = 0; i < size; ++i, bit += bits) {
      auto window = std::to_integer<unsigned>(source[bit / 8]);
      if (bit % 8 + bits > 8) window |= std::to_integer<unsigned>(source[bit / 8 + 1]) << 8;
      target[i] = static_cast<std::byte>((window >> (bit % 8)) & ((1U << bits) - 1));
    }
  }
  return tensor;
}

Tensor unpack_later(const Layout& layout, const StoredBytes& raw) {
  return lazy_tensor(layout, [layout, raw] {
    if (const MappedFile* file = raw.buffer->mapped_file()) file->check_unchanged();
    Tensor tensor = unpack(layout, raw.data());
    raw.evict();
    return tensor;
  });
}

Tensor from_raw(const Layout& layout, const StoredBytes& raw, bool may_be_lazy) {
  check_size(layout, raw.size, stored_size(layout), "bytes");
  if (may_be_lazy && raw.size >= kSmallestMapped && info_of(layout.dtype).bits < 8)
    return unpack_later(layout, raw);
  const auto is_zero_or_one = [](std::byte value) { return value <= std::byte{1}; };
  const bool stays = raw.size >= kSmallestMapped && info_of(layout.dtype).bits >= 8 &&
                     (layout.dtype != DType::kBool ||
                      std::all_of(raw.data(), raw.data() + raw.size, is_zero_or_one));
  Tensor tensor = stays ? Tensor{layout, raw.buffer, raw.offset} : unpack(layout, raw.data());
  if (!stays || layout.dtype == DType::kBool) raw.evict();
  return tensor;
}

Tensor from_strings(const Layout& layout, std::string_view message) {
  std::vector<std::string> strings;
  for (Fields field(message); field.next();) {
    if (field.tag() == kStringData) strings.emplace_back(field.bytes());
  }
  check_size(layout, strings.size(), layout.count(), "strings");
  return make_string_tensor(layout.shape, std::move(strings));
}

TensorField typed_field_of(DType dtype) {
  if (dtype == DType::kFloat32) return kFloatData;
  if (dtype == DType::kFloat64) return kDoubleData;
  if (dtype == DType::kInt64) return kInt64Data;
  return dtype == DType::kUInt32 || dtype == DType::kUInt64 ? kUInt64Data : kInt32Data;
}

// Calls `visit` with runs of entries of the typed field, each entry as wide as an element.
void for_each_run(DType dtype, std::string_view message,
                  FunctionRef<void(const void*, size_t)> visit) {
  const TensorField tag = typed_field_of(dtype);
  const size_t width = size_of(dtype);
  for (Fields field(message); field.next();) {
    if (field.tag() != tag) continue;
    if (tag == kFloatData || tag == kDoubleData) {
      const std::string_view run = field.fixed(width);
      visit(run.data(), run.size());
      continue;
    }
    field.for_each_integer([&](int64_t value) {
      if (dtype == DType::kBool) value = value != 0 ? 1 : 0;
      if (info_of(dtype).bits == 6) value &= 0x3f;
      visit(&value, width);
    });
  }
}

Tensor from_typed(const Layout& layout, std::string_view message) {
  // An entry holds a whole byte of 2- or 4-bit elements, but only one of 6 bits.
  const bool is_packed = info_of(layout.dtype).bits <= 4;
  const size_t width = size_of(layout.dtype);
  const size_t needed = is_packed ? stored_size(layout) : layout.bytes();
  size_t found = 0;
  for_each_run(layout.dtype, message, [&](const void*, size_t size) { found += size; });
  check_size(layout, found / width, needed / width, "values");

  Ref<Buffer> entries = Buffer::allocate(needed);
  std::byte* next = entries->host();
  for_each_run(layout.dtype, message, [&](const void* run, size_t size) {
    next = std::copy_n(static_cast<const std::byte*>(run), size, next);
  });
  return is_packed ? unpack(layout, entries->host()) : Tensor{layout, std::move(entries), 0};
}

size_t parse_size(std::string_view text, std::string_view key) {
  size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (!text.empty() && (error != std::errc() || end != text.data() + text.size())) {
    fail(ErrorKind::kModel, "the {} of its external data, '{}', is not a size", key, text);
  }
  return value;
}

Tensor decode(const TensorHeader& header, std::string_view message, Storage& storage,
              bool may_be_lazy) {
  const std::optional<DType> dtype = dtype_from_onnx(header.data_type);
  if (!dtype) fail(ErrorKind::kModel, "element type {} is not supported", header.data_type);
  if (header.is_segment) fail(ErrorKind::kModel, "tensors in segments are not supported");
  limits::check_rank(header.dims.size());
  const Layout layout = Layout::dense(*dtype, Shape(header.dims));
  if (*dtype == DType::kString) return from_strings(layout, message);
  if (header.is_external && layout.count() > 0) {
    const size_t length = parse_size(header.length, "length");
    if (length != 0) check_size(layout, length, stored_size(layout), "bytes");
    const size_t offset = parse_size(header.offset, "offset");
    return from_raw(layout,
                    storage.external(std::string(header.location), offset, stored_size(layout)),
                    may_be_lazy);
  }
  if (header.raw.empty()) return from_typed(layout, message);
  return from_raw(layout, storage.locate(header.raw), may_be_lazy);
}

// Indices are either positions in the flattened tensor or rows of coordinates.
Ints sparse_positions(const Tensor& indices, int64_t count, const Layout& dense) {
  const bool is_flat = indices.shape() == Shape{count};
  if (!is_integer(indices.dtype()) || (!is_flat && indices.shape() != Shape{count, dense.rank()})) {
    fail(ErrorKind::kModel, "its indices do not match its {} values", count);
  }
  const Shape sizes = is_flat ? Shape{dense.count()} : dense.shape;
  const Ints coordinates = indices.to_ints();
  auto coordinate = coordinates.begin();
  Ints positions(count);
  for (int64_t& position : positions) {
    for (const int64_t size : sizes) {
      if (*coordinate < 0 || *coordinate >= size) {
        fail(ErrorKind::kModel, "index {} is out of range for {}", *coordinate, to_string(sizes));
      }
      position = position * size + *coordinate++;
    }
  }
  return positions;
}

Tensor densify(const Tensor& values, const Tensor& indices, const Ints& dims, size_t& made_dense) {
  constexpr size_t kMostMadeDense = size_t{1} << 32;
  limits::check_rank(dims.size());
  const Layout layout = Layout::dense(values.dtype(), Shape(dims));
  made_dense += layout.bytes();
  if (made_dense > kMostMadeDense) {
    fail(ErrorKind::kModel, "{} is too large to be made dense: the limit is {} GiB for a model",
         to_string(layout.shape), kMostMadeDense >> 30);
  }
  const Ints positions = sparse_positions(indices, values.count(), layout);
  const Tensor dense = Tensor::allocate(layout.dtype, layout.shape);
  std::memset(dense.data(), 0, layout.bytes());
  const size_t width = size_of(layout.dtype);
  for (size_t i = 0; i < positions.size(); ++i) {
    std::memcpy(dense.data() + positions[i] * width, values.data() + i * width, width);
  }
  return layout.dtype == DType::kString ? dense.clone() : dense;
}

DeclaredDim read_dim(std::string_view message) {
  DeclaredDim dim;
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) dim = {std::max<int64_t>(field.integer(), -1), {}};
    if (field.tag() == 2) dim = {-1, std::string(field.bytes())};
  }
  return dim;
}

void read_tensor_type(std::string_view message, DeclaredType& type) {
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) type.dtype = dtype_from_onnx(field.integer()).value_or(DType::kUnknown);
    if (field.tag() != 2) continue;
    type.ranked = true;
    for (Fields dim(field.bytes()); dim.next();) {
      if (dim.tag() == 1) type.shape.push_back(read_dim(dim.bytes()));
    }
    limits::check_rank(type.shape.size());
  }
}

std::optional<std::string_view> find_message(std::string_view message, uint32_t tag) {
  for (Fields field(message); field.next();) {
    if (field.tag() == tag) return field.bytes();
  }
  return {};
}

Initializer read_named(std::string_view message, Storage& storage, bool may_be_lazy) {
  TensorHeader header = read_header(message);
  try {
    Tensor tensor = decode(header, message, storage, may_be_lazy);
    storage.locate(message).evict();
    return {std::move(header.name), std::move(tensor)};
  } catch (const Error& error) {
    throw error.within(header.name.empty() ? "a tensor" : fmt::format("tensor '{}'", header.name));
  }
}

}  // namespace

Initializer read_tensor(std::string_view message, Storage& storage) {
  return read_named(message, storage, false);
}

Initializer read_initializer(std::string_view message, Storage& storage) {
  return read_named(message, storage, true);
}

Initializer read_sparse_tensor(std::string_view message, Storage& storage, size_t& made_dense) {
  std::optional<Initializer> values;
  Tensor indices = Tensor::allocate(DType::kInt64, {0});
  Ints dims;
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) values = read_tensor(field.bytes(), storage);
    if (field.tag() == 2) indices = read_tensor(field.bytes(), storage).tensor;
    if (field.tag() == 3) field.append_integers(dims);
  }
  if (!values) fail(ErrorKind::kModel, "a sparse tensor has no values");
  try {
    return {values->name, densify(values->tensor, indices, dims, made_dense)};
  } catch (const Error& error) {
    throw error.within(fmt::format("sparse tensor '{}'", values->name));
  }
}

DeclaredType read_type(std::string_view message) {
  enum : uint32_t { kTensor = 1, kSequence = 4, kSparseTensor = 8, kOptional = 9 };
  const auto unwrap = [&message](uint32_t tag) {
    const auto wrapper = find_message(message, tag);
    if (wrapper) message = find_message(*wrapper, 1).value_or("");
    return wrapper.has_value();
  };
  DeclaredType type;
  type.optional = unwrap(kOptional);
  if (unwrap(kSequence)) type.kind = TypeKind::kSequence;
  auto tensor = find_message(message, kTensor);
  if (!tensor) tensor = find_message(message, kSparseTensor);
  if (!tensor) return type;
  if (type.kind == TypeKind::kAny) type.kind = TypeKind::kTensor;
  read_tensor_type(*tensor, type);
  return type;
}

}  // namespace oarlock::onnx

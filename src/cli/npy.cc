#include "cli/npy.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>
#include <system_error>
#include <utility>

#include "base/text.h"
#include "cli/unicode.h"
#include "core/strings.h"

namespace oarlock::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

constexpr std::pair<std::string_view, DType> kTypeCodes[] = {
    {"b1", DType::kBool},    {"i1", DType::kInt8},    {"i2", DType::kInt16},
    {"i4", DType::kInt32},   {"i8", DType::kInt64},   {"u1", DType::kUInt8},
    {"u2", DType::kUInt16},  {"u4", DType::kUInt32},  {"u8", DType::kUInt64},
    {"f2", DType::kFloat16}, {"f4", DType::kFloat32}, {"f8", DType::kFloat64},
};

// Empty for a type that NumPy lacks.
std::string_view code_of(DType type) {
  for (const auto& [code, coded_type] : kTypeCodes) {
    if (coded_type == type) return code;
  }
  return {};
}

[[noreturn]] void malformed() { fail(ErrorKind::kInput, "its .npy header is malformed"); }

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// Takes a size off the front of `text`.
int64_t take_size(std::string_view& text) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || size < 0) malformed();
  text.remove_prefix(end - text.data());
  return size;
}

// A Python dict: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
struct Header {
  explicit Header(std::string_view text) {
    const auto value_of = [text](std::string_view key) {
      const size_t colon = text.find(':', text.find(key));
      if (colon == std::string_view::npos) malformed();
      return skip(text.substr(colon + 1), " ");
    };
    std::string_view rest = value_of("descr");
    if (rest.starts_with('[')) fail(ErrorKind::kInput, "it holds records, not a plain array");
    rest = skip(rest, "'\"");
    big_endian = rest.starts_with('>');
    rest = skip(rest, "<>|=");
    code = rest.substr(0, rest.find_first_of("'\""));
    if (code.empty()) malformed();

    fortran_order = value_of("fortran_order").starts_with("True");

    rest = value_of("shape");
    if (!rest.starts_with('(')) malformed();
    for (rest = skip(rest, "( "); !rest.starts_with(')'); rest = skip(rest, "L, ")) {
      shape.push_back(take_size(rest));
    }
  }

  std::string_view code;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
};

DType type_of(std::string_view code, DType expected) {
  for (const auto& [known, type] : kTypeCodes) {
    if (known == code) return type;
  }
  if (code[0] == 'U' || code[0] == 'S') return DType::kString;
  if (code[0] == 'O') {
    fail(ErrorKind::kInput,
         "it holds pickled objects; save strings with array.astype(str), and a dict with "
         "np.savez(path, **arrays)");
  }
  const bool is_untyped = code == fmt::format("V{}", size_of(expected)) ||
                          (code == "f1" && expected == DType::kFloat8E5M2);
  if (is_untyped && (is_float(expected) || is_integer(expected)) && code_of(expected).empty()) {
    return expected;
  }
  fail(ErrorKind::kInput, "it holds elements of NumPy's type '{}', which the model cannot take",
       code);
}

void check_size(std::string_view data, int64_t count, size_t item_size) {
  if (data.size() / item_size < static_cast<size_t>(count)) {
    fail(ErrorKind::kInput, "it is cut off: {} bytes cannot hold {} elements", data.size(), count);
  }
}

std::string swapped(std::string_view data, size_t width) {
  std::string bytes(data);
  for (size_t i = 0; i + width <= bytes.size(); i += width) {
    std::reverse(&bytes[i], &bytes[i + width]);
  }
  return bytes;
}

// The strings in the order of the file.
Tensor read_strings(const Header& header, std::string_view data, int64_t count) {
  std::string_view digits = header.code.substr(1);
  const bool is_wide = header.code[0] == 'U';
  const size_t length = take_size(digits);
  if (length == 0 || length > INT32_MAX) malformed();
  const size_t item_size = length * (is_wide ? sizeof(char32_t) : 1);
  check_size(data, count, item_size);
  std::vector<std::string> strings;
  for (int64_t i = 0; i < count; ++i) {
    std::string text(data.substr(i * item_size, item_size));
    if (is_wide) {
      if (header.big_endian) text = swapped(text, sizeof(char32_t));
      std::u32string wide(length, 0);
      std::memcpy(wide.data(), text.data(), item_size);
      text = to_utf8(wide);
    }
    text.erase(text.find_last_not_of('\0') + 1);
    strings.push_back(std::move(text));
  }
  return make_string_tensor({count}, std::move(strings));
}

// The numbers in the order of the file.
Tensor read_numbers(const Header& header, std::string_view data, DType type, int64_t count) {
  check_size(data, count, size_of(type));
  Tensor tensor = Tensor::allocate(type, {count});
  data = data.substr(0, tensor.layout.bytes());
  if (header.big_endian) {
    std::ranges::copy(swapped(data, size_of(type)), tensor.data<char>());
  } else {
    std::ranges::copy(data, tensor.data<char>());
  }
  const unsigned bits = info_of(type).bits;
  if (type == DType::kBool || bits < 8) {
    for (uint8_t& byte : std::span(tensor.data<uint8_t>(), count)) {
      byte = type == DType::kBool ? byte != 0 : byte & ((1U << bits) - 1);
    }
  }
  return tensor;
}

std::string header_of(std::string_view code, const Shape& shape) {
  const std::string sizes = join(shape) + (shape.size() == 1 ? "," : "");
  std::string dict =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}", code, sizes);
  constexpr size_t kPreamble = kMagic.size() + 4;
  constexpr size_t kAlignment = 64;
  dict.append(kAlignment - 1 - (kPreamble + dict.size()) % kAlignment, ' ');
  dict += '\n';
  if (dict.size() > UINT16_MAX) fail(ErrorKind::kInput, "too many axes for a .npy file");
  const char version_and_length[] = {1, 0, static_cast<char>(dict.size() & 0xFF),
                                     static_cast<char>(dict.size() >> 8)};
  return std::string(kMagic).append(version_and_length, 4) + dict;
}

void write_strings(const Tensor& tensor, std::ostream& out) {
  std::vector<std::u32string> strings;
  size_t length = 1;
  for (const std::string& text : strings_of(tensor)) {
    length = std::max(length, strings.emplace_back(to_utf32(text)).size());
  }
  out << header_of(fmt::format("U{}", length), tensor.shape());
  for (std::u32string text : strings) {
    text.resize(length);
    out.write(reinterpret_cast<const char*>(text.data()),
              static_cast<std::streamsize>(length * sizeof(char32_t)));
  }
}

void write_numbers(const Tensor& tensor, std::ostream& out) {
  const std::string_view code = code_of(tensor.dtype());
  const std::string untyped = fmt::format("V{}", size_of(tensor.dtype()));
  out << header_of(code.empty() ? untyped : code, tensor.shape());
  if (tensor.count() == 0) return;
  out.write(tensor.data<char>(), static_cast<std::streamsize>(tensor.layout.bytes()));
}

}  // namespace

Tensor parse_npy(std::span<const std::byte> file, DType expected) {
  std::string_view rest(reinterpret_cast<const char*>(file.data()), file.size());
  if (!rest.starts_with(kMagic)) fail(ErrorKind::kInput, "it is not a .npy file");
  const auto take = [&rest](size_t size) {
    if (rest.size() < size) fail(ErrorKind::kInput, "it is cut off in its header");
    return std::exchange(rest, rest.substr(size)).substr(0, size);
  };
  take(kMagic.size());
  const size_t length_size = take(2)[0] == 1 ? 2 : 4;
  uint32_t header_size = 0;
  std::memcpy(&header_size, take(length_size).data(), length_size);
  const Header header(take(header_size));

  Layout layout = Layout::dense(type_of(header.code, expected), header.shape);
  Tensor tensor = layout.dtype == DType::kString
                      ? read_strings(header, rest, layout.count())
                      : read_numbers(header, rest, layout.dtype, layout.count());
  const bool is_transposed = header.fortran_order && layout.count() > 0;
  for (int axis = 0; is_transposed && axis < layout.rank(); ++axis) {
    layout.strides[axis] = layout.count(0, axis);
  }
  tensor.layout = std::move(layout);
  return is_transposed ? tensor.clone() : tensor;
}

void save_npy(const Tensor& tensor, const std::string& path) {
  std::ofstream out(path, std::ios::binary);
  if (out) {
    (tensor.dtype() == DType::kString ? write_strings : write_numbers)(tensor, out);
    out.close();
  }
  if (!out) {
    fail(ErrorKind::kInput, "cannot write {}: {}", path, std::generic_category().message(errno));
  }
}

}  // namespace oarlock::cli

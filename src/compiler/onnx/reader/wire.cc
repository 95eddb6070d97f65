#include "compiler/onnx/reader/wire.h"

#include <bit>
#include <cstring>

namespace oarlock::onnx {

static_assert(std::endian::native == std::endian::little, "tensors are used as files store them");

using Wire = protozero::pbf_wire_type;

bool Fields::next() try {
  if (!reader_.next()) return false;
  tag_ = reader_.tag();
  wire_ = reader_.wire_type();
  if (wire_ == Wire::varint) {
    integer_ = reader_.get_int64();
  } else if (wire_ == Wire::length_delimited) {
    const protozero::data_view view = reader_.get_view();
    bytes_ = {view.data(), view.size()};
  } else {
    bytes_ = {reader_.data().data(), wire_ == Wire::fixed32 ? 4U : 8U};
    reader_.skip();
  }
  return true;
} catch (const protozero::end_of_buffer_exception&) {
  throw Malformed{start_, true};
} catch (const protozero::exception&) {
  throw Malformed{start_, false};
}

void Fields::expect(Wire type) const {
  if (wire_ != type) throw Malformed{start_, false};
}

int64_t Fields::integer() const {
  expect(Wire::varint);
  return integer_;
}

float Fields::number() const {
  expect(Wire::fixed32);
  float value = 0;
  std::memcpy(&value, bytes_.data(), sizeof(value));
  return value;
}

std::string_view Fields::bytes() const {
  expect(Wire::length_delimited);
  return bytes_;
}

void Fields::for_each_integer(FunctionRef<void(int64_t)> visit) const try {
  if (wire_ == Wire::varint) return visit(integer_);
  const char* position = bytes().data();
  const char* end = position + bytes_.size();
  while (position != end) visit(static_cast<int64_t>(protozero::decode_varint(&position, end)));
} catch (const protozero::exception&) {
  throw Malformed{start_, false};
}

void Fields::append_integers(std::vector<int64_t>& values) const {
  for_each_integer([&](int64_t value) { values.push_back(value); });
}

std::string_view Fields::fixed(size_t width) const {
  if (wire_ != Wire::length_delimited) expect(width == 4 ? Wire::fixed32 : Wire::fixed64);
  if (bytes_.size() % width != 0) throw Malformed{start_, false};
  return bytes_;
}

std::pair<std::string_view, std::string_view> read_key_and_value(std::string_view message) {
  std::pair<std::string_view, std::string_view> entry;
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) entry.first = field.bytes();
    if (field.tag() == 2) entry.second = field.bytes();
  }
  return entry;
}

}  // namespace oarlock::onnx

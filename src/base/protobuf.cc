#include "base/protobuf.h"

#include <bit>
#include <cstring>
#include <protozero/pbf_writer.hpp>

#include "base/error.h"

namespace oarlock::protobuf {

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

double Fields::wide_number() const {
  expect(Wire::fixed64);
  double value = 0;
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

Message& Message::integer(uint32_t tag, int64_t value) {
  protozero::pbf_writer(encoded_).add_int64(tag, value);
  return *this;
}

Message& Message::wide_number(uint32_t tag, double value) {
  protozero::pbf_writer(encoded_).add_double(tag, value);
  return *this;
}

Message& Message::bytes(uint32_t tag, std::string_view value) {
  if (value.size() >= UINT32_MAX) fail(ErrorKind::kModel, "a field cannot exceed 4 GB");
  protozero::pbf_writer(encoded_).add_bytes(tag, value.data(), value.size());
  return *this;
}

Message& Message::integers(uint32_t tag, std::span<const int64_t> values) {
  std::string packed;
  for (const int64_t value : values) {
    protozero::add_varint_to_buffer(&packed, static_cast<uint64_t>(value));
  }
  return bytes(tag, packed);
}

Message& Message::integers(uint32_t tag, std::span<const int32_t> values) {
  return integers(tag, std::vector<int64_t>(values.begin(), values.end()));
}

}  // namespace oarlock::protobuf

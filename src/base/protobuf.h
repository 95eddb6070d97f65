// Protobuf's wire format, with every field's wire type checked. Views point into the caller's
// bytes.
#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"

namespace oarlock::protobuf {

// Thrown for bytes that are not the message they should be.
struct Malformed {
  const char* message_start;
  bool ends_early;
};

// Walks the fields of one message. A field that is not read is skipped.
class Fields {
 public:
  explicit Fields(std::string_view message)
      : reader_(message.data(), message.size()), start_(message.data()) {}

  bool next();
  uint32_t tag() const { return tag_; }

  int64_t integer() const;
  float number() const;
  double wide_number() const;
  // A string, or a nested message.
  std::string_view bytes() const;

  // Repeated fields, packed or not.
  void for_each_integer(FunctionRef<void(int64_t)> visit) const;
  void append_integers(std::vector<int64_t>& values) const;
  // The little-endian bytes of one or more elements of `width` bytes: 4 or 8.
  std::string_view fixed(size_t width) const;

 private:
  void expect(protozero::pbf_wire_type type) const;

  protozero::pbf_reader reader_;
  const char* start_;
  uint32_t tag_ = 0;
  protozero::pbf_wire_type wire_ = protozero::pbf_wire_type::unknown;
  int64_t integer_ = 0;
  std::string_view bytes_;
};

// Builds one message. Every field is written, even a zero or an empty one.
class Message {
 public:
  Message& integer(uint32_t tag, int64_t value);
  Message& wide_number(uint32_t tag, double value);
  Message& bytes(uint32_t tag, std::string_view value);
  Message& message(uint32_t tag, const Message& value) { return bytes(tag, value.encoded_); }
  // Packed.
  Message& integers(uint32_t tag, std::span<const int64_t> values);
  Message& integers(uint32_t tag, std::span<const int32_t> values);

  const std::string& encoded() const { return encoded_; }

 private:
  std::string encoded_;
};

}  // namespace oarlock::protobuf

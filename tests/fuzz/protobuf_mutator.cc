#include "tests/fuzz/protobuf_mutator.h"

#include <algorithm>
#include <protozero/buffer_string.hpp>
#include <protozero/pbf_reader.hpp>
#include <random>
#include <string>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace oarlock::fuzz {
namespace {

using protozero::pbf_wire_type;

constexpr int kDeepest = 32;

struct Field {
  uint32_t tag = 0;
  pbf_wire_type type = pbf_wire_type::varint;
  uint64_t integer = 0;
  std::string bytes;
  std::vector<Field> children;  // Instead of the bytes, if they can be read as a message.
};
using Message = std::vector<Field>;

// Empty if it is none. There is no schema, so short text is taken to be text.
Message parse(std::string_view bytes, int depth) try {
  const auto is_text = [](char c) { return c >= ' ' && c <= '~'; };
  if (depth > kDeepest || std::ranges::all_of(bytes, is_text)) return {};
  Message message;
  for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
    Field& field = message.emplace_back(Field{reader.tag(), reader.wire_type()});
    if (field.type == pbf_wire_type::varint) {
      field.integer = reader.get_uint64();
    } else if (field.type == pbf_wire_type::length_delimited) {
      field.bytes = reader.get_string();
      field.children = parse(field.bytes, depth + 1);
      if (!field.children.empty()) field.bytes.clear();
    } else {
      const char* start = reader.data().data();
      reader.skip();
      field.bytes.assign(start, reader.data().data());
    }
  }
  return message;
} catch (const protozero::exception&) {
  return {};
}

std::string encode(const Message& message) {
  std::string bytes;
  for (const Field& field : message) {
    protozero::add_varint_to_buffer(&bytes, field.tag << 3 | static_cast<uint32_t>(field.type));
    const std::string body = field.bytes + encode(field.children);
    if (field.type == pbf_wire_type::varint) protozero::add_varint_to_buffer(&bytes, field.integer);
    if (field.type == pbf_wire_type::length_delimited)
      protozero::add_varint_to_buffer(&bytes, body.size());
    bytes += body;
  }
  return bytes;
}

struct Place {
  Message* message;
  size_t index;

  Field& field() const { return (*message)[index]; }
};

void collect(Message& message, std::vector<Place>& places) {
  for (size_t i = 0; i < message.size(); ++i) {
    places.push_back({&message, i});
    collect(message[i].children, places);
  }
}

uint64_t near_or_extreme(uint64_t value, std::minstd_rand& random) {
  switch (random() % 4) {
    case 0:
      return value + random() % 5 - 2;
    case 1:
      return random() % 36 - 4;
    case 2:
      return (uint64_t{1} << random() % 64) - random() % 2;
    default:
      return -(uint64_t{1} << random() % 64);
  }
}

void mutate_bytes(Field& field, std::minstd_rand& random) {
  std::string& bytes = field.bytes;
  const size_t size = bytes.size();
  if (size >= sizeof(uint64_t) && size % sizeof(uint64_t) == 0 && random() % 2 == 0) {
    // Perhaps the raw data of an int64 tensor.
    const uint64_t value = near_or_extreme(0, random);
    bytes.replace(random() % size / sizeof(value) * sizeof(value), sizeof(value),
                  reinterpret_cast<const char*>(&value), sizeof(value));
    return;
  }
  const bool may_resize = field.type == pbf_wire_type::length_delimited;
  bytes.resize(may_resize ? size + 16 : size);
  const size_t kept =
      LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size());
  if (may_resize) bytes.resize(kept);
}

void mutate(Message& root, std::minstd_rand& random) {
  std::vector<Place> places;
  collect(root, places);
  const Place place = places[random() % places.size()];
  Field& field = place.field();
  const auto position = place.message->begin() + static_cast<ptrdiff_t>(place.index);
  const auto choice = random() % 8;
  if (choice == 0) {
    place.message->erase(position);
  } else if (choice == 1) {
    place.message->insert(position, Field(field));
  } else if (choice == 2 || !field.children.empty()) {
    // One of the same kind from elsewhere: another name, shape or attribute.
    std::erase_if(places, [&](const Place& other) {
      return other.field().tag != field.tag || other.field().type != field.type;
    });
    field = Field(places[random() % places.size()].field());
  } else if (field.type == pbf_wire_type::varint) {
    field.integer = near_or_extreme(field.integer, random);
  } else {
    mutate_bytes(field, random);
  }
}

}  // namespace

size_t mutate_protobuf(uint8_t* data, size_t size, size_t most, unsigned seed) {
  std::minstd_rand random(seed);
  Message message = parse({reinterpret_cast<const char*>(data), size}, 0);
  if (message.empty() || random() % 16 == 0) return LLVMFuzzerMutate(data, size, most);
  mutate(message, random);
  const std::string bytes = encode(message);
  if (bytes.size() > most) return size;
  std::ranges::copy(bytes, data);
  return bytes.size();
}

}  // namespace oarlock::fuzz

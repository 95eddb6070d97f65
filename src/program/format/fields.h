// What the parts of the format share. They are protobuf messages, listed in docs/formats.md. A tag
// keeps its meaning for good, and one that a reader does not know is an error, never skipped.
#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "base/dtype.h"
#include "base/protobuf.h"

namespace oarlock::format {

using protobuf::Fields;
using protobuf::Message;

// Each of these throws a model error.
[[noreturn]] void fail_malformed(std::string_view problem);
[[noreturn]] void fail_unknown(std::string_view kind, std::string_view name);
[[noreturn]] void fail_unknown_field(const Fields& field, std::string_view message_name);

int32_t narrow(int64_t value);
inline int32_t read_index(const Fields& field) { return narrow(field.integer()); }
std::vector<int32_t> read_indices(const Fields& field);
std::vector<int64_t> read_integers(const Fields& field);
// Exactly one number for each target.
void read_tuple(const Fields& field, std::initializer_list<int32_t*> targets);
// For a message that is one list.
void for_each_item(std::string_view list, FunctionRef<void(const Fields&)> visit);
// A name, and the field that holds its value.
std::pair<std::string, Fields> read_named(const Fields& entry);
// By its name. Never kUnknown.
DType read_dtype(const Fields& field);

// The enumerator in [0, last] for which `name_of` gives the field's text.
template <class Enum, class NameOf>
Enum read_name(const Fields& field, std::string_view kind, Enum last, NameOf name_of) {
  const std::string_view name = field.bytes();
  for (int value = 0; value <= static_cast<int>(last); ++value) {
    if (name_of(static_cast<Enum>(value)) == name) return static_cast<Enum>(value);
  }
  fail_unknown(kind, name);
}

}  // namespace oarlock::format

#include "program/format/fields.h"

#include <utility>

namespace oarlock::format {

void fail_malformed(std::string_view problem) {
  fail(ErrorKind::kModel, "the program is malformed: {}", problem);
}

void fail_unknown(std::string_view kind, std::string_view name) {
  fail(ErrorKind::kModel, "there is no {} '{}'; a newer Oarlock may have it", kind, name);
}

void fail_unknown_field(const Fields& field, std::string_view message_name) {
  fail_unknown("field", fmt::format("{}.{}", message_name, field.tag()));
}

int32_t narrow(int64_t value) {
  if (!std::in_range<int32_t>(value)) fail_malformed("a number is out of range");
  return static_cast<int32_t>(value);
}

std::vector<int32_t> read_indices(const Fields& field) {
  std::vector<int32_t> indices;
  indices.reserve(field.bytes().size());
  field.for_each_integer([&](int64_t value) { indices.push_back(narrow(value)); });
  return indices;
}

std::vector<int64_t> read_integers(const Fields& field) {
  std::vector<int64_t> values;
  field.append_integers(values);
  return values;
}

void read_tuple(const Fields& field, std::initializer_list<int32_t*> targets) {
  size_t count = 0;
  field.for_each_integer([&](int64_t value) {
    if (count < targets.size()) *targets.begin()[count] = narrow(value);
    ++count;
  });
  if (count != targets.size()) fail_malformed("a field has too many or too few numbers");
}

void for_each_item(std::string_view list, FunctionRef<void(const Fields&)> visit) {
  for (Fields field(list); field.next();) {
    if (field.tag() != 1) fail_unknown_field(field, "List");
    visit(field);
  }
}

std::pair<std::string, Fields> read_named(const Fields& entry) {
  Fields field(entry.bytes());
  if (!field.next() || field.tag() != 1) fail_malformed("an entry has no name");
  std::string name(field.bytes());
  if (!field.next() || field.tag() != 2) fail_malformed("an entry has no value");
  if (Fields rest = field; rest.next()) fail_unknown_field(rest, "Named");
  return {std::move(name), field};
}

DType read_dtype(const Fields& field) {
  const std::optional<DType> dtype = dtype_from_name(field.bytes());
  if (!dtype || *dtype == DType::kUnknown) fail_unknown("element type", field.bytes());
  return *dtype;
}

}  // namespace oarlock::format

#include "program/attributes.h"

#include <algorithm>

#include "base/text.h"

namespace oarlock {
namespace {

template <class T>
void hash_value(Hasher& hasher, const T& value) {
  hasher.add(value);
}

template <class T>
void hash_value(Hasher& hasher, const std::vector<T>& values) {
  hasher.add(values.size());
  for (const T& value : values) hasher.add(value);
}

void hash_value(Hasher& hasher, const ScalarProgram& program) {
  hasher.add(program.code.size());
  for (const ScalarInstruction& instruction : program.code) {
    hasher.add(instruction.op).add(instruction.dtype).add(instruction.immediate);
    for (const int32_t operand : instruction.operands) hasher.add(operand);
  }
}

template <class T>
std::string print(const T& value) {
  return fmt::format("{}", value);
}

template <class T>
std::string print(const std::vector<T>& values) {
  return fmt::format("[{}]", join(values));
}

std::string print(double value) { return fmt::format("{:g}", value); }
std::string print(const ScalarProgram& program) { return "{" + to_string(program) + "}"; }

}  // namespace

// Out of line, because every lowering would otherwise compile them again.
Attributes::Attributes() = default;
Attributes::Attributes(const Attributes&) = default;
Attributes::Attributes(Attributes&&) noexcept = default;
Attributes& Attributes::operator=(const Attributes&) = default;
Attributes& Attributes::operator=(Attributes&&) noexcept = default;
Attributes::~Attributes() = default;

Attributes::Attributes(std::initializer_list<Entry> entries) {
  for (const auto& [name, value] : entries) set(name, value);
}

void Attributes::set(std::string_view name, Attribute value) {
  const auto place =
      std::ranges::find_if(entries_, [&](const Entry& e) { return e.first >= name; });
  if (place != entries_.end() && place->first == name) {
    place->second = std::move(value);
  } else {
    entries_.emplace(place, std::string(name), std::move(value));
  }
}

const Attribute* Attributes::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

template <class T>
const T& Attributes::get(std::string_view name) const {
  if (const T* value = std::get_if<T>(find(name))) return *value;
  fail(ErrorKind::kModel, "attribute '{}' is missing or has the wrong type", name);
}

int64_t Attributes::integer(std::string_view name) const { return get<int64_t>(name); }
double Attributes::number(std::string_view name) const { return get<double>(name); }
const std::string& Attributes::text(std::string_view name) const { return get<std::string>(name); }
const Ints& Attributes::ints(std::string_view name) const { return get<Ints>(name); }
const Doubles& Attributes::doubles(std::string_view name) const { return get<Doubles>(name); }
const Strings& Attributes::strings(std::string_view name) const { return get<Strings>(name); }

const ScalarProgram& Attributes::program(std::string_view name) const {
  return get<ScalarProgram>(name);
}

DType Attributes::dtype(std::string_view name) const {
  if (const auto type = dtype_from_onnx(integer(name))) return *type;
  fail(ErrorKind::kModel, "attribute '{}' is not an element type", name);
}

void Attributes::hash_into(Hasher& hasher) const {
  hasher.add(entries_.size());
  for (const Entry& entry : entries_) {
    hasher.add(entry.first).add(entry.second.index());
    std::visit([&](const auto& value) { hash_value(hasher, value); }, entry.second);
  }
}

std::string to_string(const Attributes& attributes) {
  return join(attributes.entries(), ", ", [](const Attributes::Entry& entry) {
    const int64_t* code = std::get_if<int64_t>(&entry.second);
    const auto type = entry.first == "dtype" && code ? dtype_from_onnx(*code) : std::nullopt;
    if (type) return fmt::format("dtype={}", name_of(*type));
    return entry.first + "=" + std::visit([](const auto& v) { return print(v); }, entry.second);
  });
}

}  // namespace oarlock

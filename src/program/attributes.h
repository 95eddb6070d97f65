// The named, compile-time parameters of an operation. One generic form serves every primitive, so
// hashing, printing and storing them needs no code for each.
#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/hash.h"
#include "program/scalar_program.h"

namespace oarlock {

using Ints = std::vector<int64_t>;
using Doubles = std::vector<double>;
using Strings = std::vector<std::string>;

// Flags are stored as integers, and so is a DType.
using Attribute = std::variant<int64_t, double, std::string, Ints, Doubles, Strings, ScalarProgram>;

class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes();
  Attributes(std::initializer_list<Entry> entries);
  Attributes(const Attributes&);
  Attributes(Attributes&&) noexcept;
  Attributes& operator=(const Attributes&);
  Attributes& operator=(Attributes&&) noexcept;
  ~Attributes();

  void set(std::string_view name, Attribute value);
  bool has(std::string_view name) const { return find(name) != nullptr; }

  // Each throws a model error if the attribute is absent or of another type. They search by name,
  // so a kernel reads them when it is created.
  int64_t integer(std::string_view name) const;
  double number(std::string_view name) const;
  DType dtype(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Ints& ints(std::string_view name) const;
  const Doubles& doubles(std::string_view name) const;
  const Strings& strings(std::string_view name) const;
  const ScalarProgram& program(std::string_view name) const;
  // False if absent.
  bool flag(std::string_view name) const { return has(name) && integer(name) != 0; }

  // Sorted by name.
  const std::vector<Entry>& entries() const { return entries_; }
  void hash_into(Hasher& hasher) const;

 private:
  const Attribute* find(std::string_view name) const;
  template <class T>
  const T& get(std::string_view name) const;

  std::vector<Entry> entries_;
};

inline int64_t as_attribute(DType type) { return static_cast<int64_t>(type); }

// "axis=1, kind=sum".
std::string to_string(const Attributes& attributes);

}  // namespace oarlock

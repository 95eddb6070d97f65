// Holds a table of symbols against the vendor's own declarations.
#pragma once

#include <gtest/gtest.h>

#include <set>
#include <type_traits>

#include "backends/gpu/device/library.h"

namespace oarlock::test {

// Whether they are passed alike, and so is what they point at if that is a number or a pointer.
template <class Ours, class Theirs>
constexpr bool is_alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using A = std::remove_pointer_t<Ours>;
    using B = std::remove_pointer_t<Theirs>;
    if constexpr (std::is_scalar_v<A> && std::is_scalar_v<B>) return is_alike<A, B>();
    return std::is_scalar_v<A> == std::is_scalar_v<B>;
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <class R, class... Ours, class S, class... Theirs>
constexpr bool are_alike(R (*)(Ours...), S (*)(Theirs...)) {
  return is_alike<R, S>() && (is_alike<Ours, Theirs>() && ...);
}

template <class Table>
class Declarations {
 public:
  Declarations() = default;
  Declarations(const Declarations&) = delete;
  ~Declarations() {
    EXPECT_EQ(names_.size(), (sizeof(Table) - sizeof(gpu::Library)) / sizeof(void*))
        << "a symbol has not been checked";
  }

  template <class Theirs, class Symbol>
  void check(Symbol Table::*, const char* name) {
    static_assert(
        are_alike(static_cast<typename Symbol::Type*>(nullptr), static_cast<Theirs*>(nullptr)));
    EXPECT_STREQ(Symbol::kName, name);
    names_.insert(name);
  }

 private:
  std::set<std::string> names_;
};

// The header's macros choose a function's version before its name is quoted.
#define QUOTED(name) #name
#define DECLARED(member, function) table.check<decltype(function)>(&Table::member, QUOTED(function))

}  // namespace oarlock::test

// A vendor's shared library, loaded at run time, and its functions. It is never unloaded: drivers
// start threads and register exit handlers. Thread-safe.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "backends/gpu/device/environment.h"
#include "base/error.h"

namespace oarlock::gpu {

class Library {
 public:
  // The file that the environment variable names, if it is set, and otherwise the first of
  // `candidates` that loads. Failing is a device error that says what was tried.
  Library(const char* variable, std::span<const std::string> candidates);

  const std::string& path() const { return path_; }
  // A missing symbol is a device error.
  void* find(const char* symbol) const;

 private:
  std::string path_;
  void* handle_ = nullptr;
};

// For a table of symbols that the back end can do without. Null if its library is absent or too
// old, unless the variable names a file: that must load. The table is never freed.
template <class Table>
const Table* load_optional(const char* variable, std::span<const std::string> candidates) {
  try {
    return new Table{{variable, candidates}};
  } catch (const Error&) {
    if (!environment_variable(variable).empty()) throw;
    return nullptr;
  }
}

template <size_t N>
struct SymbolName {
  constexpr SymbolName(const char (&name)[N]) { std::copy_n(name, N, text); }
  char text[N]{};
};

template <SymbolName Name, class Signature>
class Symbol {
 public:
  using Type = Signature;
  static constexpr const char* kName = Name.text;

  explicit Symbol(const Library& library)
      : function_(reinterpret_cast<Signature*>(library.find(kName))) {}

  // Calls it.
  operator Signature*() const { return function_; }

 private:
  Signature* function_;
};

}  // namespace oarlock::gpu

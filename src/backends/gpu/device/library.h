// A vendor's shared library, loaded at run time, and its functions. It is never unloaded: drivers
// start threads and register exit handlers. Thread-safe.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>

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

// Empty if it is not set.
std::string environment_variable(const char* name);

// A number of bytes, with an optional K, M or G. `otherwise` if it is not set; anything else is a
// device error.
size_t size_from_environment(const char* name, size_t otherwise);

// 0 or 1, in the same way.
bool switch_from_environment(const char* name, bool otherwise);

}  // namespace oarlock::gpu

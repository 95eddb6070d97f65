// Where the C interface meets the engine: handles, checks of arguments, and errors as statuses.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "core/value.h"
#include "oarlock/oarlock.h"

namespace oarlock {
class ThreadPool;
class WeightCache;
}  // namespace oarlock

struct oarlock_value {
  explicit oarlock_value(oarlock::Value held);

  oarlock::Value value;
  std::string device;  // Of a tensor.
};

struct oarlock_pool {
  std::shared_ptr<oarlock::ThreadPool> pool;
};

struct oarlock_weights {
  std::shared_ptr<oarlock::WeightCache> cache;
};

// The size that a struct had when `member` was its last.
#define OARLOCK_END_OF(type, member) (offsetof(type, member) + sizeof(decltype(type::member)))

namespace oarlock::c {

// The body of an exported function: whatever it throws becomes a status and this thread's message.
oarlock_status guard(FunctionRef<void()> body) noexcept;

oarlock_status status_of(ErrorKind kind);

// Calls the application, and throws the failure that it reports.
void call_back(FunctionRef<oarlock_status()> callback);

[[noreturn]] void fail_null(std::string_view argument);

template <class T>
T& required(T* pointer, std::string_view argument) {
  if (!pointer) fail_null(argument);
  return *pointer;
}

inline std::string required_text(const char* text, std::string_view argument) {
  return &required(text, argument);
}

// It may be null if it is empty.
template <class T>
std::span<T> required_array(T* first, size_t count, std::string_view argument) {
  if (!first && count > 0) fail_null(argument);
  return {first, count};
}

// For a function that gives one handle, which is null unless it succeeds.
template <class Handle, class Make>
oarlock_status give(Handle** result, const Make& make) noexcept {
  if (result) *result = nullptr;
  return guard([&] {
    if (!result) fail_null("the place for the result");
    *result = make();
  });
}

void read_versioned(const void* given, std::span<std::byte> known, size_t first_size,
                    std::string_view type);

// A struct that starts with its size, from a caller who was built against any release. Null gives
// the defaults. `first_size` is its size in the first release that had it.
template <class Struct>
Struct read_versioned(const Struct* given, size_t first_size, std::string_view type) {
  Struct known{};
  if (given) read_versioned(given, std::as_writable_bytes(std::span(&known, 1)), first_size, type);
  return known;
}

DType to_dtype(oarlock_dtype dtype);
Shape to_shape(int32_t rank, const int64_t* sizes);

}  // namespace oarlock::c

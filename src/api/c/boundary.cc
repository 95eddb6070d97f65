#include "api/c/boundary.h"

#include <algorithm>
#include <cstring>

namespace oarlock::c {
namespace {

constexpr std::pair<ErrorKind, oarlock_status> kStatuses[] = {
    {ErrorKind::kModel, OARLOCK_MODEL_ERROR},       {ErrorKind::kInput, OARLOCK_INPUT_ERROR},
    {ErrorKind::kDevice, OARLOCK_DEVICE_ERROR},     {ErrorKind::kCancelled, OARLOCK_CANCELLED},
    {ErrorKind::kTimeout, OARLOCK_TIMEOUT},         {ErrorKind::kRpc, OARLOCK_RPC_ERROR},
    {ErrorKind::kInternal, OARLOCK_INTERNAL_ERROR},
};

// These have no destructors, so that a failure can be reported from any other's, as a thread or the
// process ends.
thread_local const char* message = "";
thread_local uint64_t failure_count = 0;
thread_local bool is_storage_gone = false;

struct MessageStorage {
  ~MessageStorage() {
    is_storage_gone = true;
    message = "the message was lost, because its thread is ending";
  }
  std::string text;
};

void set_message(const char* text) noexcept {
  ++failure_count;
  if (is_storage_gone) return;
  thread_local MessageStorage storage;
  try {
    message = storage.text.assign(text).c_str();
  } catch (const std::exception&) {
    message = "out of memory";
  }
}

oarlock_status report_current_error() noexcept {
  try {
    const Error error = current_error();
    return oarlock_fail(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return oarlock_fail(OARLOCK_DEVICE_ERROR, "out of memory");
  }
}

}  // namespace

oarlock_status guard(FunctionRef<void()> body) noexcept {
  try {
    body();
    return OARLOCK_OK;
  } catch (...) {
    return report_current_error();
  }
}

oarlock_status status_of(ErrorKind kind) {
  for (const auto& entry : kStatuses) {
    if (entry.first == kind) return entry.second;
  }
  return OARLOCK_INTERNAL_ERROR;
}

void call_back(FunctionRef<oarlock_status()> callback) {
  const uint64_t failures_before = failure_count;
  const oarlock_status status = callback();
  if (status == OARLOCK_OK) return;
  ErrorKind kind = ErrorKind::kModel;
  for (const auto& entry : kStatuses) {
    if (entry.second == status) kind = entry.first;
  }
  if (failure_count != failures_before) throw Error(kind, message);
  fail(kind, "it failed with status {}; oarlock_fail() would let it say why", status);
}

void fail_null(std::string_view argument) {
  fail(ErrorKind::kInput, "{} must not be NULL", argument);
}

void read_versioned(const void* given, std::span<std::byte> known, size_t first_size,
                    std::string_view type) {
  constexpr size_t kLargestPlausible = 4096;
  const size_t size = *static_cast<const size_t*>(given);
  if (size < first_size || size > kLargestPlausible)
    fail(ErrorKind::kInput, "struct_size is {}; set it to sizeof({})", size, type);
  const size_t shared = std::min(size, known.size());
  const std::span newer(static_cast<const std::byte*>(given) + shared, size - shared);
  if (std::ranges::any_of(newer, [](std::byte byte) { return byte != std::byte{0}; })) {
    fail(ErrorKind::kInput, "this {} sets members of a later release than this library's, {}", type,
         oarlock_version());
  }
  std::memcpy(known.data(), given, shared);
}

DType to_dtype(oarlock_dtype dtype) {
  if (const std::optional<DType> known = dtype_from_onnx(dtype)) return *known;
  fail(ErrorKind::kInput, "{} is not an element type", dtype);
}

Shape to_shape(int32_t rank, const int64_t* sizes) {
  if (rank < 0) fail(ErrorKind::kInput, "a rank cannot be {}", rank);
  return Shape(required_array(sizes, rank, "the shape"));
}

}  // namespace oarlock::c

const char* oarlock_version() { return OARLOCK_VERSION; }

const char* oarlock_error_message() { return oarlock::c::message; }

oarlock_status oarlock_fail(oarlock_status status, const char* message) {
  oarlock::c::set_message(message ? message : "");
  return status;
}

// What programs that were built against an earlier header rely on, and what bad arguments do.
#include <cstddef>
#include <thread>

#include "tests/c_api/support.h"

namespace oarlock::test {
namespace {

// A struct may gain members after these, and must not end in padding.
#if UINTPTR_MAX == UINT64_MAX
static_assert(sizeof(oarlock_tensor) == 32 && offsetof(oarlock_tensor, shape) == 16);
static_assert(sizeof(oarlock_place) == 16 && sizeof(oarlock_input_shape) == 24);
static_assert(offsetof(oarlock_options, device) == 16 && offsetof(oarlock_options, quantize) == 88);
static_assert(offsetof(oarlock_run_options, resident_count) == 32);
static_assert(offsetof(oarlock_pool_callbacks, release) == 32);
static_assert(offsetof(oarlock_operator, compute) == 40 &&
              offsetof(oarlock_operator, release) == 48);
static_assert(offsetof(oarlock_info, rank) == 28 && offsetof(oarlock_info, symbols) == 40);
static_assert(offsetof(oarlock_signature, metadata_values) == 56);
static_assert(offsetof(oarlock_node, attributes) == 48);
#endif

TEST(CAbi, ElementTypesKeepTheirNumbers) {
  EXPECT_STREQ(oarlock_dtype_name(OARLOCK_BFLOAT16), "bfloat16");
  EXPECT_STREQ(oarlock_dtype_name(OARLOCK_FLOAT8_E8M0), "float8_e8m0fnu");
  EXPECT_STREQ(oarlock_dtype_name(OARLOCK_FLOAT6_E3M2), "float6_e3m2fn");
  EXPECT_EQ(oarlock_dtype_size(OARLOCK_INT4), 1U);
  EXPECT_EQ(oarlock_dtype_size(OARLOCK_UINT64), 8U);
  EXPECT_EQ(oarlock_dtype_size(OARLOCK_STRING), 0U);
  for (const oarlock_dtype unknown : {-1, 0, 14, 257})
    EXPECT_EQ(oarlock_dtype_name(unknown), nullptr);
}

TEST(CAbi, OptionsOfALaterReleaseAreTakenUnlessTheySetSomethingNew) {
  const std::string model = model_of(scaling_graph());
  struct {
    oarlock_options known;
    int64_t added;
  } later{};
  const auto compile = [&] {
    oarlock_program* program = nullptr;
    const oarlock_status status =
        oarlock_program_open_memory(model.data(), model.size(), &later.known, &program);
    oarlock_program_release(program);
    return status;
  };
  EXPECT_STATUS(compile(), INPUT_ERROR, "set it to sizeof(oarlock_options)");
  later.known.struct_size = sizeof(later);
  EXPECT_EQ(compile(), OARLOCK_OK);
  later.known.flags = 1U << 20;
  EXPECT_STATUS(compile(), INPUT_ERROR, "no flag 0x100000");
  later.added = 1;
  EXPECT_STATUS(compile(), INPUT_ERROR, "later release");
}

template <class Result, class... Arguments>
Result with_zeros(Result (*function)(Arguments...)) {
  return function(Arguments{}...);
}

template <class... Functions>
void expect_null_is_refused(Functions... functions) {
  int position = 0;
  for (const oarlock_status status : {with_zeros(functions)...})
    EXPECT_EQ(status, OARLOCK_INPUT_ERROR) << "function " << position++;
}

TEST(CAbi, NullIsAnErrorOrIgnored) {
  expect_null_is_refused(
      oarlock_value_borrow, oarlock_value_from_strings, oarlock_value_from_items,
      oarlock_value_copy, oarlock_value_tensor, oarlock_value_device, oarlock_value_string,
      oarlock_value_read, oarlock_value_count, oarlock_value_item, oarlock_devices,
      oarlock_weights_create, oarlock_weights_load, oarlock_weights_set, oarlock_weights_get,
      oarlock_weights_remove, oarlock_weights_names, oarlock_weights_save, oarlock_pool_create,
      oarlock_find_input, oarlock_find_output, oarlock_program_open, oarlock_program_open_memory,
      oarlock_program_signature, oarlock_program_save, oarlock_session_create, oarlock_session_open,
      oarlock_session_open_memory, oarlock_session_signature, oarlock_session_placement,
      oarlock_session_update_weights, oarlock_session_trim, oarlock_cancellation_create,
      oarlock_session_run, oarlock_session_run_into, oarlock_session_run_async, oarlock_node_int,
      oarlock_node_float, oarlock_node_string, oarlock_inference_set_output,
      oarlock_call_allocate_output, oarlock_call_set_output, oarlock_call_parallel_for,
      oarlock_call_check_stop, oarlock_register_operator);
  with_zeros(oarlock_value_release);
  with_zeros(oarlock_weights_release);
  with_zeros(oarlock_pool_release);
  with_zeros(oarlock_program_release);
  with_zeros(oarlock_session_release);
  with_zeros(oarlock_cancellation_release);
  with_zeros(oarlock_cancellation_request);
  with_zeros(oarlock_task_run);
  with_zeros(oarlock_task_drop);
  EXPECT_EQ(with_zeros(oarlock_node_attribute), nullptr);
}

TEST(CAbi, AFailureLeavesNoHandle) {
  const Session session = open(scaling_graph());
  const Value stale = floats({1});
  oarlock_value* value = stale.get();
  const auto borrow = [&](const oarlock_tensor& tensor) {
    return oarlock_value_borrow(&tensor, nullptr, &value);
  };
  float x = 0;
  EXPECT_STATUS(oarlock_value_borrow(nullptr, nullptr, &value), INPUT_ERROR, "must not be NULL");
  EXPECT_EQ(value, nullptr);
  EXPECT_STATUS(borrow({&x, 99, 0}), INPUT_ERROR, "99 is not an element type");
  EXPECT_STATUS(borrow({&x, OARLOCK_STRING, 0}), INPUT_ERROR, "cannot hold strings");
  EXPECT_STATUS(borrow({&x, OARLOCK_FLOAT32, -1}), INPUT_ERROR, "rank");
  EXPECT_STATUS(borrow({&x, OARLOCK_FLOAT32, 1}), INPUT_ERROR, "the shape must not be NULL");
  EXPECT_STATUS(borrow({nullptr, OARLOCK_FLOAT32, 0}), INPUT_ERROR, "data must not be NULL");
  EXPECT_STATUS(borrow(view(&x, {-1})), INPUT_ERROR, "negative");
  EXPECT_STATUS(borrow(view(&x, {kForever, kForever})), INPUT_ERROR, "too large");
  EXPECT_STATUS(oarlock_value_from_strings(nullptr, nullptr, 0, nullptr, &value), INPUT_ERROR,
                "strings");

  oarlock_value* const wrong = stale.get();
  value = wrong;
  EXPECT_STATUS(oarlock_session_run(session.get(), &wrong, 1, &value, 1, nullptr), INPUT_ERROR,
                "input 'x' has the wrong shape");
  EXPECT_EQ(value, nullptr);
  EXPECT_STATUS(oarlock_session_run(session.get(), nullptr, 1, &value, 1, nullptr), INPUT_ERROR,
                "the inputs");
  EXPECT_STATUS(oarlock_session_run(session.get(), &wrong, 1, nullptr, 0, nullptr), INPUT_ERROR,
                "but the call has 1 and 0");
  EXPECT_STATUS(oarlock_session_run_async(session.get(), &wrong, 1, nullptr, nullptr, nullptr),
                INPUT_ERROR, "completion");
}

TEST(CAbi, EachThreadHasItsOwnMessage) {
  oarlock_fail(OARLOCK_INPUT_ERROR, "mine");
  std::thread([] {
    EXPECT_STREQ(oarlock_error_message(), "");
    oarlock_fail(OARLOCK_INPUT_ERROR, "theirs");
  }).join();
  oarlock_fail(OARLOCK_INPUT_ERROR, oarlock_error_message());
  EXPECT_STREQ(oarlock_error_message(), "mine");
}

}  // namespace
}  // namespace oarlock::test

#include <algorithm>

#include "api/c/sessions.h"
#include "api/c/values.h"
#include "base/glob.h"
#include "core/spare_bits.h"

using namespace oarlock;
using namespace oarlock::c;

struct oarlock_cancellation {
  std::shared_ptr<Cancellation> state = std::make_shared<Cancellation>();
};

namespace {

RunOptions read_options(const oarlock_run_options* given, const Signature& signature) {
  const oarlock_run_options raw = read_versioned(
      given, OARLOCK_END_OF(oarlock_run_options, resident_count), "oarlock_run_options");
  RunOptions options;
  if (raw.timeout_seconds != 0) options.timeout_seconds = raw.timeout_seconds;
  if (raw.cancellation) options.cancellation = raw.cancellation->state;
  for (const char* glob : required_array(raw.resident, raw.resident_count, "resident")) {
    const std::string pattern = required_text(glob, "a pattern in resident");
    options.resident.resize(signature.outputs.size());
    bool has_matched = false;
    for (size_t i = 0; i < signature.outputs.size(); ++i) {
      if (matches_glob(pattern, signature.outputs[i].name))
        options.resident[i] = has_matched = true;
    }
    if (!has_matched) fail(ErrorKind::kInput, "'{}' in resident matches no output", pattern);
  }
  return options;
}

void check_counts(const Signature& signature, size_t inputs, size_t outputs) {
  if (inputs <= signature.inputs.size() && outputs == signature.outputs.size()) return;
  fail(ErrorKind::kInput, "the model has {} inputs and {} outputs, but the call has {} and {}",
       signature.inputs.size(), signature.outputs.size(), inputs, outputs);
}

// Optional inputs at the end may be left off.
std::vector<Value> room_for_inputs(const Signature& signature, size_t count) {
  return std::vector<Value>(std::max(count, signature.required_inputs));
}

std::vector<Value> read_inputs(const Signature& signature, oarlock_value* const* handles,
                               size_t count) {
  std::vector<Value> inputs = room_for_inputs(signature, count);
  std::ranges::transform(required_array(handles, count, "the inputs"), inputs.begin(), value_of);
  return inputs;
}

// All of them, or none.
void hand_over(std::span<Value> results, std::span<oarlock_value*> handles) {
  std::vector<std::unique_ptr<oarlock_value>> made;
  made.reserve(results.size());
  for (Value& result : results) made.emplace_back(new_handle(std::move(result)));
  for (size_t i = 0; i < made.size(); ++i) handles[i] = made[i].release();
}

void on_behalf_of(std::string_view role, const Declaration& value, FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error& error) {
    throw error.within(fmt::format("{} '{}'", role, value.name));
  }
}

void complete(oarlock_completion done, void* user_data, std::span<Value> results,
              const std::optional<Error>& error) noexcept {
  if (error) return done(user_data, status_of(error->kind()), error->what(), nullptr, 0);
  std::vector<oarlock_value*> handles;
  const oarlock_status status = guard([&] {
    handles.resize(results.size());
    hand_over(results, handles);
  });
  if (status != OARLOCK_OK) return done(user_data, status, "out of memory", nullptr, 0);
  done(user_data, OARLOCK_OK, "", handles.data(), handles.size());
}

}  // namespace

oarlock_status oarlock_cancellation_create(oarlock_cancellation** cancellation) {
  return give(cancellation, [] { return new oarlock_cancellation; });
}

void oarlock_cancellation_request(oarlock_cancellation* cancellation) {
  if (cancellation) cancellation->state->request();
}

void oarlock_cancellation_release(oarlock_cancellation* cancellation) { delete cancellation; }

oarlock_status oarlock_session_run(oarlock_session* session, oarlock_value* const* inputs,
                                   size_t input_count, oarlock_value** outputs, size_t output_count,
                                   const oarlock_run_options* options) {
  const oarlock_status status = guard([&] {
    const Session& engine = required(session, "the session").session;
    const Signature& signature = engine.signature();
    check_counts(signature, input_count, output_count);
    const std::span handles = required_array(outputs, output_count, "the outputs");
    std::vector<Value> results(output_count);
    engine.run(read_inputs(signature, inputs, input_count), results,
               read_options(options, signature));
    hand_over(results, handles);
  });
  if (status != OARLOCK_OK && outputs) std::fill_n(outputs, output_count, nullptr);
  return status;
}

oarlock_status oarlock_session_run_into(oarlock_session* session, const oarlock_tensor* inputs,
                                        size_t input_count, const oarlock_tensor* outputs,
                                        size_t output_count, const oarlock_run_options* options) {
  return guard([&] {
    const Session& engine = required(session, "the session").session;
    const Signature& signature = engine.signature();
    check_counts(signature, input_count, output_count);
    const std::span views = required_array(inputs, input_count, "the inputs");
    const std::span targets = required_array(outputs, output_count, "the outputs");
    std::vector<Value> arguments = room_for_inputs(signature, input_count);
    for (size_t i = 0; i < views.size(); ++i) {
      if (views[i].dtype == OARLOCK_NO_DTYPE) continue;
      on_behalf_of("input", signature.inputs[i],
                   [&] { arguments[i] = without_spare_bits(borrow(views[i])); });
    }
    const RunOptions run_options = read_options(options, signature);
    if (!run_options.resident.empty())
      fail(ErrorKind::kInput,
           "an output in your buffer cannot be resident: use oarlock_session_run");
    std::vector<Value> results(output_count);
    engine.run(arguments, results, run_options);

    for (size_t i = 0; i < targets.size(); ++i) {
      if (targets[i].dtype == OARLOCK_NO_DTYPE) continue;
      on_behalf_of("output", signature.outputs[i],
                   [&] { check_target(results[i].as_tensor(), targets[i]); });
    }
    for (size_t i = 0; i < targets.size(); ++i) {
      if (targets[i].dtype != OARLOCK_NO_DTYPE) write(results[i].as_tensor(), targets[i]);
    }
  });
}

oarlock_status oarlock_session_run_async(oarlock_session* session, oarlock_value* const* inputs,
                                         size_t input_count, const oarlock_run_options* options,
                                         oarlock_completion done, void* user_data) {
  return guard([&] {
    const Session& engine = required(session, "the session").session;
    const Signature& signature = engine.signature();
    check_counts(signature, input_count, signature.outputs.size());
    if (!done) fail_null("the completion");
    engine.run_async(read_inputs(signature, inputs, input_count), read_options(options, signature),
                     [done, user_data](std::vector<Value> results, std::optional<Error> error) {
                       complete(done, user_data, results, error);
                     });
  });
}

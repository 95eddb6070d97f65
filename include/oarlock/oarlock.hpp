// Oarlock for C++17 and later: oarlock.h, which has the contracts, with ownership and exceptions.
// Copies of these objects share one handle, which get() gives for the C functions. Structs may gain
// members at their ends, and `detail` is internal.
#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "oarlock/oarlock.h"

namespace oarlock {
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(oarlock_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  oarlock_status status() const { return status_; }

 private:
  oarlock_status status_;
};

inline void check(oarlock_status status) {
  if (status != OARLOCK_OK) throw Error(status, oarlock_error_message());
}

using Shape = std::vector<int64_t>;
class Value;

template <class T>
constexpr oarlock_dtype dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "use an oarlock_tensor for this type");
  constexpr bool kSigned = std::is_signed_v<T>;
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return OARLOCK_BOOL;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? OARLOCK_FLOAT32 : OARLOCK_FLOAT64;
  if (sizeof(T) == 1) return kSigned ? OARLOCK_INT8 : OARLOCK_UINT8;
  if (sizeof(T) == 2) return kSigned ? OARLOCK_INT16 : OARLOCK_UINT16;
  if (sizeof(T) == 4) return kSigned ? OARLOCK_INT32 : OARLOCK_UINT32;
  return kSigned ? OARLOCK_INT64 : OARLOCK_UINT64;
}

// Row-major. It points into `shape`, as it does into `data`.
template <class T>
oarlock_tensor view(T* data, const Shape& shape) {
  return {const_cast<std::remove_const_t<T>*>(data), dtype_of<T>(),
          static_cast<int32_t>(shape.size()), shape.data(), nullptr};
}

namespace detail {

template <class T, void (*kRelease)(T*)>
class Handle {
 public:
  T* get() const { return held_.get(); }
  explicit operator bool() const { return get() != nullptr; }

 protected:
  void adopt(T* handle) { held_.reset(handle, kRelease); }
  void lend(T* handle) { held_ = std::shared_ptr<T>(std::shared_ptr<T>(), handle); }
  // Calls a C function whose last parameter takes the handle.
  template <class Function, class... Arguments>
  void create(Function function, Arguments... arguments) {
    T* made = nullptr;
    check(function(arguments..., &made));
    adopt(made);
  }

 private:
  std::shared_ptr<T> held_;
};

template <class T, class Function, class... Arguments>
T ask(Function function, Arguments... arguments) {
  T answer{};
  check(function(arguments..., &answer));
  return answer;
}

template <class Item, class Convert>
auto convert(const std::vector<Item>& items, Convert each) {
  std::vector<decltype(each(items[0]))> converted;
  converted.reserve(items.size());
  for (const Item& item : items) converted.push_back(each(item));
  return converted;
}

inline const char* c_str(const std::string& text) { return text.c_str(); }

// Lets no exception into the library.
template <class Body>
oarlock_status status_of(const Body& body) noexcept {
  try {
    body();
    return OARLOCK_OK;
  } catch (const Error& error) {
    return oarlock_fail(error.status(), error.what());
  } catch (const std::exception& error) {
    return oarlock_fail(OARLOCK_MODEL_ERROR, error.what());
  } catch (...) {
    return oarlock_fail(OARLOCK_MODEL_ERROR, "it threw an unknown exception");
  }
}

// Calls a C function whose last parameter takes a value.
template <class Function, class... Arguments>
Value ask_value(Function function, Arguments... arguments);

template <class Owner>
auto handles(const std::vector<Owner>& owners) {
  return convert(owners, [](const Owner& owner) { return owner.get(); });
}

template <class T>
void destroy(void* object) {
  delete static_cast<T*>(object);
}

}  // namespace detail

// A tensor or a sequence. One that is default-constructed is the empty optional.
class Value : public detail::Handle<oarlock_value, oarlock_value_release> {
 public:
  // The first takes a handle over, and the second does not own it.
  static Value own(oarlock_value* handle) {
    Value value;
    value.adopt(handle);
    return value;
  }
  static Value refer(const oarlock_value* handle) {
    Value value;
    value.lend(const_cast<oarlock_value*>(handle));
    return value;
  }

  // These two copy no element.
  static Value borrow(const oarlock_tensor& tensor, const char* device = nullptr) {
    return detail::ask_value(oarlock_value_borrow, &tensor, device);
  }
  template <class T>
  static Value borrow(const T* data, const Shape& shape) {
    return borrow(oarlock::view(data, shape));
  }
  static Value from_strings(const std::vector<std::string>& strings, const Shape& shape) {
    size_t count = 1;
    for (const int64_t size : shape) count *= static_cast<size_t>(size);
    if (count != strings.size())
      throw Error(OARLOCK_INPUT_ERROR, "the strings do not fit the shape");
    const auto lengths =
        detail::convert(strings, [](const std::string& text) { return text.size(); });
    return detail::ask_value(oarlock_value_from_strings,
                             detail::convert(strings, detail::c_str).data(), lengths.data(),
                             static_cast<int32_t>(shape.size()), shape.data());
  }
  static Value from_items(const std::vector<Value>& items) {
    return detail::ask_value(oarlock_value_from_items, detail::handles(items).data(), items.size());
  }

  Value copy(const char* device = nullptr) const {
    return detail::ask_value(oarlock_value_copy, get(), device);
  }

  oarlock_kind kind() const { return oarlock_value_kind(get()); }
  size_t count() const { return detail::ask<size_t>(oarlock_value_count, get()); }
  Value item(size_t index) const { return detail::ask_value(oarlock_value_item, get(), index); }
  oarlock_tensor view() const { return detail::ask<oarlock_tensor>(oarlock_value_tensor, get()); }
  oarlock_dtype dtype() const { return view().dtype; }
  std::string_view device() const { return detail::ask<const char*>(oarlock_value_device, get()); }
  Shape shape() const {
    const oarlock_tensor tensor = view();
    return {tensor.shape, tensor.shape + tensor.rank};
  }
  // Of a tensor on the host. If it is borrowed or resident, mind the strides of view().
  template <class T>
  const T* data() const {
    if (dtype() == dtype_of<T>() && device() == "cpu") return static_cast<const T*>(view().data);
    throw Error(OARLOCK_INPUT_ERROR, std::string("expected ") + oarlock_dtype_name(dtype_of<T>()) +
                                         " on cpu, but got " + oarlock_dtype_name(dtype()) +
                                         " on " + std::string(device()));
  }
  // In row-major order, from any device.
  template <class T>
  std::vector<T> to_vector() const {
    // A vector of bool has no bytes to write to.
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> elements(count());
    const Shape sizes = shape();
    oarlock_tensor target = oarlock::view(elements.data(), sizes);
    target.dtype = dtype_of<T>();
    check(oarlock_value_read(get(), &target));
    if constexpr (std::is_same_v<T, bool>) {
      return std::vector<bool>(elements.begin(), elements.end());
    } else {
      return elements;
    }
  }
  std::vector<std::string> to_strings() const {
    std::vector<std::string> strings(count());
    for (size_t i = 0; i < strings.size(); ++i) {
      const char* text = nullptr;
      const auto length = detail::ask<size_t>(oarlock_value_string, get(), i, &text);
      strings[i].assign(text, length);
    }
    return strings;
  }
};

template <class Function, class... Arguments>
Value detail::ask_value(Function function, Arguments... arguments) {
  return Value::own(ask<oarlock_value*>(function, arguments...));
}

inline std::vector<std::string> devices() {
  return detail::ask_value(oarlock_devices).to_strings();
}

class Weights : public detail::Handle<oarlock_weights, oarlock_weights_release> {
 public:
  Weights() { create(oarlock_weights_create); }
  explicit Weights(const std::string& path, uint32_t flags = 0) : Weights() {
    check(oarlock_weights_load(get(), path.c_str(), flags));
  }

  void set(const std::string& name, const Value& value) {
    check(oarlock_weights_set(get(), name.c_str(), value.get()));
  }
  void remove(const std::string& name) { check(oarlock_weights_remove(get(), name.c_str())); }
  Value at(const std::string& name) const {
    return detail::ask_value(oarlock_weights_get, get(), name.c_str());
  }
  std::vector<std::string> names() const {
    return detail::ask_value(oarlock_weights_names, get()).to_strings();
  }
  void save(const std::string& folder, uint64_t shard_bytes = 0) const {
    check(oarlock_weights_save(get(), folder.c_str(), shard_bytes));
  }
};

class Pool : public detail::Handle<oarlock_pool, oarlock_pool_release> {
 public:
  // Call a task once, or destroy it. `submit` may throw, which drops the task.
  using Task = std::function<void()>;

  Pool() = default;  // Stands for the pool that the whole process shares.
  Pool(int concurrency, std::function<void(Task)> submit) {
    auto state = std::make_unique<State>(State{concurrency, std::move(submit)});
    const oarlock_pool_callbacks callbacks{sizeof(callbacks), state.get(), concurrency_of, offer,
                                           detail::destroy<State>};
    oarlock_pool* made = detail::ask<oarlock_pool*>(oarlock_pool_create, &callbacks);
    static_cast<void>(state.release());
    adopt(made);
  }

 private:
  struct State {
    int concurrency;
    std::function<void(Task)> submit;
  };

  static int32_t concurrency_of(void* self) { return static_cast<State*>(self)->concurrency; }
  static void offer(void* self, oarlock_task* task) {
    using Owner = std::unique_ptr<oarlock_task, void (*)(oarlock_task*)>;
    detail::status_of([&] {
      const auto owner = std::make_shared<Owner>(Owner(task, oarlock_task_drop));
      static_cast<State*>(self)->submit([owner] { oarlock_task_run(owner->release()); });
    });
  }
};

class Cancellation : public detail::Handle<oarlock_cancellation, oarlock_cancellation_release> {
 public:
  Cancellation() { create(oarlock_cancellation_create); }
  void request() const { oarlock_cancellation_request(get()); }
};

struct Options {
  std::string device = "cpu";
  std::vector<std::pair<std::string, std::string>> place = {};  // A pattern, and its device.
  uint32_t flags = 0;
  std::map<std::string, Shape> shapes = {};
  std::vector<std::string> keep = {};
  int threads = 0;
  Pool pool = {};
  std::optional<Weights> weights = {};
  std::string quantize = {};
};

struct RunOptions {
  double timeout_seconds = 0;
  std::optional<Cancellation> cancellation = {};
  std::vector<std::string> resident = {};
};

namespace detail {

// These call `use` with a struct that points into `given`.
template <class Use>
void with_c_form(const Options& given, Use use) {
  std::vector<oarlock_place> rules;
  for (const auto& rule : given.place) rules.push_back({rule.first.c_str(), rule.second.c_str()});
  std::vector<oarlock_input_shape> fixed;
  for (const auto& [name, shape] : given.shapes)
    fixed.push_back({name.c_str(), static_cast<int32_t>(shape.size()), shape.data()});
  const auto kept = convert(given.keep, c_str);
  oarlock_options options{};
  options.struct_size = sizeof(options);
  options.flags = given.flags;
  options.threads = given.threads;
  options.device = given.device.c_str();
  options.place = rules.data();
  options.place_count = rules.size();
  options.shapes = fixed.data();
  options.shape_count = fixed.size();
  options.keep = kept.data();
  options.keep_count = kept.size();
  options.pool = given.pool.get();
  options.weights = given.weights ? given.weights->get() : nullptr;
  options.quantize = given.quantize.c_str();
  use(&options);
}

template <class Use>
void with_c_form(const RunOptions& given, Use use) {
  const auto globs = convert(given.resident, c_str);
  const oarlock_run_options options{sizeof(options), given.timeout_seconds,
                                    given.cancellation ? given.cancellation->get() : nullptr,
                                    globs.data(), globs.size()};
  use(&options);
}

}  // namespace detail

class Program : public detail::Handle<oarlock_program, oarlock_program_release> {
 public:
  // From an ONNX or .oar file, or its contents.
  explicit Program(const std::string& path, const Options& options = {}) {
    detail::with_c_form(options, [&](auto* c) { create(oarlock_program_open, path.c_str(), c); });
  }
  Program(const void* data, size_t size, const Options& options = {}) {
    detail::with_c_form(options,
                        [&](auto* c) { create(oarlock_program_open_memory, data, size, c); });
  }

  const oarlock_signature& signature() const {
    return *detail::ask<const oarlock_signature*>(oarlock_program_signature, get());
  }
  void save(const std::string& path, const char* weights_folder = nullptr) const {
    check(oarlock_program_save(get(), path.c_str(), weights_folder));
  }
};

class Session : public detail::Handle<oarlock_session, oarlock_session_release> {
 public:
  using Values = std::vector<Value>;
  using NamedValues = std::map<std::string, Value>;

  explicit Session(const std::string& path, const Options& options = {}) {
    detail::with_c_form(options, [&](auto* c) { create(oarlock_session_open, path.c_str(), c); });
  }
  Session(const void* data, size_t size, const Options& options = {}) {
    detail::with_c_form(options,
                        [&](auto* c) { create(oarlock_session_open_memory, data, size, c); });
  }
  explicit Session(const Program& program, const Options& options = {}) {
    detail::with_c_form(options,
                        [&](auto* c) { create(oarlock_session_create, program.get(), c); });
  }

  const oarlock_signature& signature() const {
    return *detail::ask<const oarlock_signature*>(oarlock_session_signature, get());
  }

  // By position, and by name.
  Values run(const Values& inputs, const RunOptions& options = {}) const {
    std::vector<oarlock_value*> outputs(signature().output_count);
    detail::with_c_form(options, [&](auto* c) {
      check(oarlock_session_run(get(), detail::handles(inputs).data(), inputs.size(),
                                outputs.data(), outputs.size(), c));
    });
    return detail::convert(outputs, Value::own);
  }
  // Otherwise two values in braces could be the ends of a range, for a map.
  Values run(std::initializer_list<Value> inputs, const RunOptions& options = {}) const {
    return run(Values(inputs), options);
  }
  NamedValues run(const NamedValues& feeds, const RunOptions& options = {}) const {
    const oarlock_signature& names = signature();
    Values inputs(names.input_count);
    for (const auto& [name, value] : feeds)
      inputs[detail::ask<size_t>(oarlock_find_input, &names, name.c_str())] = value;
    const Values outputs = run(inputs, options);
    NamedValues results;
    for (size_t i = 0; i < outputs.size(); ++i) results[names.outputs[i]->name] = outputs[i];
    return results;
  }
  void run_into(const std::vector<oarlock_tensor>& inputs,
                const std::vector<oarlock_tensor>& outputs, const RunOptions& options = {}) const {
    detail::with_c_form(options, [&](auto* c) {
      check(oarlock_session_run_into(get(), inputs.data(), inputs.size(), outputs.data(),
                                     outputs.size(), c));
    });
  }
  std::future<Values> run_async(const Values& inputs, const RunOptions& options = {}) const {
    auto promise = std::make_unique<std::promise<Values>>();
    std::future<Values> future = promise->get_future();
    detail::with_c_form(options, [&](auto* c) {
      check(oarlock_session_run_async(get(), detail::handles(inputs).data(), inputs.size(), c,
                                      fulfil, promise.get()));
    });
    static_cast<void>(promise.release());
    return future;
  }

  void update_weights(const Weights& changes) const {
    check(oarlock_session_update_weights(get(), changes.get()));
  }
  void trim() const { check(oarlock_session_trim(get())); }
  // Each node's device.
  std::map<std::string, std::string> placement() const {
    const auto cells = detail::ask_value(oarlock_session_placement, get()).to_strings();
    std::map<std::string, std::string> nodes;
    for (size_t i = 0; i < cells.size(); i += 3) nodes[cells[i]] = cells[i + 1];
    return nodes;
  }

 private:
  static void fulfil(void* user_data, oarlock_status status, const char* message,
                     oarlock_value** outputs, size_t count) {
    const std::unique_ptr<std::promise<Values>> promise(
        static_cast<std::promise<Values>*>(user_data));
    try {
      if (status != OARLOCK_OK) throw Error(status, message);
      promise->set_value(
          detail::convert(std::vector<oarlock_value*>(outputs, outputs + count), Value::own));
    } catch (...) {
      promise->set_exception(std::current_exception());
    }
  }
};

// ---- Custom operators. A Node's values last as long as its kernel, and a Call's for that call.

class Node {
 public:
  explicit Node(const oarlock_node* node) : node_(node) {}
  const oarlock_node* operator->() const { return node_; }

  // Empty if there is none.
  Value attribute(const char* name) const {
    return Value::refer(oarlock_node_attribute(node_, name));
  }
  int64_t integer(const char* name, int64_t fallback = 0) const {
    return read(oarlock_node_int, name, fallback);
  }
  float number(const char* name, float fallback = 0) const {
    return read(oarlock_node_float, name, fallback);
  }
  std::string text(const char* name, const char* fallback = "") const {
    return read(oarlock_node_string, name, fallback);
  }

 private:
  template <class Function, class T>
  T read(Function function, const char* name, T value) const {
    check(function(node_, name, &value));
    return value;
  }

  const oarlock_node* node_;
};

class Call {
 public:
  Call(oarlock_call* call, std::vector<Value> given) : inputs(std::move(given)), call_(call) {}
  oarlock_call* get() const { return call_; }

  template <class T>
  T* allocate_output(size_t index, const Shape& shape) {
    return static_cast<T*>(detail::ask<void*>(oarlock_call_allocate_output, call_, index,
                                              dtype_of<T>(), static_cast<int32_t>(shape.size()),
                                              shape.data()));
  }
  void set_output(size_t index, const Value& value) {
    check(oarlock_call_set_output(call_, index, value.get()));
  }
  // `body(index)` must not throw.
  template <class Body>
  void parallel_for(int64_t count, Body body) {
    const auto each = [](void* self, int64_t index) noexcept {
      (*static_cast<Body*>(self))(index);
    };
    check(oarlock_call_parallel_for(call_, count, each, &body));
  }
  void check_stop() { check(oarlock_call_check_stop(call_)); }

  const std::vector<Value> inputs;

 private:
  oarlock_call* call_;
};

// OARLOCK_NO_DTYPE for an omitted input, and for an output that only a run can tell.
struct Type {
  oarlock_dtype dtype = OARLOCK_NO_DTYPE;
  Shape shape = {};
};

struct Operator {
  using Kernel = std::function<void(Call&)>;

  // Gives the function that computes a node. What these throw fails the run, or the compilation.
  std::function<Kernel(const Node&)> create;
  std::function<std::vector<Type>(const Node&, const std::vector<Type>& inputs)> infer = {};
};

namespace detail {

inline oarlock_status infer(void* self, const oarlock_node* node, const oarlock_info* const* inputs,
                            oarlock_inference* inference) {
  return status_of([&] {
    std::vector<Type> types(node->input_count);
    for (size_t i = 0; i < types.size(); ++i) {
      const oarlock_info* input = inputs[i];
      if (input && input->kind == OARLOCK_TENSOR && input->rank >= 0)
        types[i] = {input->dtype, {input->shape, input->shape + input->rank}};
    }
    const std::vector<Type> outputs = static_cast<Operator*>(self)->infer(Node(node), types);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto& [dtype, shape] = outputs[i];
      if (dtype == OARLOCK_NO_DTYPE) continue;
      check(oarlock_inference_set_output(inference, i, dtype, static_cast<int32_t>(shape.size()),
                                         shape.data()));
    }
  });
}

inline oarlock_status create(void* self, const oarlock_node* node, void** state) {
  return status_of(
      [&] { *state = new Operator::Kernel(static_cast<Operator*>(self)->create(Node(node))); });
}

inline oarlock_status compute(void* state, const oarlock_node* node, oarlock_value* const* inputs,
                              oarlock_call* handle) {
  return status_of([&] {
    Call call(handle, convert(std::vector<oarlock_value*>(inputs, inputs + node->input_count),
                              Value::refer));
    (*static_cast<Operator::Kernel*>(state))(call);
  });
}

}  // namespace detail

inline void register_operator(const std::string& domain, const std::string& name,
                              Operator definition) {
  auto held = std::make_unique<Operator>(std::move(definition));
  const oarlock_operator table{sizeof(table),
                               held.get(),
                               held->infer ? detail::infer : nullptr,
                               detail::create,
                               detail::destroy<Operator::Kernel>,
                               held->create ? detail::compute : nullptr,
                               detail::destroy<Operator>};
  check(oarlock_register_operator(domain.c_str(), name.c_str(), &table));
  static_cast<void>(held.release());
}

}  // namespace v1
}  // namespace oarlock

// Custom operators that are tables of callbacks.
#include <algorithm>
#include <cstring>
#include <deque>

#include "api/c/signature.h"
#include "api/c/values.h"
#include "api/custom_operators.h"
#include "core/memory_space.h"
#include "core/strings.h"

using namespace oarlock;
using namespace oarlock::c;

struct oarlock_inference {
  // The sizes -2, -3 and so on stand for these names.
  std::vector<std::string> symbols;
  std::vector<DeclaredType> outputs;
};

struct oarlock_call {
  std::span<Value> outputs;
  Parallel& parallel;
  std::vector<bool> is_set = std::vector<bool>(outputs.size());
};

namespace {

constexpr int64_t kFirstSymbol = -2;

struct ToTensor {
  Tensor operator()(int64_t number) const {
    return Tensor::from_ints(DType::kInt64, {}, {&number, 1});
  }
  Tensor operator()(double number) const {
    return Tensor::from_doubles(DType::kFloat32, {}, {&number, 1});
  }
  Tensor operator()(const std::string& text) const { return make_string_tensor({}, {text}); }
  Tensor operator()(const Ints& list) const {
    return Tensor::from_ints(DType::kInt64, {std::ssize(list)}, list);
  }
  Tensor operator()(const Doubles& list) const {
    return Tensor::from_doubles(DType::kFloat32, {std::ssize(list)}, list);
  }
  Tensor operator()(const Strings& list) const {
    return make_string_tensor({std::ssize(list)}, list);
  }
  Tensor operator()(const ScalarProgram&) const {
    fail(ErrorKind::kModel, "the program is malformed: an attribute is of no type that ONNX has");
  }
};

// The source node must outlast it.
class NodeView {
 public:
  explicit NodeView(const SourceNode& node) {
    for (const auto& [name, value] : node.attributes.entries())
      add(name, std::visit(ToTensor(), value));
    for (const auto& [name, tensor] : node.tensors) add(name, tensor.clone());
    view_ = {node.name.c_str(), node.opset,    node.inputs.size(), node.outputs.size(),
             names_.size(),     names_.data(), handles_.data()};
  }
  NodeView(const NodeView&) = delete;
  NodeView& operator=(const NodeView&) = delete;

  const oarlock_node* get() const { return &view_; }

 private:
  void add(const std::string& name, Tensor value) {
    names_.push_back(name.c_str());
    handles_.push_back(&values_.emplace_back(std::move(value)));
  }

  std::vector<const char*> names_;
  std::deque<oarlock_value> values_;
  std::vector<const oarlock_value*> handles_;
  oarlock_node view_{};
};

struct Definition {
  Definition() = default;
  Definition(const Definition&) = delete;
  Definition& operator=(const Definition&) = delete;
  ~Definition() {
    if (is_registered && table.release) table.release(table.user_data);
  }

  oarlock_operator table{};
  bool is_registered = false;
};

using DefinitionPtr = std::shared_ptr<const Definition>;

Ints numbered_sizes(const DeclaredType& type, std::vector<std::string>& symbols) {
  Ints sizes;
  for (const auto& [size, name] : type.shape) {
    const int64_t index = std::ranges::find(symbols, name) - symbols.begin();
    if (!name.empty() && index == std::ssize(symbols)) symbols.push_back(name);
    sizes.push_back(name.empty() ? size : kFirstSymbol - index);
  }
  return sizes;
}

std::vector<DeclaredType> infer(const DefinitionPtr& definition, const SourceNode& node,
                                std::span<const std::optional<DeclaredType>> inputs) {
  oarlock_inference inference{{}, std::vector<DeclaredType>(node.outputs.size())};
  std::deque<Info> infos;
  std::vector<const oarlock_info*> described(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    infos.emplace_back(Declaration{node.inputs[i], *inputs[i]},
                       numbered_sizes(*inputs[i], inference.symbols));
    described[i] = infos.back().get();
  }
  const NodeView view(node);
  const oarlock_operator& table = definition->table;
  call_back([&] { return table.infer(table.user_data, view.get(), described.data(), &inference); });
  return std::move(inference.outputs);
}

class CallbackKernel {
 public:
  CallbackKernel(DefinitionPtr definition, const SourceNode& node)
      : definition_(std::move(definition)),
        table_(definition_->table),
        node_(node),
        view_(node),
        state_(table_.create ? nullptr : table_.user_data) {
    if (table_.create)
      call_back([&] { return table_.create(table_.user_data, view_.get(), &state_); });
  }
  ~CallbackKernel() {
    if (table_.create && table_.destroy) table_.destroy(state_);
  }

  void compute(std::span<const Value> inputs, std::span<Value> outputs, Parallel& parallel) const {
    std::vector<oarlock_value> values(inputs.begin(), inputs.end());
    std::vector<oarlock_value*> handles(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i)
      handles[i] = inputs[i].is_none() ? nullptr : &values[i];
    oarlock_call call{outputs, parallel};
    call_back([&] { return table_.compute(state_, view_.get(), handles.data(), &call); });
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!call.is_set[i] && !node_.outputs[i].empty())
        fail(ErrorKind::kModel, "output {} ('{}') was not set", i, node_.outputs[i]);
    }
  }

 private:
  const DefinitionPtr definition_;
  const oarlock_operator& table_;
  const SourceNode& node_;
  const NodeView view_;
  void* state_;
};

CustomKernel create(const DefinitionPtr& definition, const SourceNode& node) {
  return std::bind_front(&CallbackKernel::compute,
                         std::make_shared<CallbackKernel>(definition, node));
}

// Null if the node has no such attribute.
const Tensor* scalar_attribute(const oarlock_node* node, const char* name, DType dtype,
                               const void* result) {
  if (!node || !name || !result) fail_null("the node, the name and the place for the value");
  const oarlock_value* found = oarlock_node_attribute(node, name);
  if (!found) return nullptr;
  const Tensor& tensor = found->value.as_tensor();
  if (tensor.dtype() == dtype && tensor.rank() == 0) return &tensor;
  fail(ErrorKind::kModel, "attribute '{}' must be one {}, but is {}{}", name, name_of(dtype),
       name_of(tensor.dtype()), to_string(tensor.shape()));
}

void set_output(oarlock_call* handle, size_t index, Value value) {
  oarlock_call& call = required(handle, "the call");
  if (index >= call.outputs.size())
    fail(ErrorKind::kModel, "there is no output {}: the node has {}", index, call.outputs.size());
  call.outputs[index] = std::move(value);
  call.is_set[index] = true;
}

// The application's memory may be gone by the time that `compute` returns.
Value owned(Value value) {
  if (value.is_list()) {
    for (Value& item : value.mutable_list()) item = owned(std::move(item));
  } else if (value.is_tensor() && value.as_tensor().buffer->is_borrowed()) {
    value = copy_to(value.as_tensor(), nullptr);
  }
  return value;
}

}  // namespace

const oarlock_value* oarlock_node_attribute(const oarlock_node* node, const char* name) {
  for (size_t i = 0; node && name && i < node->attribute_count; ++i) {
    if (std::strcmp(node->attribute_names[i], name) == 0) return node->attributes[i];
  }
  return nullptr;
}

oarlock_status oarlock_node_int(const oarlock_node* node, const char* name, int64_t* value) {
  return guard([&] {
    if (const Tensor* found = scalar_attribute(node, name, DType::kInt64, value))
      *value = *found->data<int64_t>();
  });
}

oarlock_status oarlock_node_float(const oarlock_node* node, const char* name, float* value) {
  return guard([&] {
    if (const Tensor* found = scalar_attribute(node, name, DType::kFloat32, value))
      *value = *found->data<float>();
  });
}

oarlock_status oarlock_node_string(const oarlock_node* node, const char* name, const char** value) {
  return guard([&] {
    if (const Tensor* found = scalar_attribute(node, name, DType::kString, value))
      *value = (*found->data<StringRef>())->c_str();
  });
}

oarlock_status oarlock_inference_set_output(oarlock_inference* inference, size_t index,
                                            oarlock_dtype dtype, int32_t rank,
                                            const int64_t* shape) {
  return guard([&] {
    const std::vector<std::string>& symbols = required(inference, "the inference").symbols;
    DeclaredType type{TypeKind::kTensor, false, to_dtype(dtype), rank != -1, {}};
    for (const int64_t size : type.ranked ? to_shape(rank, shape) : Shape()) {
      if (size <= kFirstSymbol - std::ssize(symbols))
        fail(ErrorKind::kInput, "the size {} is in no input's shape; -1 is an unknown one", size);
      type.shape.push_back(size > kFirstSymbol ? DeclaredDim{size, ""}
                                               : DeclaredDim{-1, symbols[kFirstSymbol - size]});
    }
    if (index < inference->outputs.size()) inference->outputs[index] = std::move(type);
  });
}

oarlock_status oarlock_call_allocate_output(oarlock_call* call, size_t index, oarlock_dtype dtype,
                                            int32_t rank, const int64_t* shape, void** data) {
  return give(data, [&]() -> void* {
    if (dtype == OARLOCK_STRING)
      fail(ErrorKind::kInput, "give strings with oarlock_call_set_output");
    const Tensor tensor = Tensor::allocate(to_dtype(dtype), to_shape(rank, shape));
    set_output(call, index, tensor);
    return tensor.data();
  });
}

oarlock_status oarlock_call_set_output(oarlock_call* call, size_t index,
                                       const oarlock_value* value) {
  return guard([&] { set_output(call, index, owned(value ? value->value : Value())); });
}

oarlock_status oarlock_call_parallel_for(oarlock_call* call, int64_t count,
                                         void (*body)(void* user_data, int64_t index),
                                         void* user_data) {
  return guard([&] {
    if (!body) fail_null("the body");
    if (count < 0) fail(ErrorKind::kInput, "a count cannot be {}", count);
    required(call, "the call").parallel.for_each(count, [&](int64_t index, int) {
      body(user_data, index);
    });
  });
}

oarlock_status oarlock_call_check_stop(oarlock_call* call) {
  return guard([&] { required(call, "the call").parallel.check_stop(); });
}

oarlock_status oarlock_register_operator(const char* domain, const char* name,
                                         const oarlock_operator* definition) {
  return guard([&] {
    const auto held = std::make_shared<Definition>();
    std::optional<CustomOperator> custom;
    if (definition) {
      held->table =
          read_versioned(definition, OARLOCK_END_OF(oarlock_operator, release), "oarlock_operator");
      if (!held->table.compute) fail_null("an operator's compute");
      custom.emplace().create = std::bind_front(create, held);
      if (held->table.infer) custom->infer = std::bind_front(infer, held);
    }
    register_operator(required_text(domain, "the domain"), required_text(name, "the name"),
                      std::move(custom));
    held->is_registered = true;
  });
}

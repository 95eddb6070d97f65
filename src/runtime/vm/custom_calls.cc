#include "runtime/vm/custom_calls.h"

#include <algorithm>
#include <map>

#include "core/memory_space.h"
#include "core/spare_bits.h"
#include "program/custom_call.h"
#include "runtime/sched/fork.h"
#include "runtime/vm/sequence_builtins.h"

namespace oarlock {
namespace {

constexpr size_t kLeadingArguments = 2;  // The node and its promises.

[[noreturn]] void fail_malformed() {
  fail(ErrorKind::kModel, "the program is malformed: a call does not fit its node");
}

void require_on_host(const Value& value) {
  if (value.is_list()) {
    std::ranges::for_each(value.as_list(), require_on_host);
  } else if (!value.is_none()) {
    host_tensor(value);
  }
}

// As kernels take it, in memory that stays as it is.
Tensor adopt(const Tensor& tensor) {
  const bool is_usable =
      !tensor.buffer->space() && !tensor.buffer->is_borrowed() && tensor.layout.is_dense();
  return without_spare_bits(is_usable ? tensor : copy_to(tensor, nullptr));
}

void adopt(Value& output, size_t index) {
  if (output.is_tensor()) output = adopt(output.as_tensor());
  if (!output.is_list()) return;
  Value::List& items = output.mutable_list();
  for (Value& item : items) {
    if (!item.is_tensor() || item.as_tensor().dtype() != items[0].as_tensor().dtype())
      fail(ErrorKind::kModel, "the items of output {} must be tensors of one type", index);
    item = adopt(item.as_tensor());
  }
}

// One operator, in one session.
class CustomFunction {
 public:
  explicit CustomFunction(CustomKernelFactory factory) : factory_(std::move(factory)) {}

  Value call(std::span<Value> arguments) {
    if (arguments.size() <= kLeadingArguments) fail_malformed();
    Parallel& parallel = dynamic_cast<RunThreads&>(*arguments.back().as_object()).parallel;
    arguments = arguments.first(arguments.size() - 1);
    const Instance& instance = instance_for(arguments);
    const SourceNode& node = instance.node;

    size_t next = kLeadingArguments + node.tensors.size();
    std::vector<Value> inputs(node.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (node.inputs[i].empty()) continue;
      if (next >= arguments.size()) fail_malformed();
      inputs[i] = std::move(arguments[next++]);
      require_on_host(inputs[i]);
    }
    Value::List outputs(node.outputs.size());
    instance.kernel(inputs, outputs, parallel);
    for (size_t i = 0; i < outputs.size(); ++i) adopt(outputs[i], i);
    check_promises(host_tensor(arguments[1]), inputs, outputs);
    return outputs;
  }

 private:
  struct Instance {
    SourceNode node;
    CustomKernel kernel;
  };

  // Names are unique in a model, so the compilations of a deferred function share a kernel.
  const Instance& instance_for(std::span<const Value> arguments) {
    const Tensor& encoded = host_tensor(arguments[0]);
    const std::string_view name = name_of_custom_node(encoded);
    {
      const std::lock_guard lock(mutex_);
      if (const auto found = instances_.find(name); found != instances_.end())
        return *found->second;
    }
    // Made and, if another run has been quicker, destroyed outside the lock.
    auto made = std::make_unique<Instance>(Instance{decode_custom_node(encoded), {}});
    if (arguments.size() < kLeadingArguments + made->node.tensors.size()) fail_malformed();
    size_t next = kLeadingArguments;
    for (auto& entry : made->node.tensors) entry.second = host_tensor(arguments[next++]).clone();
    made->kernel = factory_(made->node);
    const std::lock_guard lock(mutex_);
    return *instances_.try_emplace(std::string(name), std::move(made)).first->second;
  }

  const CustomKernelFactory factory_;
  ForkSafeMutex mutex_;
  std::map<std::string, std::unique_ptr<Instance>, std::less<>> instances_;
};

}  // namespace

void add_custom_function(FunctionRegistry& registry, const std::string& name,
                         CustomKernelFactory factory) {
  const auto function = std::make_shared<CustomFunction>(std::move(factory));
  registry.add(std::string(kCustomPrefix) + name, FunctionRegistry::kVariadic,
               [function, name](std::span<Value> arguments) {
                 try {
                   return function->call(arguments);
                 } catch (const Error& error) {
                   throw error.within(name);
                 }
               });
}

}  // namespace oarlock

// Models as TVM's modules, to be called directly or through `relax.VirtualMachine`.
#include <algorithm>

#include "api/session.h"
#include "core/module.h"
#include "runtime/weights/bound_weights.h"
#include "server/functions/functions.h"
#include "server/functions/programs.h"

namespace oarlock::server {
namespace {

constexpr std::string_view kMain = "main";

// A model, with a session for each device that it has been asked to run on.
class Model {
 public:
  Model(Context& context, std::filesystem::path path)
      : context_(context), path_(std::move(path)), program_(open_program(context, path_, {})) {}

  const Signature& signature() const { return signature_of(*program_); }

  // One result is itself, and several are a list. Arguments beyond the inputs receive the results.
  Value run(const std::string& device, Arguments arguments) {
    const Value::List inputs = spread(arguments);
    Value::List outputs(signature().outputs.size());
    const bool has_targets = inputs.size() > signature().inputs.size() &&
                             inputs.size() == signature().required_inputs + outputs.size();
    const size_t count = has_targets ? signature().required_inputs : inputs.size();
    session_on(device).run(std::span(inputs).first(count), outputs, context_.run_options());
    if (!has_targets) return outputs.size() == 1 ? outputs[0] : Value(std::move(outputs));
    for (size_t i = 0; i < outputs.size(); ++i)
      deliver(outputs[i].as_tensor(), inputs[count + i].as_tensor(), signature().outputs[i].name);
    return {};
  }

 private:
  // An array, such as a selection from the weight cache, stands for its items where the model
  // wants tensors.
  Value::List spread(Arguments arguments) const {
    Value::List inputs;
    for (const Value& argument : arguments) {
      const bool wants_tensor = inputs.size() >= signature().inputs.size() ||
                                signature().inputs[inputs.size()].type.kind == TypeKind::kTensor;
      if (argument.is_list() && wants_tensor) {
        inputs.insert(inputs.end(), argument.as_list().begin(), argument.as_list().end());
      } else {
        inputs.push_back(argument);
      }
    }
    return inputs;
  }

  static void deliver(const Tensor& result, const Tensor& target, const std::string& name) {
    if (result.dtype() != target.dtype() || result.shape() != target.shape() ||
        result.dtype() == DType::kString || target.buffer->is_borrowed()) {
      fail(ErrorKind::kInput, "the output '{}' needs a writable tensor of {}{}", name,
           name_of(result.dtype()), to_string(result.shape()));
    }
    copy_bytes(result, target);
  }

  const Session& session_on(const std::string& device) {
    std::unique_ptr<Session>& session = sessions_[device];
    if (session) return *session;
    auto program = device == "cpu" ? program_ : open_program(context_, path_, {.device = device});
    SessionOptions options{.device = device};
    if (lacks_weights(*program) && context_.weights->size() > 0) options.weights = context_.weights;
    session = std::make_unique<Session>(std::move(program), options);
    return *session;
  }

  Context& context_;
  std::filesystem::path path_;
  std::shared_ptr<const Program> program_;
  std::map<std::string, std::unique_ptr<Session>> sessions_;
};

// Of the first tensor that is not on the host.
std::string device_for(Arguments arguments) {
  for (const Value& argument : arguments) {
    if (argument.is_tensor() && argument.as_tensor().buffer->space())
      return std::string(argument.as_tensor().buffer->space()->name());
  }
  return "cpu";
}

struct MachineState {
  std::shared_ptr<Model> model;
  std::string device = "cpu";
  std::optional<Value::List> inputs;
  std::optional<Value> result;
};

// What follows the name of the function.
Arguments after_name(Arguments arguments, size_t least = 0) {
  if (arguments.size() <= least) fail(ErrorKind::kInput, "the call has too few arguments");
  if (arguments[0].as_string() != kMain) {
    fail(ErrorKind::kInput, "a model has the one function '{}', and no '{}'", kMain,
         arguments[0].as_string());
  }
  return arguments.subspan(1);
}

// The caller may write to its tensors, or free them.
Value::List snapshot(Arguments arguments) {
  Value::List kept(arguments.begin(), arguments.end());
  for (Value& value : kept) {
    if (value.is_tensor()) value = copy_to(value.as_tensor(), value.as_tensor().buffer->space());
  }
  return kept;
}

Value output_at(const MachineState& state, Arguments indices) {
  if (!state.result) fail(ErrorKind::kInput, "there is no output yet: call invoke_stateful first");
  const Value* value = &*state.result;
  for (const Value& index : indices) {
    const Value::List& items = value->as_list();
    value = &items[int_between(index, 0, std::ssize(items) - 1, "an output's index")];
  }
  return *value;
}

void add_stateful_calls(Module& module, const std::shared_ptr<MachineState>& state) {
  module.add("set_input", [state](Arguments arguments) {
    state->inputs = snapshot(after_name(arguments));
    return Value();
  });
  module.add("invoke_stateful", [state](Arguments arguments) {
    after_name(arguments);
    if (!state->inputs) fail(ErrorKind::kInput, "there are no inputs yet: call set_input first");
    state->result = state->model->run(state->device, *state->inputs);
    return Value();
  });
  module.add("get_output",
             [state](Arguments arguments) { return output_at(*state, after_name(arguments)); });
  module.add("get_output_arity", [state](Arguments arguments) {
    const Value output = output_at(*state, after_name(arguments));
    return output.is_list() ? int64_t{std::ssize(output.as_list())} : int64_t{-1};
  });
}

Value make_machine(std::shared_ptr<Model> model) {
  const auto state = std::make_shared<MachineState>(MachineState{std::move(model)});
  const auto module = std::make_shared<Module>();
  add_stateful_calls(*module, state);
  module->add("vm_initialization", [state](Arguments arguments) {
    if (arguments.size() < 3) fail(ErrorKind::kInput, "a virtual machine needs a device");
    state->device = rpc::name_of(
        {static_cast<int32_t>(arguments[0].as_int()), static_cast<int32_t>(arguments[1].as_int())});
    return Value();
  });
  module->add(std::string(kMain),
              [state](Arguments arguments) { return state->model->run(state->device, arguments); });
  module->add("get_function_arity", [state](Arguments arguments) {
    after_name(arguments);
    return static_cast<int64_t>(state->model->signature().required_inputs);
  });
  module->add("get_function_param_name", [state](Arguments arguments) {
    const std::vector<Declaration>& inputs = state->model->signature().inputs;
    const Value& index = after_name(arguments, 1)[0];
    return inputs[int_between(index, 0, std::ssize(inputs) - 1, "an input's index")].name;
  });
  module->add("save_function", [state, weak = std::weak_ptr(module)](Arguments arguments) {
    const Arguments rest = after_name(arguments, 2);
    const std::shared_ptr<Module> self = weak.lock();
    if (!self || self->find(rest[0].as_string()))
      fail(ErrorKind::kInput, "cannot save a function as '{}'", rest[0].as_string());
    self->add(rest[0].as_string(), [state, gives_result = rest[1].as_int() != 0,
                                    inputs = snapshot(rest.subspan(2))](Arguments) mutable {
      const Value result = state->model->run(state->device, inputs);
      return gives_result ? result : Value();
    });
    return Value();
  });
  // TVM's client insists that these exist.
  for (const std::string_view name : {"invoke_closure", "set_instrument"}) {
    module->add(std::string(name), [name](Arguments) -> Value {
      fail(ErrorKind::kInput, "'{}' is not supported by Oarlock's server", name);
    });
  }
  return {module};
}

Value load_module(Context& context, const std::string& name) {
  const auto model = std::make_shared<Model>(context, context.resolve(name));
  const auto module = std::make_shared<Module>();
  module->add(std::string(kMain), [model](Arguments arguments) {
    return model->run(device_for(arguments), arguments);
  });
  module->add("vm_load_executable", [model](Arguments) { return make_machine(model); });
  return {module};
}

}  // namespace

void add_module_functions(Context& context) {
  context.functions.add("tvm.rpc.server.load_module", 1, [&context](Arguments arguments) {
    return load_module(context, arguments[0].as_string());
  });
  context.functions.add("tvm.rpc.server.ModuleGetFunction", 3, [](Arguments arguments) {
    const PackedFunction* function =
        expect_object<Module>(arguments[0], "a module").find(arguments[1].as_string());
    if (!function) return Value();
    return Closure::wrap(
        [module = arguments[0], function](Arguments given) { return (*function)(given); });
  });
}

}  // namespace oarlock::server

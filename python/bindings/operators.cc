#include "operators.h"

#include "api/custom_operators.h"
#include "core/memory_space.h"
#include "program.h"
#include "values.h"

namespace oarlock::python {
namespace {

// With nothing to destroy between the interpreter and call_python().
nb::object call(const SharedObject& function, const nb::tuple& arguments) {
  PyObject* result =
      call_python([&] { return PyObject_CallObject(function.get(), arguments.ptr()); });
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

[[noreturn]] void fail_with(const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) {
    keep_interrupt(error);
    fail(ErrorKind::kCancelled, "it raised {}", from_python_text(nb::repr(error.value())));
  }
  const nb::module_ helpers = nb::module_::import_("oarlock._operators");
  const ErrorKind kind =
      error.matches(helpers.attr("InputError")) ? ErrorKind::kInput : ErrorKind::kModel;
  throw Error(
      kind, from_python_text(call(share(helpers.attr("explain")), nb::make_tuple(error.value()))));
}

// Holds the GIL for `work`, and lets no Python exception into the engine.
void with_interpreter(FunctionRef<void()> work) {
  const CallbackScope scope;
  if (!scope) fail(ErrorKind::kCancelled, "the interpreter is exiting");
  try {
    try {
      work();
    } catch (const nb::python_error& error) {
      fail_with(error);
    }
  } catch (const nb::python_error& error) {  // A second one, while the first was being described.
    keep_interrupt(error);
    fail(ErrorKind::kCancelled, "it was interrupted");
  }
}

// The function may keep its arguments, and what a run has borrowed goes back when it ends.
nb::object to_argument(const Value& value) {
  if (value.is_none()) return nb::none();
  if (value.is_list()) {
    nb::list items;
    for (const Value& item : value.as_list()) items.append(to_argument(item));
    return items;
  }
  const Buffer& buffer = *value.as_tensor().buffer;
  const bool may_vanish = buffer.is_borrowed() && !buffer.mapped_file();
  nb::object array = to_python(may_vanish ? value.as_tensor().clone() : value);
  array.attr("setflags")(nb::arg("write") = false);
  return array;
}

struct ToAttribute {
  nb::object operator()(int64_t number) const { return nb::int_(number); }
  nb::object operator()(double number) const { return nb::float_(number); }
  nb::object operator()(const std::string& text) const { return to_python_text(text); }
  nb::object operator()(const ScalarProgram&) const { return nb::none(); }
  template <class Item>
  nb::object operator()(const std::vector<Item>& items) const {
    nb::list list;
    for (const Item& item : items) list.append((*this)(item));
    return list;
  }
};

nb::dict attributes_of(const SourceNode& node) {
  nb::dict attributes;
  for (const auto& [name, value] : node.attributes.entries())
    attributes[to_python_text(name)] = std::visit(ToAttribute(), value);
  for (const auto& [name, tensor] : node.tensors)
    attributes[to_python_text(name)] = to_argument(tensor.clone());
  return attributes;
}

// A copy, since the function may change its array later.
Value to_output(nb::handle object, size_t index) {
  Lenders lenders;
  Value value;
  try {
    value = to_value(object, {}, lenders);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInput) throw;
    fail(ErrorKind::kModel, "output {} is not an array of a type that ONNX has: {}", index,
         from_python_text(nb::repr(object)));
  }
  if (value.is_tensor()) return copy_to(value.as_tensor(), nullptr);
  if (value.is_list()) {
    for (Value& item : value.mutable_list()) item = copy_to(item.as_tensor(), nullptr);
  }
  return value;
}

CustomKernel make_kernel(const SharedObject& compute, const SourceNode& node) {
  SharedObject attributes;
  with_interpreter([&] { attributes = share(attributes_of(node)); });
  return [compute, attributes](std::span<const Value> inputs, std::span<Value> outputs, Parallel&) {
    with_interpreter([&] {
      nb::list arguments;
      for (const Value& input : inputs) arguments.append(to_argument(input));
      const nb::object results =
          call(compute, nb::make_tuple(arguments, nb::handle(attributes.get()), outputs.size()));
      for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = to_output(results[i], i);
    });
  };
}

// From None, or the name of an element type and None or a list of sizes and names.
DeclaredType to_type(nb::handle entry) {
  if (entry.is_none()) return {};
  const std::string name = from_python_text(entry[0]);
  const std::optional<DType> dtype = dtype_from_name(name);
  if (!dtype) fail(ErrorKind::kModel, "ONNX has no element type {}", name);
  const nb::object shape = entry[1];
  DeclaredType type{TypeKind::kTensor, false, *dtype, !shape.is_none(), {}};
  if (!type.ranked) return type;
  for (const nb::handle size : shape) {
    DeclaredDim& dim = type.shape.emplace_back();
    if (nb::isinstance<nb::str>(size)) {
      dim.name = from_python_text(size);
    } else if (!nb::try_cast(size, dim.size)) {
      fail(ErrorKind::kModel, "the size {} is too large", from_python_text(nb::repr(size)));
    }
  }
  return type;
}

std::vector<DeclaredType> infer_types(const SharedObject& infer, const SourceNode& node,
                                      std::span<const std::optional<DeclaredType>> inputs) {
  std::vector<DeclaredType> types;
  with_interpreter([&] {
    nb::list rows;
    for (size_t i = 0; i < inputs.size(); ++i) {
      Signature one;
      if (inputs[i]) one.outputs.push_back({node.inputs[i], *inputs[i]});
      rows.append(inputs[i] ? nb::object(describe_outputs(one)[0]) : nb::none());
    }
    const nb::object entries = call(infer, nb::make_tuple(rows, attributes_of(node)));
    for (const nb::handle entry : entries) types.push_back(to_type(entry));
  });
  return types;
}

void register_function(nb::handle domain, nb::handle name, nb::handle compute, nb::handle infer) {
  std::optional<CustomOperator> definition;
  if (!compute.is_none()) {
    definition.emplace().create = std::bind_front(make_kernel, share(compute));
    if (!infer.is_none()) definition->infer = std::bind_front(infer_types, share(infer));
  }
  const std::string domain_text = from_python_text(domain);
  const std::string name_text = from_python_text(name);
  call_engine([&] { register_operator(domain_text, name_text, std::move(definition)); });
}

}  // namespace

void bind_operators(nb::module_& module) {
  using nb::arg;
  module.def("register_operator", register_function, arg("domain"), arg("name"),
             arg("compute").none(), arg("infer").none());
}

}  // namespace oarlock::python

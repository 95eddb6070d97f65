#include "client.h"

#include "api/remote_devices.h"
#include "api/remote_session.h"
#include "program.h"
#include "rpc/client.h"
#include "tensor.h"
#include "values.h"
#include "weights.h"

namespace oarlock::python {
namespace {

constexpr int kDeepestList = 8;

struct PythonRemoteObject {
  Value value;

  const rpc::RemoteObject& object() const { return *rpc::object_in<rpc::RemoteObject>(value); }
};

Value to_argument(nb::handle object, Lenders& lenders, int depth = 0) {
  PyObject* raw = object.ptr();
  if (object.is_none()) return {};
  if (PyFloat_Check(raw)) return PyFloat_AS_DOUBLE(raw);
  if (PyUnicode_Check(raw)) return from_python_text(object);
  if (PyLong_Check(raw)) {
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(raw, &overflow);
    if (overflow != 0) fail(ErrorKind::kInput, "an integer argument must fit in 64 bits");
    return number;
  }
  if (PyBytes_Check(raw) || PyByteArray_Check(raw) || PyMemoryView_Check(raw)) {
    const auto bytes = nb::steal<nb::bytes>(PyBytes_FromObject(raw));
    if (!bytes.is_valid()) throw nb::python_error();
    lenders.add(bytes);
    return rpc::Bytes::wrap(rpc::bytes_of({bytes.c_str(), bytes.size()}));
  }
  if (PyList_Check(raw) || PyTuple_Check(raw)) {
    if (depth == kDeepestList) fail(ErrorKind::kInput, "an argument's lists are nested too deep");
    Value::List items;
    for (const nb::handle item : object) items.push_back(to_argument(item, lenders, depth + 1));
    return items;
  }
  if (nb::isinstance<PythonRemoteObject>(object))
    return nb::cast<const PythonRemoteObject&>(object).value;
  return to_value(object, {"argument", {.kind = TypeKind::kTensor}}, lenders);
}

nb::object to_result(const Value& value) {
  if (value.is_int()) return nb::int_(value.as_int());
  if (value.is_double()) return nb::float_(value.as_double());
  if (value.is_string()) return to_python_text(value.as_string());
  if (value.is_list()) {
    nb::list items;
    for (const Value& item : value.as_list()) items.append(to_result(item));
    return items;
  }
  if (const auto* bytes = rpc::object_in<rpc::Bytes>(value))
    return nb::bytes(bytes->view.data(), bytes->view.size());
  if (value.is_object()) return nb::cast(PythonRemoteObject{value});
  if (value.is_none() || !value.as_tensor().buffer->space()) return to_python(value);
  Tensor on_host;
  call_engine([&] { on_host = copy_to(value.as_tensor(), nullptr); });
  return to_python(on_host);
}

nb::object call(rpc::Client& client, const Value& function, const nb::args& arguments) {
  Lenders lenders;
  Value::List values;
  for (const nb::handle argument : arguments) values.push_back(to_argument(argument, lenders));
  Value result;
  call_engine([&] { result = client.call(function, std::move(values), {.check = check_signals}); });
  return to_result(result);
}

nb::object function_of(const PythonRemoteObject& module, const nb::str& name) {
  rpc::Client& client = *module.object().client;
  const std::string text = from_python_text(name);
  Value function;
  call_engine([&] {
    const rpc::Patience patience{.check = check_signals};
    function = client.call(client.find_function("tvm.rpc.server.ModuleGetFunction", patience),
                           {module.value, text, int64_t{1}}, patience);
  });
  if (function.is_none()) fail(ErrorKind::kRpc, "the module has no function named '{}'", text);
  return to_result(function);
}

void connect(PythonClient* self, nb::handle address, nb::handle key, nb::handle token,
             nb::handle lease) {
  rpc::ConnectOptions options{.address = rpc::Address::parse(from_python_text(address)),
                              .key = from_python_text(key),
                              .patience = {.check = check_signals}};
  options.security =
      token.is_none() ? rpc::Security::from_environment() : rpc::Security(from_python_text(token));
  if (!lease.is_none()) options.lease_seconds = nb::cast<double>(lease);
  std::shared_ptr<rpc::Client> client;
  call_engine([&] { client = rpc::Client::connect(options); });
  new (self) PythonClient{std::move(client)};
}

nb::object find_function(const PythonClient& self, const nb::str& name) {
  const std::string text = from_python_text(name);
  Value function;
  call_engine([&] { function = self.client->find_function(text, {.check = check_signals}); });
  return to_result(function);
}

nb::tuple open_device_of(const PythonClient& self, const nb::str& name) {
  const std::string text = from_python_text(name);
  std::shared_ptr<const OpenDevice> open;
  call_engine([&] { open = std::make_shared<OpenDevice>(open_remote_on(self.client, text)); });
  return nb::make_tuple(to_python_text(open->target.device), PythonDevice{open});
}

// From a path as a str, the contents of a file as bytes, or a program that was loaded.
RemoteModel to_model(nb::handle model) {
  if (nb::isinstance<PythonProgram>(model)) return nb::cast<const PythonProgram&>(model).program;
  if (!nb::isinstance<nb::bytes>(model))
    return from_python_text(nb::module_::import_("os").attr("fsencode")(model));
  const auto bytes = nb::borrow<nb::bytes>(model);
  return Buffer::borrow(bytes.c_str(), bytes.size());
}

PythonRemoteSession load(const PythonClient& self, nb::handle model, nb::handle device,
                         bool optimize, const nb::dict& shapes, const nb::list& keep,
                         const nb::dict& place, bool strict, nb::handle quantize, int threads,
                         nb::handle pool, const PythonWeightCache* weights, bool is_partial,
                         bool verify) {
  const RemoteModel source = to_model(model);
  const RemoteOptions options{to_options(device, optimize, shapes, keep, place, strict, quantize),
                              threads, from_python_text(pool), is_partial, verify};
  PythonRemoteSession loaded;
  call_engine([&] {
    loaded.session = std::make_shared<RemoteSession>(
        self.client, source, options, weights ? weights->cache.get() : nullptr, check_signals);
  });
  return loaded;
}

}  // namespace

void check_signals() {
  if (poll_signals()) fail(ErrorKind::kCancelled, "interrupted");
}

void bind_client(nb::module_& module) {
  using nb::arg;
  using Self = const PythonClient&;
  nb::class_<PythonRemoteObject>(module, "RemoteObject",
                                 "A function or a module that a server holds while this lives.")
      .def("__call__",
           [](const PythonRemoteObject& self, const nb::args& arguments) {
             return call(*self.object().client, self.value, arguments);
           })
      .def("__getitem__", function_of);
  const nb::class_<PythonRemoteSession> remote_session(module, "RemoteSession");
  nb::class_<PythonClient>(module, "Client")
      .def("__init__", connect, arg("address"), arg("key"), arg("token").none(),
           arg("lease").none())
      .def_prop_ro("address",
                   [](Self self) { return to_python_text(self.client->address().text()); })
      .def_prop_ro("bytes_sent", [](Self self) { return self.client->connection().bytes_sent(); })
      .def_prop_ro("bytes_received",
                   [](Self self) { return self.client->connection().bytes_received(); })
      .def("call",
           [](Self self, const nb::str& name, const nb::args& arguments) {
             return call(*self.client, from_python_text(name), arguments);
           })
      .def("find_function", find_function)
      .def("open_device", open_device_of)
      .def("load", load, arg("model"), arg("device"), arg("optimize"), arg("shapes"), arg("keep"),
           arg("place"), arg("strict"), arg("quantize"), arg("threads"), arg("pool"),
           arg("weights").none(), arg("is_partial"), arg("verify"))
      .def("close", [](Self self) { call_engine([&] { self.client->close(); }); });
}

}  // namespace oarlock::python

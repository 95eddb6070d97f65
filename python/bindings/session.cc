#include "session.h"

#include <array>

#include "api/session.h"
#include "base/glob.h"
#include "client.h"
#include "executor_pool.h"
#include "program.h"
#include "tensor.h"
#include "values.h"
#include "weights.h"

namespace oarlock::python {
namespace {

// The inputs or outputs of one call: on the stack for most models.
class Values {
 public:
  explicit Values(size_t count) : count_(count) {
    if (count > few_.size()) many_.resize(count);
  }
  std::span<Value> span() { return {many_.empty() ? few_.data() : many_.data(), count_}; }

 private:
  size_t count_;
  std::array<Value, 4> few_;
  std::vector<Value> many_;
};

// The names of inputs or of outputs, interned so that looking one up compares addresses.
struct Names {
  explicit Names(const std::vector<Declaration>& declarations) {
    for (const Declaration& declaration : declarations) {
      PyObject* name = to_python_text(declaration.name).release().ptr();
      PyUnicode_InternInPlace(&name);
      in_order.push_back(nb::steal(name));
      positions[in_order.back()] = in_order.size() - 1;
    }
  }

  std::optional<size_t> find(nb::handle name) const {
    if (!PyUnicode_Check(name.ptr())) return {};
    PyObject* position = PyDict_GetItem(positions.ptr(), name.ptr());
    if (!position) return {};
    return PyLong_AsSize_t(position);
  }

  std::vector<nb::object> in_order;
  nb::dict positions;
};

// Rare paths and the wording of mistakes are in Python.
nb::object helper(const char* name) { return nb::module_::import_("oarlock._feeds").attr(name); }

[[noreturn]] void refuse_name(const char* role, nb::handle name, const Names& names) {
  throw Error(ErrorKind::kInput,
              from_python_text(helper("explain_unknown")(role, name, names.positions)));
}

RunOptions to_run_options(nb::handle timeout) {
  RunOptions options;
  if (timeout.is_none()) return options;
  double seconds = 0;
  if (!nb::try_cast(timeout, seconds) || !(seconds >= 0)) {
    fail(ErrorKind::kInput, "timeout must be None or a number of seconds from 0 up, not {}",
         from_python_text(nb::repr(timeout)));
  }
  options.timeout_seconds = seconds;
  return options;
}

// Positions of outputs. Nothing stands for all of them.
using Selection = std::optional<std::vector<size_t>>;

// Stops the synchronous runs that were given it, from any thread.
struct PythonCancellation {
  std::shared_ptr<Cancellation> flag = std::make_shared<Cancellation>();
};

class PythonSession {
 public:
  // `pool` is None, a name, or a callable that takes tasks.
  PythonSession(const PythonProgram& program, nb::handle device, int threads, nb::handle pool,
                int concurrency, const PythonWeightCache* weights, bool is_partial, bool verify,
                const nb::list& open_devices)
      : signature_(signature_of(*program.program)),
        inputs_(signature_.inputs),
        outputs_(signature_.outputs),
        spans_devices_(spans_devices(*program.program)) {
    SessionOptions options{.device = from_python_text(device), .threads = threads};
    options.weights = weights ? weights->cache : nullptr;
    options.weights_are_partial = is_partial;
    options.verify = verify;
    for (const nb::handle open : open_devices)
      options.open_devices.push_back(nb::cast<const PythonDevice&>(open).open);
    std::optional<std::string> pool_name;
    if (nb::isinstance<nb::str>(pool)) {
      pool_name = from_python_text(pool);
    } else if (!pool.is_none()) {
      options.pool = make_executor_pool(pool, concurrency);
    }
    call_engine([&] {
      if (pool_name) options.pool = create_pool(*pool_name, "cpu", threads);
      session_ = std::make_shared<Session>(program.program, options);
    });
  }

  explicit PythonSession(const PythonRemoteSession& remote)
      : signature_(remote.session->signature()),
        inputs_(signature_.inputs),
        outputs_(signature_.outputs),
        spans_devices_(true),
        session_(remote.session) {
    warn_of_fallbacks();
  }

  const Signature& signature() const { return signature_; }

  ~PythonSession() {
    const EngineScope scope;
    session_.reset();
  }

  nb::dict run(nb::handle feeds, nb::handle outputs, nb::handle timeout,
               nb::handle resident) const {
    return run_with(feeds, outputs, resident, to_run_options(timeout));
  }

  nb::dict run_until(nb::handle feeds, nb::handle outputs, nb::handle resident,
                     const PythonCancellation& cancellation) const {
    RunOptions options;
    options.cancellation = cancellation.flag;
    return run_with(feeds, outputs, resident, std::move(options));
  }

  nb::dict run_with(nb::handle feeds, nb::handle outputs, nb::handle resident,
                    RunOptions options) const {
    Lenders lenders;
    Values inputs(signature_.inputs.size());
    read_feeds(feeds, inputs.span(), lenders);
    const Selection selection = select(outputs);
    options.is_interrupted = poll_signals;
    find_resident(resident, selection, options.resident);
    Values results(signature_.outputs.size());
    call_engine([&] { session_->run(inputs.span(), results.span(), options); });
    return to_dict(results.span(), selection, options.resident);
  }

  // Calls `done(results, error)` once, unless this throws. Gives a function that stops the run.
  nb::object start(nb::handle feeds, nb::handle outputs, nb::handle timeout, nb::handle resident,
                   nb::handle done) const {
    Lenders lenders;
    std::vector<Value> inputs(signature_.inputs.size());
    read_feeds(feeds, inputs, lenders);
    const auto cancellation = std::make_shared<Cancellation>();
    RunOptions options = to_run_options(timeout);
    options.cancellation = cancellation;
    nb::object stop = nb::cpp_function([cancellation] { cancellation->request(); });

    auto run = std::make_shared<AsyncRun>();
    run->selection = select(outputs);
    find_resident(resident, run->selection, options.resident);
    run->resident = options.resident;
    run->held = share(nb::make_tuple(done, nb::find(*this), lenders.to_list()));
    try {
      call_engine([&] {
        session_->run_async(std::move(inputs), options,
                            [this, run](std::vector<Value> results, std::optional<Error> error) {
                              finish(*run, results, error);
                            });
      });
    } catch (const nb::python_error&) {  // An interrupt: nobody will wait for this run.
      cancellation->request();
      throw;
    }
    return stop;
  }

  Profile profile(nb::handle feeds, int runs, nb::handle timeout, nb::handle resident) const {
    Lenders lenders;
    std::vector<Value> inputs(signature_.inputs.size());
    read_feeds(feeds, inputs, lenders);
    RunOptions options = to_run_options(timeout);
    options.is_interrupted = poll_signals;
    find_resident(resident, {}, options.resident);
    Profile profile;
    call_engine([&] { profile = session_->profile(inputs, runs, options); });
    return profile;
  }

  size_t update_weights(const PythonWeightCache& changes) const {
    size_t prepared = 0;
    call_engine([&] { prepared = session_->update_weights(*changes.cache); });
    return prepared;
  }

  nb::dict weights(nb::handle names) const {
    const std::shared_ptr<const BoundWeights> bound =
        dynamic_cast<const Session&>(*session_).weights();
    return bound ? to_arrays(*bound, names) : nb::dict();
  }

  nb::tuple placement() const {
    PlacementReport report;
    call_engine([&] { report = session_->placement(); });
    return to_python(report);
  }

  void trim() const {
    call_engine([&] { session_->trim(); });
  }

  nb::tuple memory_use() const {
    MemoryUse use;
    call_engine([&] { use = session_->memory_use(); });
    return nb::make_tuple(use.weights, use.working);
  }

 private:
  struct AsyncRun {
    Selection selection;
    std::vector<bool> resident;
    SharedObject held;  // The callback, this session, and the arrays that the inputs borrow.
    std::optional<EngineBusy> busy{std::in_place};
  };

  void read_feeds(nb::handle feeds, std::span<Value> inputs, Lenders& lenders) const {
    const nb::object dict = PyDict_CheckExact(feeds.ptr())
                                ? nb::borrow(feeds)
                                : call_python([&] { return helper("to_dict")(feeds); });
    Py_ssize_t used = 0;
    std::string missing;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Declaration& input = signature_.inputs[i];
      const bool has_default = i >= signature_.required_inputs;
      if (has_default && used == PyDict_GET_SIZE(dict.ptr())) break;
      const nb::object feed = nb::borrow(PyDict_GetItem(dict.ptr(), inputs_.in_order[i].ptr()));
      if (feed.is_valid()) {
        ++used;
        if (!has_default || !feed.is_none()) inputs[i] = to_value(feed, input, lenders);
      } else if (!has_default && !input.type.optional) {
        missing += fmt::format("{}'{}' ({})", missing.empty() ? "" : ", ", input.name,
                               to_string(input.type));
      }
    }
    if (used != PyDict_GET_SIZE(dict.ptr())) {
      for (const nb::handle name : dict) {
        if (!inputs_.find(name)) refuse_name("input", name, inputs_);
      }
    }
    if (!missing.empty()) fail(ErrorKind::kInput, "missing input {}", missing);
  }

  Selection select(nb::handle outputs) const {
    if (outputs.is_none()) return {};
    const nb::object names = PyList_CheckExact(outputs.ptr())
                                 ? nb::borrow(outputs)
                                 : call_python([&] { return helper("to_names")(outputs); });
    std::vector<size_t> positions;
    for (const nb::handle name : names) {
      const std::optional<size_t> position = outputs_.find(name);
      if (!position) refuse_name("output", name, outputs_);
      positions.push_back(*position);
    }
    return positions;
  }

  void find_resident(nb::handle globs, const Selection& selection,
                     std::vector<bool>& resident) const {
    const size_t count = signature_.outputs.size();
    // What nobody asked for need not come to the host.
    if (selection && spans_devices_) {
      resident.assign(count, true);
      for (const size_t position : *selection) resident[position] = false;
    }
    if (PyTuple_CheckExact(globs.ptr()) && PyTuple_GET_SIZE(globs.ptr()) == 0) return;
    resident.resize(count);
    for (const nb::handle glob : call_python([&] { return helper("to_globs")(globs); })) {
      const std::string pattern = from_python_text(glob);
      bool has_matched = false;
      for (size_t i = 0; i < count; ++i) {
        if (matches_glob(pattern, signature_.outputs[i].name)) resident[i] = has_matched = true;
      }
      if (!has_matched) refuse_name("output", glob, outputs_);
    }
  }

  void warn_of_fallbacks() const {
    if (const auto warning = session_->take_warning()) {
      call_python([&] {
        nb::module_::import_("oarlock._placement").attr("warn")(to_python_text(*warning));
      });
    }
  }

  nb::dict to_dict(std::span<const Value> results, const Selection& selection,
                   const std::vector<bool>& resident) const {
    if (spans_devices_) warn_of_fallbacks();
    nb::dict dict;
    for (size_t i = 0; i < (selection ? selection->size() : results.size()); ++i) {
      const size_t position = selection ? (*selection)[i] : i;
      const nb::object result = !resident.empty() && resident[position]
                                    ? to_resident(results[position])
                                    : to_python(results[position]);
      if (PyDict_SetItem(dict.ptr(), outputs_.in_order[position].ptr(), result.ptr()) != 0) {
        throw nb::python_error();
      }
    }
    return dict;
  }

  // The arguments of an asynchronous run's callback.
  nb::tuple outcome_of(const AsyncRun& run, std::span<const Value> results,
                       const std::optional<Error>& error) const {
    if (error) return nb::make_tuple(nb::none(), to_python_error(*error));
    try {
      return nb::make_tuple(to_dict(results, run.selection, run.resident), nb::none());
    } catch (const nb::python_error& failure) {
      return nb::make_tuple(nb::none(), failure.value());
    } catch (const std::exception&) {
      return nb::make_tuple(nb::none(), to_python_error(current_error()));
    }
  }

  // On any thread. It may drop the last reference to this session.
  void finish(AsyncRun& run, std::span<const Value> results,
              const std::optional<Error>& error) const {
    run.busy.reset();
    const CallbackScope scope;
    if (!scope) return;
    const SharedObject held = std::move(run.held);
    const nb::handle done = PyTuple_GET_ITEM(held.get(), 0);
    try {
      const nb::tuple outcome = outcome_of(run, results, error);
      call_python([&] { done(outcome[0], outcome[1]); });
    } catch (nb::python_error& failure) {
      if (failure.matches(PyExc_KeyboardInterrupt)) return keep_interrupt(failure);
      failure.discard_as_unraisable(done);
    }
  }

  const Signature& signature_;  // In the session's program.
  Names inputs_;
  Names outputs_;
  const bool spans_devices_;
  std::shared_ptr<const AnySession> session_;
};

constexpr const char* kRunDoc = R"(Runs the model once, and gives `{name: result}`.

`feeds` maps the names of inputs to numpy arrays, Tensors or DLPack objects; a sequence is a list and
an empty optional is None. `outputs` names the results to give, by default all. After `timeout`
seconds the run stops with `Timeout`. Outputs that match a glob in `resident` come as Tensors, left
where they were computed. The GIL is released, and the results belong to the caller.)";

}  // namespace

void bind_session(nb::module_& module) {
  using nb::arg;
  using Self = const PythonSession&;
  nb::class_<PythonCancellation>(module, "Cancellation")
      .def(nb::init<>())
      .def("request", [](const PythonCancellation& self) { self.flag->request(); });
  nb::class_<PythonSession>(module, "Session")
      .def(nb::init<const PythonProgram&, nb::handle, int, nb::handle, int,
                    const PythonWeightCache*, bool, bool, const nb::list&>(),
           arg("program"), arg("device"), arg("threads"), arg("pool").none(), arg("concurrency"),
           arg("weights").none(), arg("is_partial"), arg("verify"), arg("open_devices"))
      .def(nb::init<const PythonRemoteSession&>())
      .def("run", &PythonSession::run, arg("feeds").none(), arg("outputs") = nb::none(),
           arg("timeout") = nb::none(), arg("resident").none() = nb::tuple(), kRunDoc)
      .def("trim", &PythonSession::trim, "Gives back the working memory that no run is using.")
      .def("_run_until", &PythonSession::run_until, arg("feeds").none(), arg("outputs").none(),
           arg("resident").none(), arg("cancellation"))
      .def("_start", &PythonSession::start, arg("feeds").none(), arg("outputs").none(),
           arg("timeout").none(), arg("resident").none(), arg("done"))
      .def("_profile", &PythonSession::profile, arg("feeds").none(), arg("runs"),
           arg("timeout").none(), arg("resident").none())
      .def("_inputs", [](Self self) { return describe_inputs(self.signature()); })
      .def("_outputs", [](Self self) { return describe_outputs(self.signature()); })
      .def("_metadata", [](Self self) { return describe_metadata(self.signature()); })
      .def("_placement", &PythonSession::placement)
      .def("_update_weights", &PythonSession::update_weights)
      .def("_weights", &PythonSession::weights, arg("names").none())
      .def("_memory_use", &PythonSession::memory_use);
}

}  // namespace oarlock::python

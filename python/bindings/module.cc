// The extension `oarlock._core`. python/oarlock/_core.pyi declares what it holds.
#include "api/machine.h"
#include "api/model.h"
#include "api/profile_report.h"
#include "base/progress.h"
#include "base/wording.h"
#include "client.h"
#include "executor_pool.h"
#include "operators.h"
#include "program.h"
#include "saved_program.h"
#include "session.h"
#include "tensor.h"
#include "tracker.h"
#include "values.h"
#include "weights.h"

namespace oarlock::python {
namespace {

nb::list to_list(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_python_text(text));
  return list;
}

nb::list operators() {
  nb::list rows;
  for (const SupportedOperator& entry : supported_operators()) {
    rows.append(nb::make_tuple(to_python_text(entry.domain), to_python_text(entry.name),
                               to_list(entry.attributes)));
  }
  return rows;
}

nb::object suggest(nb::handle name, const nb::list& known) {
  std::vector<std::string> names;
  for (const nb::handle each : known) names.push_back(from_python_text(each));
  const std::vector<std::string_view> views(names.begin(), names.end());
  return to_python_text(suggestion(from_python_text(name), views));
}

template <double (*kMeasure)(int)>
double measure(int threads) {
  if (threads < 1) fail(ErrorKind::kInput, "threads must be at least 1, not {}", threads);
  const EngineScope scope;
  return kMeasure(threads);
}

void save_trace(const Profile& profile, const nb::bytes& path) {
  const std::string target = from_python_text(path);
  call_engine([&] { save_chrome_trace(profile, target); });
}

void bind_profile(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def("table", [](const Profile& profile) { return to_python_text(profile_table(profile)); })
      .def("json", [](const Profile& profile) { return to_python_text(profile_json(profile)); })
      .def("save", save_trace);
}

void bind(nb::module_& module) {
  attach_to_interpreter();
  import_numpy();
  set_progress_mode(ProgressMode::kPatient);
  bind_program(module);
  bind_saved_program(module);
  bind_profile(module);
  bind_task(module);
  bind_weight_cache(module);
  bind_client(module);
  bind_tensor(module);
  bind_session(module);
  bind_tracker(module);
  bind_operators(module);
  module.attr("version") = OARLOCK_VERSION;
  module.def("devices", [] { return to_list(available_devices()); });
  module.def("available_isas", [] { return to_list(available_isa_names()); });
  module.def("fma_peak_gflops", measure<fma_peak_gflops>, nb::arg("threads"));
  module.def("read_bandwidth", measure<read_bandwidth>, nb::arg("threads"));
  module.def("operators", operators);
  module.def("suggestion", suggest);
  module.def("close_callbacks", close_callbacks);
}

}  // namespace
}  // namespace oarlock::python

NB_MODULE(_core, module) { oarlock::python::bind(module); }

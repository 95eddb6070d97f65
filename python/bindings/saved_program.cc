#include "saved_program.h"

#include "api/devices.h"
#include "api/saved_options.h"
#include "api/saved_program.h"
#include "program.h"
#include "program/program.h"
#include "tensor.h"
#include "values.h"

namespace oarlock::python {
namespace {

std::string to_path(nb::handle path) {
  return from_python_text(nb::module_::import_("os").attr("fsencode")(path));
}

std::span<const std::byte> bytes_of(nb::handle model) {
  const auto bytes = nb::borrow<nb::bytes>(model);
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

// In these, `model` is a path as a str, or the contents of a file as bytes.
bool is_saved(nb::handle model) {
  return nb::isinstance<nb::bytes>(model) ? is_saved_program(bytes_of(model))
                                          : is_saved_program(to_path(model));
}

// Gives the program, its default device, and whether it is optimised.
nb::tuple load(nb::handle model, bool verify, nb::handle folder) {
  std::shared_ptr<const Program> program;
  if (nb::isinstance<nb::bytes>(model)) {
    const std::span contents = bytes_of(model);
    const std::string home = to_path(folder);
    call_engine([&] { program = load_program(contents, {verify}, home); });
  } else {
    const std::string path = to_path(model);
    call_engine([&] { program = load_program(path, {verify}); });
  }
  return nb::make_tuple(PythonProgram{program},
                        to_python_text(program->devices[program->placement.default_device]),
                        program->optimized);
}

void save(const PythonProgram& self, nb::handle path, nb::handle weights) {
  const std::string file = to_path(path);
  const std::string folder = to_path(weights);
  call_engine([&] { save_program(self.program, file, folder); });
}

nb::object saved_contents(const PythonProgram& self) {
  const Program& program = *self.program;
  if (!program.image) return nb::none();
  check_file_unchanged(program);
  return nb::bytes(program.image->host(), program.image->size());
}

void check_rules(const PythonProgram& self, const nb::dict& place) {
  std::vector<PlacementRule> rules;
  for (const auto [pattern, device] : place)
    rules.push_back({from_python_text(pattern), from_python_text(device)});
  call_engine([&] { check_place(*self.program, rules); });
}

PythonDevice open_by_name(nb::handle device) {
  const std::string name = from_python_text(device);
  PythonDevice result;
  call_engine([&] {
    result.open = std::make_shared<OpenDevice>(OpenDevice{target_for(name), open_device(name)});
  });
  return result;
}

}  // namespace

void bind_saved_program(nb::module_& module) {
  module.def("is_saved", is_saved);
  module.def("load", load);
  module.def("save", save);
  module.def("check_place", check_rules);
  module.def("open_device", open_by_name);
  module.def("saved_contents", saved_contents);
}

}  // namespace oarlock::python

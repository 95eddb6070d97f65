#include "program.h"

#include <algorithm>

#include "api/kernel_graph.h"
#include "api/model.h"
#include "api/quantization.h"
#include "program/program.h"
#include "values.h"

namespace oarlock::python {
namespace {

PythonProgram compile_file(const std::string& path, const CompileOptions& options) {
  const SourceModel model = onnx::read_model_file(path);
  const bool is_whole =
      std::ranges::all_of(model.files, [&](const auto& file) { return file->path() == path; });
  auto file = is_whole ? std::make_shared<const MappedFile>(path) : nullptr;
  return {compile(model, options), std::move(file)};
}

// `model` is a path as a str, or the contents of a file as bytes.
PythonProgram compile_model(nb::handle model, nb::handle device, bool optimize,
                            const nb::dict& shapes, const nb::list& keep, const nb::dict& place,
                            bool strict, nb::handle quantize) {
  const CompileOptions options =
      to_options(device, optimize, shapes, keep, place, strict, quantize);
  PythonProgram result;
  if (nb::isinstance<nb::bytes>(model)) {
    const auto bytes = nb::borrow<nb::bytes>(model);
    const Ref<Buffer> buffer = Buffer::borrow(bytes.c_str(), bytes.size(), share(bytes));
    call_engine([&] { result.program = compile(onnx::read_model_bytes(buffer), options); });
  } else {
    const std::string path = from_python_text(nb::module_::import_("os").attr("fsencode")(model));
    call_engine([&] { result = compile_file(path, options); });
  }
  return result;
}

nb::object file_contents(const PythonProgram& self) {
  if (!self.file) return nb::none();
  self.file->check_unchanged();
  nb::bytes contents(self.file->bytes().data(), self.file->bytes().size());
  self.file->evict(0, self.file->bytes().size());
  return contents;
}

nb::object shape_of(const DeclaredType& type) {
  if (!type.ranked) return nb::none();
  nb::list shape;
  for (const DeclaredDim& dim : type.shape) {
    if (dim.size >= 0) {
      shape.append(dim.size);
    } else {
      shape.append(to_python_text(dim.name.empty() ? "?" : dim.name));
    }
  }
  return nb::tuple(shape);
}

nb::list describe(std::span<const Declaration> declarations) {
  nb::list rows;
  for (const auto& [name, type] : declarations) {
    rows.append(nb::make_tuple(to_python_text(name), to_numpy_dtype(type.dtype), shape_of(type),
                               to_python_text(to_string(type))));
  }
  return rows;
}

nb::object warning(const PythonProgram& self) {
  if (!has_fallbacks(*self.program)) return nb::none();
  return to_python_text(fallback_warning(placement_of(*self.program)).value_or(""));
}

nb::tuple quantization(const PythonProgram& self) {
  const QuantizationSummary summary = summarize_quantization(*self.program);
  nb::list matrices;
  for (const std::string& name : summary.matrices) matrices.append(to_python_text(name));
  return nb::make_tuple(matrices, summary.bytes_before, summary.bytes_after);
}

nb::object output_error(nb::handle output, nb::handle exact) {
  Lenders lenders;
  const Declaration any{"output", {TypeKind::kAny}};
  const std::optional<OutputError> error =
      error_of(to_value(output, any, lenders), to_value(exact, any, lenders));
  if (!error) return nb::none();
  return nb::make_tuple(error->relative, error->cosine, error->largest);
}

nb::list graph(const PythonProgram& self) {
  nb::list rows;
  for (const KernelVertex& vertex : kernel_graph(*self.program)) {
    nb::list nodes;
    for (const std::string& node : vertex.nodes) nodes.append(to_python_text(node));
    nb::list inputs;
    for (const int32_t input : vertex.inputs) inputs.append(input);
    nb::object device = nb::none();
    if (vertex.device != KernelVertex::kNone)
      device = to_python_text(self.program->devices[vertex.device]);
    const nb::object control =
        vertex.control == KernelVertex::kNone ? nb::none() : nb::cast(vertex.control);
    rows.append(nb::make_tuple(to_python_text(vertex.title), to_python_text(vertex.type), nodes,
                               device, inputs, control));
  }
  return rows;
}

}  // namespace

CompileOptions to_options(nb::handle device, bool optimize, const nb::dict& shapes,
                          const nb::list& keep, const nb::dict& place, bool strict,
                          nb::handle quantize) {
  CompileOptions options{.device = from_python_text(device),
                         .optimize = optimize,
                         .strict = strict,
                         .quantize = from_python_text(quantize)};
  for (const auto [pattern, target] : place)
    options.place.push_back({from_python_text(pattern), from_python_text(target)});
  for (const auto [name, sizes] : shapes) {
    Ints& shape = options.shapes[from_python_text(name)];
    for (const nb::handle size : sizes) shape.push_back(nb::cast<int64_t>(size));
  }
  for (const nb::handle name : keep) options.keep.push_back(from_python_text(name));
  return options;
}

nb::list describe_inputs(const Signature& signature) {
  return describe(std::span(signature.inputs).first(signature.required_inputs));
}

nb::list describe_outputs(const Signature& signature) { return describe(signature.outputs); }

nb::dict describe_metadata(const Signature& signature) {
  nb::dict entries;
  for (const auto& [key, value] : signature.metadata)
    entries[to_python_text(key)] = to_python_text(value);
  return entries;
}

nb::tuple to_python(const PlacementReport& report) {
  const auto device = [&](int32_t index) { return to_python_text(report.devices.at(index)); };
  nb::dict nodes;
  for (const Placement::Node& node : report.placement.nodes)
    nodes[to_python_text(node.name)] = device(node.device);
  nb::list copies;
  for (const Placement::Copy& copy : report.placement.copies) {
    copies.append(nb::make_tuple(to_python_text(copy.value), device(copy.source),
                                 device(copy.target), to_python_text(copy.reason),
                                 to_python_text(copy.type),
                                 copy.bytes < 0 ? nb::none() : nb::cast(copy.bytes)));
  }
  nb::dict fallbacks;
  for (const Placement::Fallback& fallback : report.placement.fallbacks)
    fallbacks[to_python_text(fallback.node)] = device(fallback.device);
  return nb::make_tuple(nodes, copies, fallbacks);
}

void bind_program(nb::module_& module) {
  using Self = const PythonProgram&;
  nb::class_<PythonProgram>(module, "Program")
      .def("inputs", [](Self self) { return describe_inputs(signature_of(*self.program)); })
      .def("outputs", [](Self self) { return describe_outputs(signature_of(*self.program)); })
      .def("metadata", [](Self self) { return describe_metadata(signature_of(*self.program)); })
      .def("placement", [](Self self) { return to_python(placement_of(*self.program)); })
      .def("warning", warning)
      .def("quantization", quantization)
      .def("graph", graph)
      .def("text", [](Self self) { return to_python_text(text_of(*self.program)); })
      .def("bytecode", [](Self self) { return to_python_text(bytecode_of(*self.program)); })
      .def("file_contents", file_contents);
  module.def("compile", compile_model);
  module.def("output_error", output_error, nb::arg().none(), nb::arg().none());
}

}  // namespace oarlock::python

#include <filesystem>

#include "api/devices.h"
#include "api/quantization.h"
#include "api/saved_program.h"
#include "cli/engine.h"
#include "cli/inputs.h"
#include "cli/report.h"
#include "program/program.h"

namespace oarlock::cli {
namespace {

Json error_json(const std::optional<OutputError>& error) {
  if (!error) return {};
  return {{"relative", error->relative}, {"cosine", error->cosine}, {"largest", error->largest}};
}

// The outputs of the file that was written, against those of the model as it is.
Json measure_errors(Options options, std::span<const Value> inputs) {
  options.weights.clear();
  const std::vector<Value> outputs =
      run_once(open_session(load_program(options.output, {}), options), inputs, options);
  options.quantize.clear();
  const Session exact = open_session(compile_file(options, options.shapes), options);
  // It may have more inputs with defaults: the weights that are now quantised.
  const std::vector<Value> expected =
      run_once(exact, read_inputs(exact.signature(), options), options);
  Json errors = Json::object();
  for (size_t i = 0; i < outputs.size(); ++i)
    errors[exact.signature().outputs[i].name] = error_json(error_of(outputs[i], expected[i]));
  return errors;
}

Json quantization_json(const Program& program, const Options& options,
                       std::span<const Value> inputs) {
  const QuantizationSummary summary = summarize_quantization(program);
  return {{"type", options.quantize},
          {"matrices", summary.matrices},
          {"bytes_before", summary.bytes_before},
          {"bytes_after", summary.bytes_after},
          {"errors", options.inputs.empty() ? Json::object() : measure_errors(options, inputs)}};
}

void print_quantization(const Json& report) {
  const size_t count = report["matrices"].size();
  fmt::print("Quantised {} {} to {}: the weights took {}, and now take {}\n", count,
             count == 1 ? "matrix" : "matrices", report["type"].get<std::string>(),
             size_text(report["bytes_before"].get<size_t>()),
             size_text(report["bytes_after"].get<size_t>()));
  std::vector<std::vector<std::string>> rows{
      {"output", "relative error", "cosine", "largest error"}};
  for (const auto& [name, error] : report["errors"].items()) {
    if (error.is_null()) {
      rows.push_back({name, "another shape, or not finite", "", ""});
      continue;
    }
    rows.push_back({name, fmt::format("{:.3g}", error["relative"].get<double>()),
                    fmt::format("{:.6f}", error["cosine"].get<double>()),
                    fmt::format("{:.3g}", error["largest"].get<double>())});
  }
  if (rows.size() > 1) print_rows(rows);
}

}  // namespace

ExitStatus compile_command(const Options& options) {
  const std::shared_ptr<const Program> program = compile_file(options, options.shapes);
  if (program->image && options.device != "cpu" &&
      target_for(options.device).device != program->devices[program->placement.default_device]) {
    fail(ErrorKind::kInput, "'{}' is compiled already; give --device when compiling its ONNX model",
         options.model);
  }
  warn_of_fallbacks(placement_of(*program));
  const std::vector<Value> inputs =
      options.inputs.empty() ? std::vector<Value>() : read_inputs(program->signature, options);
  save_program(program, options.output, options.weights);
  std::error_code ignored;
  const size_t bytes = std::filesystem::file_size(options.output, ignored);
  const bool is_apart = !options.weights.empty();
  const Json quantization =
      options.quantize.empty() ? Json() : quantization_json(*program, options, inputs);
  if (options.json) {
    Json report{{"model", options.model},
                {"output", options.output},
                {"bytes", bytes},
                {"weights", is_apart ? Json(options.weights) : Json()}};
    if (!quantization.is_null()) report["quantization"] = quantization;
    print_json(report);
  } else {
    fmt::print("Wrote {} ({}){}\n", options.output, size_text(bytes),
               is_apart ? ", and its weights to " + options.weights : "");
    if (!quantization.is_null()) print_quantization(quantization);
  }
  return kDone;
}

}  // namespace oarlock::cli

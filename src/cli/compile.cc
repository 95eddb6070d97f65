#include <filesystem>

#include "api/devices.h"
#include "api/saved_program.h"
#include "cli/engine.h"
#include "cli/report.h"
#include "program/program.h"

namespace oarlock::cli {

ExitStatus compile_command(const Options& options) {
  std::error_code ignored;
  if (!is_saved_program(options.model) &&
      std::filesystem::equivalent(options.model, options.output, ignored)) {
    fail(ErrorKind::kInput, "'{}' is the model itself; give another path", options.output);
  }
  const std::shared_ptr<const Program> program = compile_file(options, options.shapes);
  if (program->image && options.device != "cpu" &&
      target_for(options.device).device != program->devices[program->placement.default_device]) {
    fail(ErrorKind::kInput, "'{}' is compiled already; give --device when compiling its ONNX model",
         options.model);
  }
  warn_of_fallbacks(placement_of(*program));
  save_program(program, options.output, options.weights);
  const size_t bytes = std::filesystem::file_size(options.output, ignored);
  const bool is_apart = !options.weights.empty();
  if (options.json) {
    print_json({{"model", options.model},
                {"output", options.output},
                {"bytes", bytes},
                {"weights", is_apart ? Json(options.weights) : Json()}});
  } else {
    fmt::print("Wrote {} ({}){}\n", options.output, size_text(bytes),
               is_apart ? ", and its weights to " + options.weights : "");
  }
  return kDone;
}

}  // namespace oarlock::cli

#include "cli/engine.h"

#include "api/model.h"

namespace oarlock::cli {

std::shared_ptr<const Program> compile_file(const Options& options) {
  return compile(onnx::read_model_file(options.model),
                 {.device = options.device, .optimize = options.optimize});
}

Session open_session(std::shared_ptr<const Program> program, const Options& options) {
  return {std::move(program), {.device = options.device, .threads = options.threads}};
}

RunOptions run_options(const Options& options) { return {.timeout_seconds = options.timeout}; }

std::vector<Value> run_once(const Session& session, std::span<const Value> inputs,
                            const Options& options) {
  std::vector<Value> outputs(session.signature().outputs.size());
  session.run(inputs, outputs, run_options(options));
  return outputs;
}

}  // namespace oarlock::cli

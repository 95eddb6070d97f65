#include "api/compile.h"

#include "api/devices.h"
#include "compiler/compiler.h"

namespace oarlock {

std::shared_ptr<const Program> compile(const SourceModel& model, const CompileOptions& options) {
  return compile_model(model, {target_for(options.device), options.optimize}, options.shapes,
                       options.keep);
}

const Signature& signature_of(const Program& program) { return program.signature; }
std::string text_of(const Program& program) { return program.text; }
std::string bytecode_of(const Program& program) { return disassemble(program); }

}  // namespace oarlock

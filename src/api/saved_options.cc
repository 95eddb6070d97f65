#include "api/saved_options.h"

#include "api/session_devices.h"
#include "program/program.h"

namespace oarlock {

void check_options(const Program& saved, const CompileOptions& options, std::string_view name) {
  if (!options.shapes.empty() || !options.keep.empty() || !options.quantize.empty() ||
      (!options.optimize && saved.optimized)) {
    fail(ErrorKind::kInput,
         "'{}' is compiled already; give that option when compiling its ONNX model", name);
  }
  check_place(saved, options.place);
  if (options.strict) refuse_fallbacks(saved);
}

void refuse_fallbacks(const Program& program) {
  if (has_fallbacks(program))
    throw Error(ErrorKind::kDevice, fallback_warning(placement_of(program)).value_or(""));
}

}  // namespace oarlock

#include "api/weights.h"

namespace oarlock {

std::shared_ptr<const BoundWeights> bind_weights(const Program& program,
                                                 const SessionOptions& options) {
  if (!program.prepared.empty()) {
    if (!options.weights) return nullptr;
    fail(ErrorKind::kInput,
         "this program was saved with its weights prepared inside it, so it takes no others; save "
         "it with weights=FOLDER, or 'oarlock compile --weights FOLDER'");
  }
  if (options.weights) {
    return std::make_shared<const BoundWeights>(program, *options.weights,
                                                options.weights_are_partial);
  }
  if (program.weights_folder.empty() && !lacks_weights(program)) return nullptr;
  WeightCache saved;
  try {
    if (program.weights_folder.empty()) fail(ErrorKind::kInput, "their folder is not known");
    saved.load(program.weights_folder, options.verify);
  } catch (const Error& error) {
    throw error.within(
        "this program's weights are kept apart from it (name their folder with weights= or "
        "--weights)");
  }
  return std::make_shared<const BoundWeights>(program, saved, false);
}

WeightChange plan_change(const BoundWeights* current, const WeightCache& changes) {
  if (!current) {
    fail(ErrorKind::kInput,
         "only a session that was opened with weights= can update them; weights={{}} keeps those "
         "of an ONNX model");
  }
  return current->with(changes);
}

}  // namespace oarlock

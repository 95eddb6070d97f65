// The weights that a session is opened with. Thread-safe.
#pragma once

#include <memory>

#include "api/session.h"
#include "runtime/weights/bound_weights.h"

namespace oarlock {

// Those of the options, or else those that were saved apart from the program. Null if the program
// is to run with its own.
std::shared_ptr<const BoundWeights> bind_weights(const Program& program,
                                                 const SessionOptions& options);

// `current` is what bind_weights gave, or an update of it.
WeightChange plan_change(const BoundWeights* current, const WeightCache& changes);

}  // namespace oarlock

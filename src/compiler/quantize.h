// Rounds a model's weights to 4 or 8 bits. Thread-safe.
#pragma once

#include <string_view>

#include "program/source_graph.h"

namespace oarlock {

// The operator that gives a weight back from the two of program/quantization.h. Saved programs hold
// it in their deferred graphs.
constexpr std::string_view kOwnDomain = "oarlock";
constexpr std::string_view kWidenOperator = "Widen";

// Replaces each matrix, at any depth, that is only multiplied from the right or looked up in. This
// comes before the import, so that deferred functions and saved files hold the small form alone.
// The rounding itself waits until the contents are needed. `element` is uint4 or uint8.
void quantize_weights(SourceGraph& graph, DType element);

}  // namespace oarlock

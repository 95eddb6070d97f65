// `_core.WeightCache` and `_core.CacheWriter`, which oarlock/weights.py gives their public face.
#pragma once

#include <memory>

#include "interpreter.h"

namespace oarlock {
class BoundWeights;
class WeightCache;
}  // namespace oarlock

namespace oarlock::python {

struct PythonWeightCache {
  std::shared_ptr<WeightCache> cache;
};

// Read-only arrays by name: those in the container `names`, or all for None.
nb::dict to_arrays(const BoundWeights& weights, nb::handle names);

void bind_weight_cache(nb::module_& module);

}  // namespace oarlock::python

#include "program/primitives/control.h"

namespace oarlock::prim {

const Primitive kIf{"if", nullptr, kIsControl};
const Primitive kLoop{"loop", nullptr, kIsControl};
const Primitive kReadDims{"read_dims", nullptr, kIsControl};
const Primitive kCall{"call", nullptr, kIsControl};
const Primitive kDeferred{"deferred", nullptr, kIsControl};
const Primitive kFail{"fail", nullptr, kIsControl};

}  // namespace oarlock::prim

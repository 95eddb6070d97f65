// A placement, as a file holds it.
#pragma once

#include "program/format/fields.h"
#include "program/placement.h"

namespace oarlock::format {

Message encode_placement(const Placement& placement);
Placement decode_placement(std::string_view bytes);

}  // namespace oarlock::format

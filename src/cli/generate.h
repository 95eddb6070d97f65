// Made-up inputs, for measuring and comparing.
#pragma once

#include <map>
#include <span>

#include "core/value.h"
#include "program/signature.h"

namespace oarlock::cli {

// Fills in the empty values that are required or that `shapes` has, by position. Floats lie in
// [-1, 1) and 8-bit integers take any value. Wider integers may be indices, so they are 0 or 1, and
// a lone one, which may be a count or a divisor, is 1.
void generate_inputs(const Signature& signature, std::map<size_t, Shape> shapes, uint64_t seed,
                     std::span<Value> values);

}  // namespace oarlock::cli

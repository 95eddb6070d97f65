// A model's inputs, from files or generated. Each function gives them in the signature's order.
#pragma once

#include <vector>

#include "cli/commands.h"
#include "core/value.h"
#include "program/signature.h"

namespace oarlock::cli {

// From --input, which must give every input that is required.
std::vector<Value> read_inputs(const Signature& signature, const Options& options);

// What --input does not give is generated from --seed, at the sizes of --shape. An open size
// follows an axis of the same name, or else is 1.
std::vector<Value> read_or_generate_inputs(const Signature& signature, const Options& options);

}  // namespace oarlock::cli

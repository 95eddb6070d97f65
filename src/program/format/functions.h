// Bytecode, as a file holds it. Decoding checks the form alone: the rest is for the verifier.
#pragma once

#include "program/format/fields.h"
#include "program/program.h"

namespace oarlock::format {

Message encode_function(const Function& function);
Function decode_function(const Fields& message);

}  // namespace oarlock::format

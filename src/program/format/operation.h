// Operations as bytes, for files and messages. Equal operations give equal bytes. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "program/primitive.h"

namespace oarlock::format {

std::string encode_attributes(const Attributes& attributes);
std::string encode_operation(const Operation& op);

// These take any bytes, and throw a model error for what is malformed or unknown. Whether the
// attributes suit the primitive is for its shape rule to say: see program/check_operation.h.
Attributes decode_attributes(std::string_view bytes);
Operation decode_operation(std::string_view bytes);

}  // namespace oarlock::format

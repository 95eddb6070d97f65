// The wire format of ONNX files. Views point into the caller's bytes.
#pragma once

#include <string_view>
#include <utility>

#include "base/protobuf.h"

namespace oarlock::onnx {

using protobuf::Fields;
using protobuf::Malformed;

// A StringStringEntryProto.
std::pair<std::string_view, std::string_view> read_key_and_value(std::string_view message);

}  // namespace oarlock::onnx

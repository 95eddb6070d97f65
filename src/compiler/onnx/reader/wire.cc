#include "compiler/onnx/reader/wire.h"

namespace oarlock::onnx {

std::pair<std::string_view, std::string_view> read_key_and_value(std::string_view message) {
  std::pair<std::string_view, std::string_view> entry;
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) entry.first = field.bytes();
    if (field.tag() == 2) entry.second = field.bytes();
  }
  return entry;
}

}  // namespace oarlock::onnx

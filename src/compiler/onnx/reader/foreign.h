// Recognises what people have in hand when they think that they have an ONNX file.
#pragma once

#include <string_view>

namespace oarlock::onnx {

// What the file is and what to do about it, worded to follow its name. Empty if it is not known.
std::string_view describe_foreign_file(std::string_view bytes);

bool is_lfs_pointer(std::string_view bytes);

}  // namespace oarlock::onnx

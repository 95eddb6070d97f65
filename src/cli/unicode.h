// Between UTF-8 and UTF-32. What is not valid becomes U+FFFD.
#pragma once

#include <string>
#include <string_view>

namespace oarlock::cli {

std::string to_utf8(std::u32string_view text);
std::u32string to_utf32(std::string_view text);

}  // namespace oarlock::cli

// The examples at the end of each --help.
#pragma once

#include <string>
#include <string_view>

namespace oarlock::cli {

// `command` is "oarlock" for the program itself, and the last word for one such as "weights pack".
std::string examples_of(std::string_view command);

}  // namespace oarlock::cli

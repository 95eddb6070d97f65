#pragma once

#include <cstdint>

namespace oarlock {

// How much the compiler relies on about a value, beyond its declaration. Each level includes those
// before it.
enum class Knowledge : uint8_t {
  kNothing,
  kRank,  // What kind of value it is, its element type and its rank.
  kShape,
  kContents,
};

}  // namespace oarlock

// Primitives on strings, which are UTF-8.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// (x: numbers or bool) -> strings. A float gets the fewest digits that read back as the same value,
// or "NaN", "INF" or "-INF". A bool is "0" or "1".
extern const Primitive kFormatNumber;

// (x: strings); dtype: a number type or bool. Reads plain and scientific notation, and the words
// for NaN and infinity in any case, and converts as a cast would. Other text is an input error.
extern const Primitive kParseNumber;

// (a, b: strings, broadcast together) -> a followed by b.
extern const Primitive kJoinStrings;

// (x: strings); upper (flag). Maps each character to its lower or upper case.
extern const Primitive kChangeCase;

// (x [...]: strings) -> (pieces [..., W], int64 counts [...]); delimiter; limit; dims: W. Cuts each
// string at its first `limit` delimiters, or at all if that is negative. An empty delimiter stands
// for any run of white space, and gives no empty pieces. The first W pieces are kept, filled up
// with empty strings; `counts` is how many there were.
extern const Primitive kSplitStrings;

// (x: strings) -> bool; pattern: in RE2's syntax. Whether the whole string matches.
extern const Primitive kMatchRegex;

}  // namespace oarlock::prim

// The VM's functions on sequences and optionals. They keep no state.
//
// A sequence is a list of dense tensors of one element type, each on any device; but what is split
// or concatenated is on the host. An optional is its value or None. Positions, axes and flags come
// as host tensors of one integer, and may count from the end.
//
//   sequence.make(items...)
//   sequence.insert(sequence, item[, position])    at the end by default
//   sequence.erase(sequence[, position])           the last item by default
//   sequence.at(sequence, position)
//   sequence.length(sequence)                      an int64 scalar
//   sequence.split(x, axis, keep_axis, lengths)    one length for all the parts, or one for each
//   sequence.concat(sequence, axis, new_axis)
//   sequence.common_length(sequences...)           fails unless they are equally long
//   optional.none()
//   optional.has(value)                            a bool scalar
//   optional.get(value)                            fails on None
#pragma once

#include "core/registry.h"

namespace oarlock {

// The tensor, for the VM to read. Generated code has brought it to the host.
const Tensor& host_tensor(const Value& value);

void add_sequence_builtins(FunctionRegistry& registry);

}  // namespace oarlock

#include "backends/reference/elements.h"

#include "backends/reference/scalar_loops.h"

namespace oarlock::reference {

void convert(DType from, const void* source, DType to, void* target, size_t count) {
  cast_loop(from, to)(&source, target, count);
}

void fail_on_index(int64_t index, int64_t size) {
  fail(ErrorKind::kInput, "index {} is out of range for an axis of size {}", index, size);
}

}  // namespace oarlock::reference

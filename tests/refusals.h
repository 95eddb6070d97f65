// Makes the system refuse memory. A program that links this has it for `new`, buffers and anonymous
// mappings, in every thread.
#pragma once

#include <cstddef>

namespace oarlock::testing {

// In force while it lives. Only one may at a time.
class Refusals {
 public:
  // It is asked from any thread, and must not allocate.
  using Rule = bool (*)(size_t bytes);

  explicit Refusals(Rule refuses);
  ~Refusals();
  Refusals(const Refusals&) = delete;
  Refusals& operator=(const Refusals&) = delete;
};

}  // namespace oarlock::testing

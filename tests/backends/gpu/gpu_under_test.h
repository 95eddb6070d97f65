// The GPU that OARLOCK_TEST_DEVICE names: "opencl:0" unless it is set.
#pragma once

#include "backends/gpu/launch.h"
#include "tests/backends/suite/subject.h"

namespace oarlock::test {

// Builds for that GPU, but plans as if for another, and counts the sources that it is asked for.
class PretendingBuilder final : public gpu::Builder {
 public:
  // A small device divides its work as little as it can, and a large one as much. Only the large
  // one has a vendor's library.
  static constexpr int kSmall = 1;
  static constexpr int kLarge = 132;

  explicit PretendingBuilder(int compute_units, int most_threads = 1024);

  const gpu::Capabilities& capabilities() const override { return capabilities_; }
  std::shared_ptr<const gpu::Function> build(const std::string& source) override;

  int builds() const { return builds_; }
  Subject subject();

 private:
  gpu::Capabilities capabilities_;
  int builds_ = 0;
};

}  // namespace oarlock::test

#include <gtest/gtest.h>

#include "api/devices.h"
#include "core/memory_space.h"
#include "tests/api/test_models.h"

namespace oarlock::testing {
namespace {

TEST(GrowingCache, StaysInItsBufferOnAGpu) {
  const std::string device = "opencl:0";
  try {
    open_device(device);
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  GraphWriter writer = with_rows();
  writer.input("past", DType::kFloat32, {{-1, "m"}, {kWidth, ""}});
  writer.node("present", "Concat", {"past", "x"}).attributes.set("axis", int64_t{0});
  const Session session(compile(writer.model({"present"}), {.device = device}), {.device = device});
  const auto append = [&](const Tensor& past, unsigned seed) {
    std::vector<Value> outputs(1);
    session.run(std::vector<Value>{random_rows(1, seed), past}, outputs, {.resident = {true}});
    return outputs[0].as_tensor();
  };
  const Tensor trunk = append(random_rows(2), 1);
  const Tensor first = append(trunk, 2);
  const Tensor second = append(trunk, 3);
  EXPECT_EQ(first.buffer.get(), trunk.buffer.get());
  EXPECT_NE(second.buffer.get(), trunk.buffer.get());

  std::vector<double> expected = copy_to(trunk, nullptr).to_doubles();
  for (const double x : random_rows(1, 2).to_doubles()) expected.push_back(x);
  EXPECT_EQ(copy_to(first, nullptr).to_doubles(), expected);
}

}  // namespace
}  // namespace oarlock::testing

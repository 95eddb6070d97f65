// On the double of CUDA.
#include <cstdlib>

#include "tests/c_api/support.h"

namespace oarlock::test {
namespace {

// Before any test can look for devices.
class UseTheDouble final : public ::testing::Environment {
  void SetUp() override {
    for (const char* name :
         {"OARLOCK_CUDA_LIBRARY", "OARLOCK_NVRTC_LIBRARY", "OARLOCK_CUBLASLT_LIBRARY"})
      setenv(name, CUDA_DOUBLE, 1);
    setenv("OARLOCK_OPENCL_LIBRARY", "absent", 1);
  }
};
const auto* const kEnvironment = ::testing::AddGlobalTestEnvironment(new UseTheDouble);

TEST(CDevice, ValuesStayOnADeviceAndShareItsMemory) {
  const Session session = open(scaling_graph() + node("Neg", {"y"}, {"z"}) + output("z"),
                               {.device = "cuda:0", .place = {{"op:Neg", "cpu"}}});
  EXPECT_EQ(session.placement(),
            (std::map<std::string, std::string>{{"to_y", "cuda:0"}, {"to_z", "cpu"}}));
  const Value x = floats({1, 10}, {1, 2}).copy("cuda:0");
  const Session::Values first = session.run({x}, {.resident = {"y"}});
  EXPECT_EQ(first[0].device(), "cuda:0");
  EXPECT_EQ(first[1].device(), "cpu");
  EXPECT_EQ(first[0].to_vector<float>(), (Floats{2, 30}));
  EXPECT_FAILURE(first[0].data<float>(), INPUT_ERROR, "on cuda:0");

  const Value borrowed = Value::borrow(first[0].view(), "cuda:0");
  EXPECT_EQ(session.run({borrowed})[1].to_vector<float>(), (Floats{-4, -90}));
  EXPECT_FAILURE(Value::from_strings({"a"}, {}).copy("cuda:0"), INPUT_ERROR,
                 "strings stay on the host");
  EXPECT_FAILURE(x.copy("opencl:0"), DEVICE_ERROR, "no device 'opencl:0'");
}

}  // namespace
}  // namespace oarlock::test

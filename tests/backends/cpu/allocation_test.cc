// Kernels do not allocate once they have seen shapes of the same rank.
#include <cstdlib>
#include <new>

#include "backends/cpu/cpu.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/primitives/window.h"
#include "tests/backends/suite/product_cases.h"

namespace {
thread_local int64_t allocations = 0;
}

// The array forms end up here too, except under a sanitizer, which brings its own.
void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t& /*unused*/) noexcept {
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace oarlock::test {
namespace {

class CountingKernel final : public Kernel {
 public:
  CountingKernel(std::unique_ptr<Kernel> kernel, int64_t& count)
      : kernel_(std::move(kernel)), count_(count) {}

  std::string_view backend() const override { return kernel_->backend(); }
  std::string_view name() const override { return kernel_->name(); }

  KernelPlan prepare(const KernelShapes& shapes) override {
    count_ -= allocations;
    const KernelPlan plan = kernel_->prepare(shapes);
    count_ += allocations;
    return plan;
  }
  void run(const KernelArgs& args) override {
    SerialParallel serial;
    count_ -= allocations;
    kernel_->run({args.shapes, args.inputs, args.outputs, args.scratch, serial, args.strings});
    count_ += allocations;
  }

 private:
  std::unique_ptr<Kernel> kernel_;
  int64_t& count_;
};

// `run(checker, n)` tries sizes that grow with n.
void expect_no_allocation(
    const Operation& op,
    const std::function<testing::AssertionResult(KernelChecker&, int64_t)>& run) {
  int64_t count = 0;
  KernelChecker checker(
      [&](const KernelRequest& request) {
        const int64_t before = allocations;
        std::unique_ptr<Kernel> kernel = create_kernel(request, cpu::default_isa());
        EXPECT_GT(allocations, before) << "allocations are not being counted";
        return std::make_unique<CountingKernel>(std::move(kernel), count);
      },
      op);
  ASSERT_TRUE(run(checker, 2));
  count = 0;
  for (const int64_t n : {1, 7, 600}) ASSERT_TRUE(run(checker, n));
  EXPECT_EQ(count, 0) << op.primitive->name;
}

TEST(CpuKernels, DoNotAllocateWhenShapesChange) {
  Random random(1);
  const auto x = [&](int64_t n) { return random.tensor(DType::kFloat32, {2, n, 3, 20}); };
  const auto unary = [&](KernelChecker& checker, int64_t n) {
    return checker.matches_reference({x(n)});
  };
  const auto binary = [&](KernelChecker& checker, int64_t n) {
    return checker.matches_reference({x(n), random.strided(x(n))});
  };
  const Attributes::Entry axis{"axis", int64_t{1}};
  const Attributes window{
      {"kind", "max"}, {"kernel", Ints{3}}, {"strides", Ints{1}}, {"dilations", Ints{1}}};
  ScalarProgram program;
  const int32_t sum = program.apply(
      ScalarOp::kAdd, {program.input(0, DType::kFloat32), program.input(1, DType::kFloat32)});
  program.finish(program.apply(ScalarOp::kAtan, {sum}));

  expect_no_allocation({&prim::kMap, {{"program", program}}}, binary);
  expect_no_allocation({&prim::kConcat, {axis}}, binary);
  expect_no_allocation({&prim::kCopy}, unary);
  expect_no_allocation({&prim::kReduce, {{"kind", "sum"}, {"axes", Ints{1, 3}}}}, unary);
  expect_no_allocation({&prim::kSoftmax, {axis}}, unary);
  expect_no_allocation({&prim::kNorm, {axis, {"epsilon", 1e-5}}}, unary);
  expect_no_allocation({&prim::kGather, {axis}}, [&](KernelChecker& checker, int64_t n) {
    return checker.matches_reference({x(n), random.tensor(DType::kInt64, {n}, -1, 0)});
  });
  expect_no_allocation({&prim::kPad, {{"mode", "edge"}}}, [&](KernelChecker& checker, int64_t n) {
    return checker.matches_reference({x(n), random.tensor(DType::kFloat32, {})},
                                     {0, 1, 0, 0, 0, n, 0, 0});
  });
  expect_no_allocation({&prim::kPool, window}, [&](KernelChecker& checker, int64_t n) {
    return checker.matches_reference({random.tensor(DType::kFloat32, {2, n, 20})}, {1, 1, n});
  });
  expect_no_allocation({&prim::kOverlapAdd, window}, [&](KernelChecker& checker, int64_t n) {
    return checker.matches_reference({x(n)}, {1, n});
  });

  // Winograd's algorithm takes over from the direct one as the image grows.
  Conv conv{{}, 20, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}};
  expect_no_allocation(conv.operation("panels"), [&](KernelChecker& checker, int64_t n) {
    return checker.matches_reference({x(n), random_panels(random, {1}, 180, 20)}, conv.pads, 5e-5);
  });
  conv.groups = 20;
  expect_no_allocation(conv.operation("interleaved"), [&](KernelChecker& checker, int64_t n) {
    return checker.matches_reference({x(n), random_panels(random, {}, 9, 20)}, conv.pads);
  });
}

}  // namespace
}  // namespace oarlock::test

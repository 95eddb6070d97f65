// Holds a back end's kernels against the reference back end.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <vector>

#include "core/tensor.h"
#include "runtime/device/kernel.h"

namespace oarlock::test {

// A seeded source of numbers and tensors, the same on every platform.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits();
  // Both ends included.
  int64_t integer(int64_t low, int64_t high);
  double real(double low, double high);
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, std::ssize(choices) - 1)];
  }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[integer(0, std::ssize(choices) - 1)];
  }

  // Floats in [-1, 1], integers in [-100, 100] as far as the type allows, or short strings.
  Tensor tensor(DType dtype, Shape shape);
  // Uniform in [low, high].
  Tensor tensor(DType dtype, Shape shape, double low, double high);
  // A dense copy in which each element is, with that chance, NaN, an infinity, a zero of either
  // sign or 1 or -1; or for integers 0, 1, -1 or an end of the type's range.
  Tensor with_special_values(const Tensor& tensor, double chance = 0.1);
  // The same elements in another layout: axes in any order, with gaps, some of them reversed.
  Tensor strided(const Tensor& tensor);

 private:
  uint64_t state_;
};

// Types and shapes must be equal, as must integers, strings, NaNs and infinities. Other floats may
// differ by `tolerance` times the largest finite magnitude in `expected`.
testing::AssertionResult tensors_match(const Tensor& actual, const Tensor& expected,
                                       double tolerance);

using Factory = std::function<std::unique_ptr<Kernel>(const KernelRequest&)>;

// A device whose memory the host cannot address.
class TestDevice {
 public:
  virtual ~TestDevice() = default;

  // Of exactly that size, and uninitialised.
  virtual Ref<Buffer> allocate(size_t size) = 0;
  // Runs the kernel to its end, and throws what it reports.
  virtual void run(Kernel& kernel, KernelArgs args) = 0;
  // Whether it notices stray and uninitialised accesses itself, which fences and NaNs would hide.
  virtual bool is_watched() const = 0;
};

// Runs one kernel object, on as many shapes as it is given. Inputs, outputs and scratch are exactly
// as large as they must be, and fenced: reading or writing past the end faults, and so does writing
// to an input. Outputs and scratch start as NaNs. Tiles run in a shuffled order, under random
// worker numbers. On a device the fences are margins of NaNs, which must stay intact.
class KernelChecker {
 public:
  KernelChecker(Factory factory, Operation op, TestDevice* device = nullptr)
      : factory_(std::move(factory)), op_(std::move(op)), device_(device) {}

  // Compares with reference::evaluate(), prepared for 1 thread and for 3. Throws if the factory
  // declines. Errors that either side throws pass through.
  testing::AssertionResult matches_reference(const std::vector<Tensor>& inputs,
                                             const std::vector<int64_t>& dims = {},
                                             double tolerance = 1e-5);

  // The same, for results that the caller has already.
  testing::AssertionResult matches(const std::vector<Tensor>& expected,
                                   const std::vector<Tensor>& inputs,
                                   const std::vector<int64_t>& dims, double tolerance);

  // Only runs the kernel, for outputs of these layouts.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, const std::vector<int64_t>& dims,
                          const std::vector<Layout>& outputs, int threads = 1);

  // The algorithm last prepared.
  std::string_view kernel_name() const { return kernel_ ? kernel_->name() : ""; }

 private:
  Factory factory_;
  Operation op_;
  TestDevice* device_;
  std::unique_ptr<Kernel> kernel_;
  Random random_{1};
};

// For one set of inputs: EXPECT_TRUE(matches_reference(...)).
inline testing::AssertionResult matches_reference(Factory factory, Operation op,
                                                  const std::vector<Tensor>& inputs,
                                                  const std::vector<int64_t>& dims = {},
                                                  double tolerance = 1e-5) {
  return KernelChecker(std::move(factory), std::move(op))
      .matches_reference(inputs, dims, tolerance);
}

}  // namespace oarlock::test

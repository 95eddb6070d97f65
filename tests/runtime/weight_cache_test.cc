#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <thread>

#include "core/module.h"
#include "runtime/weights/cache_functions.h"
#include "runtime/weights/cache_writer.h"
#include "tests/expect_error.h"

namespace oarlock {
namespace {

Tensor single(int64_t number) { return Tensor::from_ints(DType::kInt64, {1}, {&number, 1}); }

int64_t number_in(const Value& value) { return copy_to(value.as_tensor(), nullptr).to_ints()[0]; }

std::vector<int64_t> numbers_in(const Value& array) {
  std::vector<int64_t> numbers;
  for (const Value& item : array.as_list()) numbers.push_back(number_in(item));
  return numbers;
}

class CountingSpace final : public MemorySpace {
 public:
  std::string_view name() const override { return "counting:0"; }
  Ref<Buffer> allocate(size_t size) override { return Ref<Buffer>(new Block(*this, size)); }
  void write(Buffer& target, size_t offset, std::span<const std::byte> bytes) override {
    ++writes;
    std::memcpy(static_cast<Block&>(target).bytes.data() + offset, bytes.data(), bytes.size());
  }
  void read(const Buffer& source, size_t offset, std::span<std::byte> bytes) override {
    std::memcpy(bytes.data(), static_cast<const Block&>(source).bytes.data() + offset,
                bytes.size());
  }

  std::atomic<int> writes{0};

 private:
  struct Block final : Buffer {
    Block(MemorySpace& space, size_t size) : Buffer(space, size), bytes(size) {}
    std::vector<std::byte> bytes;
  };
};

// The parameter is the prefix of the editing functions, which TVM has renamed.
class CacheFunctions : public testing::TestWithParam<std::string> {
 protected:
  static constexpr int64_t kHost = 1;
  static constexpr int64_t kDevice = 2;

  CacheFunctions() {
    CacheWriter writer(root_ / "weights");
    for (const int64_t i : {0, 1, 2, 4}) writer.add(fmt::format("param_{}", i), single(10 + i));
    writer.commit();
    add_cache_functions(
        registry_, std::make_shared<WeightCache>(),
        {[this](int64_t type, int64_t) { return type == kDevice ? &space_ : nullptr; },
         [this](const std::string& path) { return (root_ / path).string(); }});
  }
  ~CacheFunctions() override { std::filesystem::remove_all(root_); }

  Value call(const std::string& name, std::vector<Value> arguments = {}) const {
    return registry_.find("vm.builtin." + name)(arguments);
  }
  Value edit(const std::string& name, std::vector<Value> arguments = {}) const {
    return call(GetParam() + "." + name, std::move(arguments));
  }
  static Value text(const char* text) { return std::string(text); }
  void load(int64_t device) const { edit("load", {text("weights"), device, int64_t{0}}); }

  const std::filesystem::path root_ = fmt::format("{}weights-{}", testing::TempDir(), getpid());
  CountingSpace space_;
  FunctionRegistry registry_;
};

TEST_P(CacheFunctions, Select) {
  using Numbers = std::vector<int64_t>;
  load(kHost);
  const Value names = Value::List{text("param_4"), text("param_0")};
  EXPECT_EQ(numbers_in(call("param_array_from_cache", {text("param"), int64_t{2}})),
            (Numbers{10, 11}));
  EXPECT_EQ(numbers_in(call("param_array_from_cache", {text("param"), int64_t{-1}})),
            (Numbers{10, 11, 12}));
  EXPECT_ERROR(call("param_array_from_cache", {text("param"), int64_t{5}}), kInput, "'param_3'");
  EXPECT_EQ(numbers_in(call("param_array_from_cache_by_name", {names})), (Numbers{14, 10}));

  const std::string unpacked = "param_array_from_cache_by_name_unpacked";
  EXPECT_EQ(numbers_in(call(unpacked, names.as_list())), (Numbers{14, 10}));
  EXPECT_EQ(numbers_in(call(unpacked)), Numbers{});
  EXPECT_ERROR(call(unpacked, {text("other")}), kInput, "'other'");
  EXPECT_ERROR(call(unpacked, {text("param_0"), int64_t{1}}), kInput, "position 1");

  const auto params_of = [](const Value& module) {
    return numbers_in((*dynamic_cast<Module&>(*module.as_object()).find("get_params"))({}));
  };
  EXPECT_EQ(params_of(call("param_module_from_cache", {text("param"), int64_t{1}})), Numbers{10});
  EXPECT_EQ(params_of(call("param_module_from_cache_by_name", {names})), (Numbers{14, 10}));
}

TEST_P(CacheFunctions, UpdateKeepsItsOwnCopy) {
  auto source = std::make_unique<int64_t>(5);
  edit("update", {text("borrowed"), Tensor{single(0).layout, Buffer::borrow(source.get(), 8), 0}});
  *source = 6;
  source.reset();
  const Tensor shared = single(7);
  edit("update", {text("shared"), shared});
  *shared.data<int64_t>() = 8;
  EXPECT_EQ(number_in(edit("get", {text("borrowed")})), 5);
  EXPECT_EQ(number_in(edit("get", {text("shared")})), 7);
}

TEST_P(CacheFunctions, OverrideRemoveAndClear) {
  load(kHost);
  const Value handed_out = edit("get", {text("param_1")});
  EXPECT_ERROR(edit("update", {text("param_0"), single(1)}), kInput, "already has 'param_0'");
  edit("update", {text("param_0"), single(1), int64_t{1}});
  EXPECT_EQ(number_in(edit("get", {text("param_0")})), 1);
  edit("remove", {text("param_0")});
  edit("remove", {text("param_0")});
  EXPECT_TRUE(edit("get", {text("param_0")}).is_none());
  edit("clear");
  EXPECT_TRUE(edit("get", {text("param_1")}).is_none());
  EXPECT_EQ(number_in(handed_out), 11);
}

TEST_P(CacheFunctions, AWeightGoesToADeviceOnceAndOnlyWhenWanted) {
  load(kDevice);
  EXPECT_EQ(space_.writes, 0);
  WeightCache another;
  another.load(root_ / "weights", true, &space_);
  const Value first = edit("get", {text("param_2")});
  EXPECT_EQ(first.as_tensor().buffer->space(), &space_);
  EXPECT_EQ(number_in(edit("get", {text("param_2")})), 12);
  EXPECT_EQ(number_in(another.find("param_2")->get()), 12);
  EXPECT_EQ(space_.writes, 1);
}

TEST_P(CacheFunctions, ThreadsMayShareThem) {
  const auto work = [&](int64_t device) {
    for (int round = 0; round < 100; ++round) {
      load(device);
      edit("update", {text("param_0"), single(10), int64_t{1}});
      const auto numbers = numbers_in(call("param_array_from_cache", {text("param"), int64_t{-1}}));
      for (size_t i = 0; i < numbers.size(); ++i) EXPECT_EQ(numbers[i], 10 + i);
      round % 2 ? edit("clear") : edit("remove", {text("param_1")});
    }
  };
  const std::jthread first(work, kHost);
  const std::jthread second(work, kDevice);
  work(kDevice);
}

INSTANTIATE_TEST_SUITE_P(Names, CacheFunctions, testing::Values("tensor_cache", "ndarray_cache"));

}  // namespace
}  // namespace oarlock

#include "core/tensor.h"

#include "core/strings.h"
#include "tests/expect_error.h"

namespace oarlock {
namespace {

using Ints = std::vector<int64_t>;

TEST(Layout, IsDenseWhateverTheStridesThatAreNeverTaken) {
  EXPECT_EQ(Layout::dense(DType::kInt8, {2, 3, 4}).strides, (Shape{12, 4, 1}));
  EXPECT_TRUE((Layout{DType::kInt8, {1, 3}, {99, 1}}.is_dense()));
  EXPECT_TRUE((Layout{DType::kInt8, {0, 3}, {1, 7}}.is_dense()));
  EXPECT_FALSE((Layout{DType::kInt8, {2, 3}, {4, 1}}.is_dense()));
  EXPECT_FALSE((Layout{DType::kInt8, {2}, {0}}.is_dense()));
}

TEST(Layout, RefusesSizesThatNoMemoryHolds) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  EXPECT_ERROR(Layout::dense(DType::kInt8, {2, -1}), kInput, "negative");
  EXPECT_ERROR(Layout::dense(DType::kInt8, {kHuge, kHuge}), kInput, "too large");
  EXPECT_ERROR(Layout::dense(DType::kInt8, {kHuge, kHuge, 0}), kInput, "too large");
}

TEST(Tensor, ReadsThroughAnyStrides) {
  const Tensor base = Tensor::from_ints(DType::kInt16, {6}, Ints{0, 1, 2, 3, 4, 5});
  const auto view = [&](Shape shape, Shape strides, size_t first) {
    return Tensor{{DType::kInt16, shape, strides}, base.buffer, 2 * first}.to_ints();
  };
  EXPECT_EQ(view({3, 2}, {1, 3}, 0), (Ints{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(view({2, 2}, {-3, 1}, 4), (Ints{4, 5, 1, 2}));
  EXPECT_EQ(view({2, 1, 2}, {1, 9, 0}, 2), (Ints{2, 2, 3, 3}));
  EXPECT_EQ(view({}, {}, 5), (Ints{5}));
  EXPECT_EQ(view({2, 0}, {7, 7}, 0), Ints{});
}

TEST(Tensor, ACloneOwnsItsStrings) {
  StringPool pool;
  const StringRef refs[] = {pool.add(std::string(100, 'x')), nullptr};
  const Tensor borrowed{Layout::dense(DType::kString, {2}), Buffer::borrow(refs, sizeof(refs)), 0};
  const Tensor clone = borrowed.clone();
  EXPECT_NE(clone.data<StringRef>()[0], refs[0]);
  pool.clear();
  EXPECT_EQ(strings_of(clone), (std::vector<std::string>{std::string(100, 'x'), ""}));
}

TEST(Buffer, HoldsItsOwnerUntilTheLastReferenceGoes) {
  const auto owner = std::make_shared<int>();
  Ref<Buffer> first = Buffer::borrow(owner.get(), sizeof(int), owner);
  Ref<Buffer> second = first;
  first = {};
  EXPECT_EQ(owner.use_count(), 2);
  second = {};
  EXPECT_EQ(owner.use_count(), 1);
}

}  // namespace
}  // namespace oarlock

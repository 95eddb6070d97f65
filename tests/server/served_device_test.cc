#include "server/device/served_device.h"

#include <gtest/gtest.h>

#include <random>

#include "program/format/operation.h"
#include "program/primitives/movement.h"
#include "tests/expect_error.h"

namespace oarlock::server {
namespace {

using namespace rpc::device;

constexpr Id kSource = 1;
constexpr Id kTarget = 2;
constexpr Id kKernel = 3;
const std::vector<float> kValues{1, 2, 3, 4};

// Writes four floats, copies them backwards, and reads them.
struct Reversal {
  KernelUpdate update{
      kKernel, KernelUpdate::Definition{format::encode_operation({&prim::kCopy, {}}), "flip"},
      KernelUpdate::Shapes{{{DType::kFloat32, {4}, {-1}}}, {Layout::dense(DType::kFloat32, {4})}},
      std::vector<Place>{{kSource, 16, 12}, {kTarget, 32, 0}}};

  Layout& input() { return update.shapes->inputs[0]; }
  Layout& output() { return update.shapes->outputs[0]; }
  Place& place(size_t index) { return (*update.operands)[index]; }
  Batch batch() const {
    return {.updates = {update},
            .actions = {Write{{kSource, 16, 0}, 16}, Run{{kKernel}}, Read{{kTarget, 32, 0}, 16}}};
  }
};

std::vector<float> execute(ServedDevice& device, const Batch& batch) {
  const Ref<Buffer> read =
      device.execute(decode_batch(encode_batch(batch)), std::as_bytes(std::span(kValues)), {}).read;
  const auto* first = reinterpret_cast<const float*>(read->host());
  return {first, first + read->size() / sizeof(float)};
}

template <class Change>
void execute_changed(const Change& change) {
  Reversal reversal;
  change(reversal);
  ServedDevice device("cpu");
  execute(device, reversal.batch());
}

TEST(ServedDevice, KeepsKernelsAndBuffersUntilTheyAreFreed) {
  ServedDevice device("cpu");
  Batch batch = Reversal().batch();
  EXPECT_EQ(execute(device, batch), (std::vector<float>{4, 3, 2, 1}));
  batch.updates.clear();
  batch.freed = {kSource, kTarget};
  EXPECT_EQ(execute(device, batch), (std::vector<float>{4, 3, 2, 1}));
  batch.freed = {kKernel};
  EXPECT_ERROR(execute(device, batch), kInput, "there is no kernel 3");
}

TEST(ServedDevice, RefusesOperandsOutsideTheirBuffers) {
  const char* outside = "node 'flip': an operand lies outside its buffer";
  EXPECT_ERROR(execute_changed([](Reversal& r) { r.place(0).offset = 8; }), kInput, outside);
  EXPECT_ERROR(execute_changed([](Reversal& r) { r.place(1).offset = 20; }), kInput, outside);
  EXPECT_ERROR(execute_changed([](Reversal& r) {
                 r.place(0) = {kSource, 999, 16};
               }),
               kInput, outside);
  EXPECT_ERROR(execute_changed([](Reversal& r) { r.place(1).offset = INT64_MAX; }), kInput,
               outside);
  for (const int64_t stride : {INT64_MIN, INT64_MAX, int64_t{1} << 62}) {
    EXPECT_ERROR(execute_changed([&](Reversal& r) { r.input().strides[0] = stride; }), kInput,
                 "beyond any memory");
  }
  ServedDevice device("cpu");
  EXPECT_ERROR(execute(device, {.actions = {Read{{kSource, 16, 8}, 9}}}), kInput, "outside");
  EXPECT_ERROR(execute(device, {.actions = {Write{{kSource, 16, 1}, 16}}}), kInput, "outside");
  EXPECT_ERROR(execute(device, {.actions = {Write{{kTarget, 99, 0}, 17}}}), kInput, "too little");
  EXPECT_ERROR(execute(device, {.actions = {Read{{}, INT64_MAX}}}), kInput, "may read at most");
}

TEST(ServedDevice, RefusesWhatKernelsTakeOnTrust) {
  EXPECT_ERROR(execute_changed([](Reversal& r) { r.place(1).offset = 1; }), kInput, "misaligned");
  EXPECT_ERROR(execute_changed([](Reversal& r) { r.place(1).buffer = kSource; }), kInput,
               "overlaps");
  EXPECT_ERROR(execute_changed([](Reversal& r) { r.update.operands->pop_back(); }), kInput,
               "expected 2 operands");
  EXPECT_ERROR(execute_changed([](Reversal& r) { r.output().shape[0] = 8; }), kModel,
               "node 'flip': invalid 'copy' operation");
  EXPECT_ERROR(
      execute_changed([](Reversal& r) { r.input().dtype = r.output().dtype = DType::kString; }),
      kInput, "strings stay on the host");
}

TEST(ServedDevice, NeverWritesToAConstant) {
  ServedDevice device("cpu");
  device.add_constant(kTarget, Buffer::allocate(32));
  EXPECT_ERROR(execute(device, Reversal().batch()), kInput, "a constant cannot be written to");
  EXPECT_ERROR(execute(device, {.actions = {Write{{kTarget, 32, 0}, 4}}}), kInput, "a constant");
}

TEST(ServedDevice, AFailedBatchStillDefinesItsKernels) {
  ServedDevice device("cpu");
  Batch batch = Reversal().batch();
  EXPECT_ERROR(execute(device, {.updates = batch.updates, .actions = {rpc::device::Run{{99}}}}),
               kInput, "99");
  batch.updates.clear();
  EXPECT_EQ(execute(device, batch), (std::vector<float>{4, 3, 2, 1}));
}

TEST(ServedDevice, DamagedBatchesRunOrAreRefused) {
  const std::string intact = encode_batch(Reversal().batch());
  ServedDevice device("cpu");
  std::mt19937 random(1);
  int refused = 0;
  for (int i = 0; i < 5000; ++i) {
    std::string bytes = intact;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    try {
      Batch batch = decode_batch(bytes);
      batch.freed = {kSource, kTarget};
      device.execute(std::move(batch), std::as_bytes(std::span(kValues)), {});
    } catch (const Error& error) {
      ASSERT_NE(error.kind(), ErrorKind::kInternal) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 2500);
  EXPECT_LT(refused, 5000);
}

}  // namespace
}  // namespace oarlock::server

#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "base/element.h"
#include "runtime/sched/clock.h"
#include "tests/gpu_runtime/devices.h"

namespace oarlock::test {
namespace {

using GpuQueueTest = DeviceTest;
ON_EACH_DEVICE(GpuQueueTest);

constexpr int64_t kCount = 1000;
constexpr size_t kBytes = kCount * sizeof(int32_t);

TEST_P(GpuQueueTest, CopiesAndKernelsShareArenaBlocksInOrder) {
  const auto queue = device.create_queue(1);
  const Ref<Buffer> arena = device.allocate(2 * kBytes);
  const BufferSlice in{arena.get(), 0};
  const BufferSlice out{arena.get(), kBytes};
  std::vector<int32_t> source = counting(50 * kCount);
  std::vector<int32_t> result(source.size());
  const Ref<Buffer> from = borrow(source);
  const Ref<Buffer> to = borrow(result);
  Steps steps(device);
  for (size_t at = 0; at < 50 * kBytes; at += kBytes)
    steps.copy({from.get(), at}, in, kCount)
        .add(in, out, kCount, 7)
        .copy(out, {to.get(), at}, kCount);
  steps.submit(*queue);
  EXPECT_EQ(result, counting(source.size(), 7));
  drain(*queue);
}

TEST_P(GpuQueueTest, AnUploadSeesTheDownloadBeforeIt) {
  const auto queue = device.create_queue(1);
  const Ref<Buffer> first = upload(device, counting(kCount));
  const Ref<Buffer> second = device.allocate(kBytes);
  const Ref<Buffer> host = Buffer::allocate(kBytes);
  Steps(device)
      .copy({first.get()}, {host.get()}, kCount)
      .copy({host.get()}, {second.get()}, kCount)
      .submit(*queue);
  drain(*queue);
  EXPECT_EQ(download(device, *second, kCount), counting(kCount));
}

TEST_P(GpuQueueTest, LargeTransfersHaveReadTheirSourceWhenTheyAreDone) {
  constexpr size_t kLarge = 5'000'003;
  const auto queue = device.create_queue(1);
  std::vector<int32_t> values = counting(kLarge);
  const Ref<Buffer> host = borrow(values);
  const Ref<Buffer> buffer = device.allocate(host->size() + 4);
  transfer(*queue, {{{host.get()}, {buffer.get(), 4}, host->size()}});
  std::ranges::fill(values, -1);
  drain(*queue, {{{buffer.get(), 4}, {host.get()}, host->size()}});
  EXPECT_TRUE(values == counting(kLarge));
  EXPECT_TRUE(download(device, *buffer, kLarge, 1) == values);
  EXPECT_TRUE(buffer->has_one_owner());
}

TEST_P(GpuQueueTest, AFaultNamesItsNodeAndSparesTheNextRun) {
  const auto queue = device.create_queue(1);
  const Ref<Buffer> start = upload(device, counting(kCount));
  const Ref<Buffer> a = device.allocate(kBytes);
  const Ref<Buffer> b = device.allocate(kBytes);
  const Ref<Buffer> host = Buffer::allocate(kBytes);
  // Often enough to be replayed as a graph, and with the culprit in the second batch.
  for (int run = 0; run < 10; ++run) {
    const bool is_bad = run % 2 == 0;
    Steps steps(device);
    for (int i = 0; i < 70; ++i) steps.add({start.get()}, {a.get()}, kCount, is_bad ? -1 : 1);
    for (int i = 0; i < 70; ++i) steps.add({a.get()}, {b.get()}, kCount, 1);
    steps.copy({b.get()}, {host.get()}, kCount);
    if (is_bad) {
      EXPECT_ERROR(steps.submit(*queue), kInput, "node 'step70': -1 at position 0 is negative");
      EXPECT_ERROR(drain(*queue), kInput, "node 'step70'");
    } else {
      steps.submit(*queue);
      drain(*queue);
      EXPECT_EQ(download(device, *b, kCount), counting(kCount, 2));
    }
  }
}

TEST_P(GpuQueueTest, AKernelThatThrowsIsBlamed) {
  const auto queue = device.create_queue(1);
  const Ref<Buffer> in = upload(device, counting(kCount));
  const Ref<Buffer> out = device.allocate(kBytes);
  Steps steps(device);
  steps.add({in.get()}, {out.get()}, kCount, 1).add({in.get()}, {out.get()}, kCount, 1, 0, [] {
    fail(ErrorKind::kInput, "no");
  });
  EXPECT_ERROR(steps.submit(*queue), kInput, "node 'step1': no");
  drain(*queue);
  EXPECT_TRUE(out->has_one_owner());
}

TEST_P(GpuQueueTest, ACancelledSubmissionStopsEarly) {
  const auto queue = device.create_queue(1);
  const Ref<Buffer> in = upload(device, counting(kCount));
  const Ref<Buffer> out = device.allocate(kBytes);
  const auto cancellation = std::make_shared<Cancellation>();
  int started = 0;
  Steps steps(device);
  for (int i = 0; i < 1000; ++i) {
    steps.add({in.get()}, {out.get()}, kCount, 1, 1e15, [&] {
      if (++started == 10) cancellation->request();
    });
  }
  EXPECT_ERROR(steps.submit(*queue, {.cancellation = cancellation}), kCancelled, "");
  drain(*queue);
  EXPECT_LE(started, 12);
}

TEST_P(GpuQueueTest, ThreadsShareAQueueAndADevice) {
  const auto shared = device.create_queue(4);
  std::vector<std::jthread> threads;
  for (int index = 0; index < 4; ++index) {
    threads.emplace_back([&, index] {
      const auto own = device.create_queue(1);
      for (int run = 0; run < 30; ++run) {
        std::vector<int32_t> values = counting(kCount, run);
        const Ref<Buffer> host = borrow(values);
        const Ref<Buffer> in = device.allocate(kBytes);
        const Ref<Buffer> out = device.allocate(kBytes);
        Steps steps(device);
        steps.copy({host.get()}, {in.get()}, kCount).add({in.get()}, {out.get()}, kCount, index);
        steps.copy({out.get()}, {host.get()}, kCount).submit(run % 3 == 0 ? *own : *shared);
        EXPECT_EQ(values, counting(kCount, run + index));
      }
    });
  }
}

TEST_P(GpuQueueTest, AProfileHasEachKernelAndCopy) {
  struct Recorder final : Tracer {
    void record(const Dispatch& dispatch, int64_t start_ns, bool) override {
      kernels.emplace_back(dispatch.kernel->name());
      EXPECT_GT(start_ns, begun_ns);
      EXPECT_LT(start_ns, now_ns());
    }
    int64_t begun_ns = now_ns();
    std::vector<std::string> kernels;
  } recorder;
  const auto queue = device.create_queue(1);
  std::vector<int32_t> values = counting(kCount);
  const Ref<Buffer> host = borrow(values);
  const Ref<Buffer> in = device.allocate(kBytes);
  const Ref<Buffer> out = device.allocate(kBytes);
  Steps steps(device);
  steps.copy({host.get()}, {in.get()}, kCount).add({in.get()}, {out.get()}, kCount, 3);
  steps.copy({out.get()}, {host.get()}, kCount).submit(*queue, {}, &recorder);
  EXPECT_EQ(recorder.kernels, (std::vector<std::string>{"device_copy", "lambda", "device_copy"}));
  EXPECT_EQ(values, counting(kCount, 3));
}

// Small integers, so that every type is exact. The matrices have gaps, and start off alignment.
void check_product(gpu::GpuDevice& device, DType dtype, int64_t batch, bool transposes_a,
                   bool transposes_b) {
  constexpr int64_t kRows = 5, kColumns = 7, kDepth = 9, kLeading = 11, kStride = 100;
  const size_t width = size_of(dtype);
  const auto value = [](int64_t seed, int64_t at) {
    return static_cast<double>((at * seed + 3) % 5 - 2);
  };
  const auto filled = [&](int64_t seed) {
    std::vector<std::byte> bytes((batch * kStride + 1) * width);
    for (int64_t i = 0; i < batch * kStride; ++i)
      store_double(dtype, &bytes[(i + 1) * width], value(seed, i));
    return upload(device, bytes);
  };
  const Ref<Buffer> a = filled(7);
  const Ref<Buffer> b = filled(13);
  std::vector<std::byte> result((batch * kStride + 1) * width, std::byte{0xFF});  // NaNs
  const Ref<Buffer> c = upload(device, result);
  const auto queue = device.create_queue(1);
  Steps(device)
      .multiply({dtype,
                 batch,
                 kRows,
                 kColumns,
                 kDepth,
                 {{a.get(), width}, transposes_a, kLeading, kStride},
                 {{b.get(), width}, transposes_b, kLeading, 0},
                 {{c.get(), width}, false, kLeading, kStride}})
      .submit(*queue);
  drain(*queue);
  device.read(*c, 0, result);
  for (int64_t at = 0; at < batch * kRows * kColumns; ++at) {
    const int64_t m = at / (kRows * kColumns), i = at / kColumns % kRows, j = at % kColumns;
    double sum = 0;
    for (int64_t k = 0; k < kDepth; ++k) {
      sum += value(7, m * kStride + (transposes_a ? k * kLeading + i : i * kLeading + k)) *
             value(13, transposes_b ? j * kLeading + k : k * kLeading + j);
    }
    ASSERT_EQ(load_as_double(dtype, &result[(1 + m * kStride + i * kLeading + j) * width]), sum)
        << name_of(dtype) << " " << batch << " " << transposes_a << transposes_b << " at " << at;
  }
}

TEST_P(GpuQueueTest, TheVendorsLibraryMultiplies) {
  const ScopedVariable wanted("OARLOCK_GPU_BLAS", "1");
  const auto own = open_own(GetParam());
  std::vector<DType> dtypes{DType::kFloat32};
  if (GetParam().starts_with("cuda")) dtypes.push_back(DType::kFloat64);
  for (const DType dtype : dtypes) {
    for (int form = 0; form < 8; ++form)
      check_product(*own, dtype, form < 4 ? 1 : 3, (form & 1) != 0, (form & 2) != 0);
  }
  EXPECT_ERROR(check_product(*own, DType::kInt32, 1, false, false), kInternal, "declined");
  const ScopedVariable unwanted("OARLOCK_GPU_BLAS", "0");
  EXPECT_ERROR(check_product(*open_own(GetParam()), DType::kFloat32, 1, false, false), kInternal,
               "declined");
}

TEST_P(GpuQueueTest, AForkedChildGetsAnErrorAndCanLetGo) {
  auto queue = device.create_queue(1);
  Ref<Buffer> buffer = upload(device, counting(kCount));
  const Ref<Buffer> host = Buffer::allocate(kBytes);
  drain(*queue, {{{buffer.get()}, {host.get()}, kBytes}});
  const pid_t child = fork();
  if (child == 0) {
    const bool is_refused =
        throws([&] { device.allocate(1); }, ErrorKind::kDevice, "forked") &&
        throws([&] { download(device, *buffer, 1); }, ErrorKind::kDevice, "forked") &&
        throws([&] { drain(*queue); }, ErrorKind::kDevice, "forked");
    queue.reset();
    buffer = {};
    _exit(is_refused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(download(device, *buffer, kCount), counting(kCount));
}

}  // namespace
}  // namespace oarlock::test

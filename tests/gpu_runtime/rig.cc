#include "tests/gpu_runtime/rig.h"

#include <cstdlib>
#include <numeric>

#include "base/math.h"
#include "core/strings.h"
#include "runtime/sched/work_stealing_pool.h"

namespace oarlock::test {
namespace {

constexpr uint32_t kThreads = 64;

class Lambda final : public Kernel {
 public:
  using Body = std::function<void(const KernelArgs&, gpu::LaunchQueue&)>;
  explicit Lambda(Body body) : body_(std::move(body)) {}

  std::string_view backend() const override { return "test"; }
  std::string_view name() const override { return "lambda"; }
  KernelPlan prepare(const KernelShapes&) override { return {}; }
  void run(const KernelArgs& args) override {
    body_(args, static_cast<gpu::LaunchQueue&>(*args.queue));
  }

 private:
  Body body_;
};

// A run of one call to a queue.
class Call final : public Work {
 public:
  explicit Call(std::function<void(Worker&, Event&)> start) : start_(std::move(start)) {}

  void run(Worker& worker) noexcept override {
    if (!std::exchange(has_started_, true)) {
      done_.arm(worker.team(), *this);
      start_(worker, done_);
      if (done_.suspend()) return;
    }
    worker.team().finish(worker);
  }

  void await(const RunOptions& options = {}, Tracer* tracer = nullptr) {
    static const std::shared_ptr<ThreadPool> pool = std::make_shared<WorkStealingPool>(1);
    const Ref<Team> team(new Team(pool, 1, true));
    team->tracer = tracer;
    team->control().begin(options, nullptr);
    team->run_to_end(*this);
    if (const std::optional<Error> error = team->control().take_error()) throw Error(*error);
  }

 private:
  std::function<void(Worker&, Event&)> start_;
  Event done_;
  bool has_started_ = false;
};

}  // namespace

// NOLINTBEGIN(concurrency-mt-unsafe)
ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  setenv(name, value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() {
  before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_);
}
// NOLINTEND(concurrency-mt-unsafe)

TemporaryFolder::TemporaryFolder() {
  std::string name = testing::TempDir() + "oarlock-gpu-XXXXXX";
  OARLOCK_ASSERT(mkdtemp(name.data()));
  path = name;
}

std::string add_source(gpu::Dialect dialect) {
  const std::string prelude = dialect == gpu::Dialect::kCuda ? R"(
#define KERNEL extern "C" __global__
#define GLOBAL
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)
#define CLAIM atomicCAS
typedef long long i64;
)"
                                                             : R"(
#define KERNEL __kernel
#define GLOBAL __global
#define INDEX get_global_id(0)
#define CLAIM atomic_cmpxchg
typedef long i64;
)";
  return prelude + R"(
typedef struct { i64 in, out, count, addend, tag; } Arguments;
typedef struct { int tag, unused; i64 values[3]; } Fault;
KERNEL void run(GLOBAL const char* in, GLOBAL char* out, Arguments a, GLOBAL Fault* fault) {
  const i64 i = INDEX;
  if (i >= a.count) return;
  const int value = ((GLOBAL const int*)(in + a.in))[i];
  if (value < 0 && CLAIM(&fault->tag, 0, (int)a.tag) == 0) {
    fault->values[0] = value;
    fault->values[1] = i;
  }
  ((GLOBAL int*)(out + a.out))[i] = value + (int)a.addend;
}
)";
}

Steps& Steps::push(std::unique_ptr<Kernel> kernel, Operands operands, double flops) {
  Operands& kept = operands_.emplace_back(std::move(operands));
  kept.step.sources = {static_cast<int32_t>(names_.size())};
  names_.push_back(fmt::format("step{}", names_.size()));
  const size_t inputs = kept.slices.size() - 1;
  Dispatch& dispatch = dispatches_.emplace_back();
  dispatch.kernel = std::move(kernel);
  dispatch.inputs = std::span(kept.slices).first(inputs);
  dispatch.outputs = std::span(kept.slices).last(1);
  dispatch.shapes = {std::span(kept.layouts).first(inputs), std::span(kept.layouts).last(1)};
  dispatch.plan.flops = flops;
  dispatch.step = &kept.step;
  dispatch.source_names = &names_;
  return *this;
}

Steps& Steps::add(BufferSlice in, BufferSlice out, int64_t count, int64_t addend, double flops,
                  std::function<void()> before) {
  const auto function =
      device_.builder().build(add_source(device_.builder().capabilities().dialect));
  auto kernel = std::make_unique<Lambda>([=](const KernelArgs&, gpu::LaunchQueue& queue) {
    if (before) before();
    queue.launch({*function,
                  {static_cast<uint32_t>(ceil_div(count, kThreads)), 1, 1},
                  {kThreads, 1, 1},
                  std::array{in, out},
                  0b10,
                  std::array{count, addend},
                  "{} at position {} is negative"});
  });
  const Layout layout = Layout::dense(DType::kInt32, {count});
  return push(std::move(kernel), {{}, {in, out}, {layout, layout}}, flops);
}

Steps& Steps::copy(BufferSlice source, BufferSlice target, int64_t count) {
  const Layout layout = Layout::dense(DType::kInt32, {count});
  return push(gpu::create_copy_kernel("test"), {{}, {source, target}, {layout, layout}}, 0);
}

Steps& Steps::multiply(const gpu::Product& product) {
  Operands operands;
  const auto describe = [&](const gpu::Matrix& matrix, int64_t rows, int64_t columns) {
    if (matrix.is_transposed) std::swap(rows, columns);
    operands.slices.push_back(matrix.slice);
    operands.layouts.push_back(
        {product.dtype, {product.batch, rows, columns}, {matrix.batch_stride, matrix.leading, 1}});
  };
  describe(product.a, product.rows, product.depth);
  describe(product.b, product.depth, product.columns);
  describe(product.c, product.rows, product.columns);
  auto kernel = std::make_unique<Lambda>([=](const KernelArgs&, gpu::LaunchQueue& queue) {
    if (!queue.multiply(product)) fail(ErrorKind::kInternal, "the library declined");
  });
  return push(std::move(kernel), std::move(operands), 0);
}

void Steps::submit(Queue& queue, const RunOptions& options, Tracer* tracer) {
  std::vector<int32_t> order(dispatches_.size());
  std::iota(order.begin(), order.end(), 0);
  StringPool strings;
  Call([&](Worker& worker, Event& done) {
    queue.submit({dispatches_, order, strings}, worker, done);
  }).await(options, tracer);
}

void transfer(Queue& queue, const std::vector<Transfer>& transfers) {
  Call([&](Worker&, Event& done) { queue.transfer(transfers, done); }).await();
}

void drain(Queue& queue, const std::vector<Transfer>& downloads) {
  Call([&](Worker&, Event& done) { queue.drain(downloads, done); }).await();
}

std::vector<int32_t> counting(size_t count, int32_t first) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

}  // namespace oarlock::test

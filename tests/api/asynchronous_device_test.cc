// The VM against a device that completes its work later, on a thread of its own, as a GPU does.
#include <gtest/gtest.h>

#include <future>
#include <semaphore>

#include "api/devices.h"
#include "runtime/vm/execution.h"
#include "tests/api/test_models.h"
#include "tests/runtime/test_pools.h"

namespace oarlock::testing {
namespace {

// Runs each submission with the CPU's kernels, once `before` has returned.
class LateDevice final : public Device {
 public:
  std::function<void(const Submission&)> before = [](const Submission&) {};

  std::string_view name() const override { return "late"; }
  Allocator& allocator() override { return cpu_->allocator(); }
  std::unique_ptr<Kernel> create_kernel(const KernelRequest& request) const override {
    return cpu_->create_kernel(request);
  }
  std::unique_ptr<Queue> create_queue(int) override { return std::make_unique<LateQueue>(*this); }

 private:
  struct LateQueue final : Queue {
    explicit LateQueue(LateDevice& device) : device(device) {}
    void submit(const Submission& submission, Worker&, Event& done) noexcept override {
      device.stream_.submit(
          make_task([this, submission, &done] { device.execute(submission, done); }));
    }
    LateDevice& device;
  };

  void execute(const Submission& submission, Event& done) const {
    try {
      before(submission);
      SerialParallel serial;
      for (const int32_t index : submission.order) {
        const Dispatch& dispatch = submission.dispatches[index];
        const Ref<Buffer> scratch = Buffer::allocate(dispatch.plan.scratch_bytes);
        dispatch.kernel->run({dispatch.shapes,
                              dispatch.inputs,
                              dispatch.outputs,
                              {scratch.get(), 0},
                              serial,
                              submission.strings});
      }
    } catch (const Error& error) {
      return done.fail(error);
    }
    done.complete();
  }

  const std::shared_ptr<Device> cpu_ = open_device("cpu");
  ShufflingPool stream_{1, 1};
};

class AsynchronousDevice : public ::testing::Test {
 protected:
  // Device 0 is the CPU. The chains of `main` that `is_late` picks go to device 1.
  void load(const Program& compiled,
            const std::function<bool(const std::string& first_node)>& is_late) {
    auto program = std::make_shared<Program>(compiled);
    program->devices.emplace_back("late");
    for (Region& region : program->main.regions) {
      for (const Chain& chain : region.chains) {
        const bool moves = is_late(program->source_names[region.steps[chain.steps[0]].sources[0]]);
        for (const int32_t step : chain.steps) region.steps[step].device = moves ? 1 : 0;
      }
    }
    environment_.devices = {open_device("cpu"), device_};
    environment_.pool = std::make_shared<ShufflingPool>(1, 1);
    add_builtins(environment_.functions);
    executable_ = Executable::load(program, environment_);
  }

  std::vector<double> run_here(const std::vector<Value>& inputs, Tracer* tracer = nullptr) {
    std::vector<Value> outputs(executable_->program().signature.outputs.size());
    Execution(environment_)
        .run(executable_, executable_->program().main, inputs, outputs, {}, tracer);
    return outputs[0].as_tensor().to_doubles();
  }

  const std::shared_ptr<LateDevice> device_ = std::make_shared<LateDevice>();
  Environment environment_;
  std::shared_ptr<Executable> executable_;
};

struct NodeLog final : Tracer {
  void record(const Dispatch& dispatch, int64_t, bool) override {
    const std::string& node = (*dispatch.source_names)[dispatch.step->sources[0]];
    nodes.push_back(node);
    if (node == "end7") last_branch_ended.release();
  }
  std::vector<std::string> nodes;
  std::binary_semaphore last_branch_ended{0};
};

TEST_F(AsynchronousDevice, ALoopResumesAfterEachTrip) {
  load(*loop_model(), [](const std::string&) { return true; });
  const Tensor x = random_rows(1);
  EXPECT_EQ(run_here({x, integers({}, 100)})[3], 101 * x.to_doubles()[3]);
}

TEST_F(AsynchronousDevice, OneThreadKeepsBothDevicesBusy) {
  const auto program = branches_model(8, 2);
  load(*program, [](const std::string& node) { return node == "product0.0"; });
  NodeLog log;
  // The first branch ends only after the last, so a VM that waited for it would never get there.
  device_->before = [&](const Submission&) {
    EXPECT_TRUE(log.last_branch_ended.try_acquire_for(std::chrono::seconds(60)));
  };
  const std::vector<Value> inputs{random_rows(4)};
  EXPECT_EQ(run_here(inputs, &log), run(Session(program, {"cpu", 1, nullptr}), inputs));
}

TEST_F(AsynchronousDevice, NoWorkerWaitsForIt) {
  load(*loop_model(), [](const std::string&) { return true; });
  // The device needs the pool's only thread to be free before it goes on.
  device_->before = [&](const Submission&) {
    const auto ran = std::make_shared<std::promise<void>>();
    environment_.pool->submit(make_task([ran] { ran->set_value(); }));
    EXPECT_EQ(ran->get_future().wait_for(std::chrono::seconds(60)), std::future_status::ready);
  };
  const auto succeeded = std::make_shared<std::promise<bool>>();
  const Cancellation never;
  Execution execution(environment_);
  execution.start(executable_, executable_->program().main, {random_rows(1), integers({}, 5)}, {},
                  never, [succeeded](const std::vector<Value>&, const std::optional<Error>& error) {
                    succeeded->set_value(!error);
                  });
  EXPECT_TRUE(succeeded->get_future().get());
}

TEST_F(AsynchronousDevice, ItsErrorArrivesAndDependantsDoNotRun) {
  load(*branches_model(8, 2), [](const std::string& node) { return node == "product3.0"; });
  device_->before = [](const Submission&) { fail(ErrorKind::kDevice, "the device was lost"); };
  NodeLog log;
  try {
    run_here({random_rows(4)}, &log);
    ADD_FAILURE() << "the run succeeded";
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "the device was lost");
  }
  EXPECT_EQ(std::ranges::count(log.nodes, "sum"), 0);
}

}  // namespace
}  // namespace oarlock::testing

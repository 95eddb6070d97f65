#include "runtime/device/host_device.h"

#include "program/primitives/movement.h"
#include "program/primitives/placement.h"
#include "runtime/sched/clock.h"

namespace oarlock {
namespace {

// The submitting worker is the device, so a submission is complete when submit() returns.
class HostQueue final : public Queue {
 public:
  HostQueue(Allocator& allocator, int threads) : allocator_(allocator), scratch_(threads) {}

  void submit(const Submission& submission, Worker& worker, Event& done) noexcept override {
    for (size_t position = 0; position < submission.order.size(); ++position) {
      const Dispatch& dispatch = submission.dispatches[submission.order[position]];
      if (dispatch.is_empty) continue;
      if (position > 0 && worker.should_stop()) break;
      try {
        run(dispatch, submission.strings, worker);
      } catch (...) {
        worker.traced = nullptr;
        return done.fail(dispatch.blame(current_error()));
      }
    }
    done.complete();
  }

 private:
  void run(const Dispatch& dispatch, StringPool& strings, Worker& worker) {
    Ref<Buffer>& scratch = scratch_[worker.index()];
    if (!scratch || scratch->size() < dispatch.plan.scratch_bytes) {
      scratch = {};
      scratch = allocator_.allocate(dispatch.plan.scratch_bytes);
    }
    const KernelArgs args{dispatch.shapes,    dispatch.inputs, dispatch.outputs,
                          {scratch.get(), 0}, worker,          strings};
    Tracer* tracer = worker.team().tracer;
    if (!tracer) return dispatch.kernel->run(args);
    worker.traced = &dispatch;
    const int64_t start_ns = now_ns();
    dispatch.kernel->run(args);
    tracer->record(dispatch, start_ns, false);
    worker.traced = nullptr;
  }

  Allocator& allocator_;
  std::vector<Ref<Buffer>> scratch_;  // For the kernel that each worker is running.
};

}  // namespace

std::unique_ptr<Kernel> HostDevice::create_kernel(const KernelRequest& request) const {
  if (request.op.is(prim::kDeviceCopy)) {  // It shares the host's memory.
    static const Operation copy{&prim::kCopy, {}};
    return create_kernel({copy, request.inputs, request.outputs});
  }
  std::unique_ptr<Kernel> kernel = kernels_(request);
  if (!kernel)
    fail(ErrorKind::kDevice, "{} has no kernel for {}", name_, request.op.primitive->name);
  return kernel;
}

std::unique_ptr<Queue> HostDevice::create_queue(int threads) {
  return std::make_unique<HostQueue>(allocator_, threads);
}

}  // namespace oarlock

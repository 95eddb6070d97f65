#include "server/device/served_device.h"

#include <algorithm>

#include "api/devices.h"
#include "core/strings.h"
#include "program/check_operation.h"
#include "program/format/operation.h"
#include "program/idle_operation.h"
#include "runtime/sched/clock.h"

namespace oarlock::server {
namespace {

using namespace rpc::device;

constexpr int64_t kLongestReach = int64_t{1} << 56;

// The bytes that a layout covers on each side of the start of its first element.
struct Reach {
  size_t before = 0;
  size_t after = 0;
};

Reach reach_of(const Layout& layout) {
  const auto width = static_cast<int64_t>(size_of(layout.dtype));
  int64_t before = 0;
  int64_t after = width;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const int64_t stride = layout.strides[axis];
    const int64_t steps = std::max<int64_t>(layout.shape[axis] - 1, 0);
    const int64_t longest = kLongestReach / width / std::max<int64_t>(steps, 1);
    if (stride < -longest || stride > longest || before + after > kLongestReach) {
      fail(ErrorKind::kInput, "an operand's strides reach beyond any memory");
    }
    (stride < 0 ? before : after) += std::abs(stride) * steps * width;
  }
  if (layout.count() == 0) return {};
  return {static_cast<size_t>(before), static_cast<size_t>(after)};
}

std::vector<DType> dtypes_of(std::span<const Layout> layouts) {
  std::vector<DType> dtypes;
  for (const Layout& layout : layouts) {
    // The elements of such a tensor are addresses.
    if (layout.dtype == DType::kString) fail(ErrorKind::kInput, "strings stay on the host");
    dtypes.push_back(layout.dtype);
  }
  return dtypes;
}

// Submits some kernels, and then waits for the device to finish.
class Launch final : public Work {
 public:
  Launch(Queue& queue, const Submission& submission) : queue_(queue), submission_(submission) {}

  void run(Worker& worker) noexcept override {
    while (stage_ < 2) {
      done_.arm(worker.team(), *this);
      if (stage_++ == 0) {
        queue_.submit(submission_, worker, done_);
      } else {
        queue_.drain({}, done_);
      }
      if (done_.suspend()) return;
    }
    worker.team().finish(worker);
  }

 private:
  Queue& queue_;
  const Submission& submission_;
  Event done_;
  int stage_ = 0;
};

}  // namespace

// It keeps what the client has said, and checks that when it is to run. So an update never fails,
// and the two ends agree on what has been sent.
struct ServedDevice::ServedKernel {
  int32_t slot = 0;
  std::string operation;
  KernelUpdate::Shapes shapes;
  std::vector<Place> places;

  Step step;
  std::vector<std::string> nodes;
  std::vector<DType> input_types;  // Those that the device's kernel was created for.
  std::vector<DType> output_types;
  bool is_prepared = false;
  std::vector<Reach> reaches;
  std::vector<BufferSlice> slices;
};

ServedDevice::ServedDevice(const std::string& name)
    : device_(open_device(name)),
      pool_(create_pool("default", "cpu", 0)),
      team_(new Team(pool_, pool_->concurrency(), true)),
      queue_(device_->create_queue(team_->size())) {}

ServedDevice::~ServedDevice() = default;

ServedDevice::Result ServedDevice::execute(Batch batch, std::span<const std::byte> written,
                                           const RunOptions& options) {
  for (const Id id : batch.freed) free(id);
  if (batch.trims) {
    queue_ = device_->create_queue(team_->size());  // It holds the scratch memory.
    device_->allocator().trim();
  }
  for (KernelUpdate& update : batch.updates) apply(std::move(update));

  size_t bytes_read = 0;
  for (const Action& action : batch.actions) {
    if (const auto* read = std::get_if<Read>(&action)) bytes_read += read->bytes;
    if (bytes_read > kMostBytesRead) {
      fail(ErrorKind::kInput, "a batch may read at most {} MiB", kMostBytesRead >> 20);
    }
  }
  Result result{Buffer::allocate(bytes_read)};
  std::span<std::byte> unread(result.read->host(), bytes_read);
  MemorySpace* space = device_->space();
  for (const Action& action : batch.actions) {
    if (const auto* write = std::get_if<Write>(&action)) {
      if (write->bytes > written.size()) fail(ErrorKind::kInput, "a write has too little data");
      const BufferSlice target = find(write->target, 0, write->bytes, true);
      const auto bytes = written.first(write->bytes);
      space ? space->write(*target.buffer, target.offset, bytes)
            : void(std::ranges::copy(bytes, target.host()));
      written = written.subspan(write->bytes);
    } else if (const auto* read = std::get_if<Read>(&action)) {
      const BufferSlice source = find(read->source, 0, read->bytes, false);
      space ? space->read(*source.buffer, source.offset, unread.first(read->bytes))
            : void(std::copy_n(source.host(), read->bytes, unread.data()));
      unread = unread.subspan(read->bytes);
    } else {
      const int64_t start_ns = now_ns();
      run(std::get<Run>(action), options);
      result.kernel_seconds += static_cast<double>(now_ns() - start_ns) * 1e-9;
    }
  }
  return result;
}

void ServedDevice::add_constant(Id id, Ref<Buffer> contents) {
  const size_t size = contents->size();
  if (MemorySpace* space = device_->space()) {
    contents = space->upload_constant({contents->host(), size});
  }
  buffers_[id] = {std::move(contents), size, true};
}

void ServedDevice::free(Id id) {
  buffers_.erase(id);
  if (const auto kernel = kernels_.extract(id)) {
    dispatches_[kernel.mapped()->slot] = {};
    free_slots_.push_back(kernel.mapped()->slot);
  }
}

void ServedDevice::apply(KernelUpdate update) {
  if (update.definition) {
    free(update.kernel);
    if (free_slots_.empty()) {
      dispatches_.emplace_back();
      free_slots_.push_back(static_cast<int32_t>(dispatches_.size() - 1));
    }
    auto kernel = std::make_unique<ServedKernel>(
        ServedKernel{free_slots_.back(), std::move(update.definition->operation)});
    if (!update.definition->node.empty()) kernel->step.sources = {0};
    kernel->nodes = {std::move(update.definition->node)};
    dispatches_[kernel->slot].step = &kernel->step;
    dispatches_[kernel->slot].source_names = &kernel->nodes;
    kernels_[update.kernel] = std::move(kernel);
    free_slots_.pop_back();
  }
  const auto found = kernels_.find(update.kernel);
  if (found == kernels_.end()) return;  // Running it will say so.
  ServedKernel& kernel = *found->second;
  if (update.shapes) {
    kernel.shapes = std::move(*update.shapes);
    kernel.is_prepared = false;
  }
  if (update.operands) kernel.places = std::move(*update.operands);
}

BufferSlice ServedDevice::find(const Place& place, size_t before, size_t after, bool writes) {
  auto found = buffers_.find(place.buffer);
  if (found == buffers_.end()) {
    ServedBuffer fresh{device_->allocator().allocate(place.buffer_size), place.buffer_size};
    found = buffers_.emplace(place.buffer, std::move(fresh)).first;
  }
  const ServedBuffer& served = found->second;
  if (place.offset < before || place.offset > served.size || after > served.size - place.offset) {
    fail(ErrorKind::kInput, "an operand lies outside its buffer of {} bytes", served.size);
  }
  if (writes && served.is_constant) fail(ErrorKind::kInput, "a constant cannot be written to");
  return {served.buffer.get(), place.offset};
}

void ServedDevice::prepare(ServedKernel& kernel) {
  Dispatch& dispatch = dispatches_[kernel.slot];
  const auto& [inputs, outputs, dims] = kernel.shapes;
  if (!kernel.step.op.primitive) kernel.step.op = format::decode_operation(kernel.operation);
  std::vector<DType> input_types = dtypes_of(inputs);
  std::vector<DType> output_types = dtypes_of(outputs);
  check_operation(kernel.step.op, inputs, outputs, dims);

  kernel.reaches.clear();
  for (const Layout& layout : inputs) kernel.reaches.push_back(reach_of(layout));
  for (const Layout& layout : outputs) kernel.reaches.push_back(reach_of(layout));
  if (!dispatch.kernel || input_types != kernel.input_types ||
      output_types != kernel.output_types) {
    dispatch.kernel = device_->create_kernel({kernel.step.op, input_types, output_types});
    kernel.input_types = std::move(input_types);
    kernel.output_types = std::move(output_types);
  }
  dispatch.shapes = {inputs, outputs, dims, team_->size()};
  dispatch.is_empty = is_idle(kernel.step.op, inputs, outputs);
  dispatch.plan = dispatch.is_empty ? KernelPlan{} : dispatch.kernel->prepare(dispatch.shapes);
  kernel.is_prepared = true;
}

// At every run, since any buffer may have been freed after the last.
void ServedDevice::bind(ServedKernel& kernel) {
  const size_t inputs = kernel.shapes.inputs.size();
  const size_t count = kernel.reaches.size();
  if (kernel.places.size() != count) {
    fail(ErrorKind::kInput, "expected {} operands, but got {}", count, kernel.places.size());
  }
  kernel.slices.resize(count);
  for (size_t i = 0; i < count; ++i) {
    const auto [before, after] = kernel.reaches[i];
    const BufferSlice slice = kernel.slices[i] = find(kernel.places[i], before, after, i >= inputs);
    if (after == 0) continue;
    const DType dtype = i < inputs ? kernel.input_types[i] : kernel.output_types[i - inputs];
    if (slice.offset % size_of(dtype) != 0) fail(ErrorKind::kInput, "an operand is misaligned");
    for (size_t other = 0; i >= inputs && other < i; ++other) {
      const BufferSlice& earlier = kernel.slices[other];
      const Reach& reach = kernel.reaches[other];
      if (earlier.buffer == slice.buffer && reach.after != 0 &&
          slice.offset < earlier.offset + reach.after &&
          earlier.offset - reach.before < slice.offset + after) {
        fail(ErrorKind::kInput, "an output overlaps another operand");
      }
    }
  }
  dispatches_[kernel.slot].inputs = std::span(kernel.slices).first(inputs);
  dispatches_[kernel.slot].outputs = std::span(kernel.slices).subspan(inputs);
}

void ServedDevice::run(const Run& run, const RunOptions& options) {
  order_.clear();
  for (const Id id : run.kernels) {
    const auto found = kernels_.find(id);
    if (found == kernels_.end()) fail(ErrorKind::kInput, "there is no kernel {}", id);
    ServedKernel& kernel = *found->second;
    try {
      if (!kernel.is_prepared) prepare(kernel);
      bind(kernel);
    } catch (...) {
      throw dispatches_[kernel.slot].blame(current_error());
    }
    order_.push_back(kernel.slot);
  }
  StringPool strings;
  const Submission submission{dispatches_, order_, strings};
  Launch launch(*queue_, submission);
  team_->control().begin(options, nullptr);
  if (!team_->control().should_stop(true)) team_->run_to_end(launch);
  if (const std::optional<Error> error = team_->control().take_error()) throw Error(*error);
}

}  // namespace oarlock::server

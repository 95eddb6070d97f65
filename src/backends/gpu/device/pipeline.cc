#include "backends/gpu/device/pipeline.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/gpu/device/memory_pool.h"

namespace oarlock::gpu {
namespace {

constexpr std::array kLanes{Lane::kCompute, Lane::kUpload, Lane::kDownload};

// A stopped run ends when what is in flight does, so these bound how late a cancellation is.
constexpr size_t kMostCommands = 64;
constexpr double kBatchSeconds = 0.02;
constexpr double kSecondsAhead = 0.05;
constexpr size_t kMostBatches = 32;
// The host fills or empties one piece while the device copies another.
constexpr size_t kPieceBytes = size_t{2} << 20;
constexpr size_t kMostStagedBytes = 8 * kPieceBytes;

// It has only to be right within a factor of ten or so.
double estimate_seconds(const Dispatch& dispatch, const DriverInfo& info) {
  constexpr double kFlopsPerByte = 8;
  const double flops_per_second = (info.is_cpu ? 2e9 : 1e11) * info.capabilities.compute_units;
  return std::max(dispatch.plan.flops, kFlopsPerByte * dispatch.bytes_moved()) / flops_per_second;
}

// The bytes from its lowest element to its highest.
std::pair<size_t, size_t> extent_of(const BufferSlice& slice, const Layout& layout) {
  const auto width = static_cast<int64_t>(size_of(layout.dtype));
  auto begin = static_cast<int64_t>(slice.offset);
  int64_t end = begin + width;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] == 0) return {0, 0};
    const int64_t reach = (layout.shape[axis] - 1) * layout.strides[axis] * width;
    (reach < 0 ? begin : end) += reach;
  }
  return {begin, end};
}

ProductShape::Operand operand_of(const Matrix& matrix, const Product& product) {
  const int64_t batch_stride = product.batch > 1 ? matrix.batch_stride : 0;
  const uint64_t steps = (matrix.leading | batch_stride) * size_of(product.dtype);
  const uint64_t start = matrix.slice.offset + allocation_of(*matrix.slice.buffer).handle;
  return {matrix.is_transposed, matrix.leading, batch_stride,
          1U << std::countr_zero(start | steps | 256)};
}

}  // namespace

Pipeline::Pipeline(Driver& driver, MemorySpace& space, Allocator& staging)
    : driver_(driver), space_(space), staging_(staging) {}

Pipeline::~Pipeline() { wait_for_all(); }

Stream& Pipeline::stream(Lane lane) {
  std::unique_ptr<Stream>& stream = track(lane).stream;
  if (!stream) stream = driver_.create_stream();
  return *stream;
}

Pipeline::Batch& Pipeline::open_batch() {
  if (!open_.empty()) return open_.front();
  const auto unwatched = std::ranges::find(spare_, 0, &Batch::watchers);
  if (unwatched == spare_.end()) return open_.emplace_back();
  open_.splice(open_.end(), spare_, unwatched);
  return open_.front();
}

void Pipeline::touch(Buffer* buffer, size_t begin, size_t end, bool is_write) {
  if (!buffer || begin == end) return;
  OARLOCK_ASSERT(buffer->space() == &space_);
  open_batch().accesses.push_back({Ref(buffer), begin, end, is_write});
}

void Pipeline::begin_dispatch(const Dispatch& dispatch, Buffer* scratch) {
  const auto touch_all = [&](std::span<const BufferSlice> slices, std::span<const Layout> layouts,
                             bool is_write) {
    for (size_t i = 0; i < slices.size(); ++i) {
      const auto [begin, end] = extent_of(slices[i], layouts[i]);
      touch(slices[i].buffer, begin, end, is_write);
    }
  };
  touch_all(dispatch.inputs, dispatch.shapes.inputs, false);
  touch_all(dispatch.outputs, dispatch.shapes.outputs, true);
  touch(scratch, 0, dispatch.plan.scratch_bytes, true);
  open_batch().seconds += estimate_seconds(dispatch, driver_.info());
  dispatch_ = &dispatch;
}

Command& Pipeline::add_command(std::span<const BufferSlice> buffers, uint32_t written) {
  for (size_t i = 0; i < buffers.size() && !dispatch_; ++i) {
    Buffer* buffer = buffers[i].buffer;
    if (buffer) touch(buffer, 0, buffer->size(), i >= 32 || (written >> i & 1) != 0);
  }
  std::vector<uint64_t>& words = commands_.words;
  Command& command = commands_.commands.emplace_back();
  command.first_word = static_cast<uint32_t>(words.size());
  command.buffer_count = command.integer_count = static_cast<uint32_t>(buffers.size());
  // An empty tensor may lie anywhere, or nowhere.
  for (const BufferSlice& slice : buffers) {
    const bool is_here = slice.buffer && slice.buffer->space() == &space_;
    words.push_back(is_here ? allocation_of(*slice.buffer).handle : 0);
  }
  for (const BufferSlice& slice : buffers) words.push_back(slice.offset);
  return command;
}

void Pipeline::launch(const Launch& launch) {
  Batch& batch = open_batch();
  if (launch.fault_message) {
    if (batch.site_count == batch.sites.size()) batch.sites.emplace_back();
    FaultSite& site = batch.sites[batch.site_count++];
    site.message = launch.fault_message;
    site.node.clear();
    if (dispatch_ && !dispatch_->step->sources.empty() && dispatch_->step->sources[0] >= 0)
      site.node = (*dispatch_->source_names)[dispatch_->step->sources[0]];
  }
  Command& command = add_command(launch.buffers, launch.written);
  command.function = &launch.function;
  command.groups = launch.groups;
  command.threads = launch.threads;
  command.integer_count += static_cast<uint32_t>(launch.integers.size()) + 1;
  commands_.words.insert(commands_.words.end(), launch.integers.begin(), launch.integers.end());
  commands_.words.push_back(launch.fault_message ? batch.site_count : 0);
}

bool Pipeline::multiply(const Product& product) {
  const ProductShape shape{product.dtype,
                           product.batch,
                           product.rows,
                           product.columns,
                           product.depth,
                           operand_of(product.a, product),
                           operand_of(product.b, product),
                           operand_of(product.c, product)};
  const size_t furthest =
      std::max({product.a.slice.offset, product.b.slice.offset, product.c.slice.offset});
  if (!stream(Lane::kCompute).can_multiply(shape, furthest)) return false;
  add_command(std::array{product.a.slice, product.b.slice, product.c.slice}, 0b100).product = shape;
  return true;
}

bool Pipeline::is_batch_full() const {
  return commands_.commands.size() >= kMostCommands ||
         (!open_.empty() && open_.front().seconds >= kBatchSeconds);
}

void Pipeline::discard() {
  commands_.commands.clear();
  commands_.words.clear();
  if (!open_.empty()) recycle_first(open_);
}

void Pipeline::flush() {
  if (commands_.commands.empty()) return discard();
  send(Lane::kCompute, [&](Stream& stream, Batch& batch) {
    commands_.fault = allocation_of(*fault_).handle;
    if (batch.site_count == 0) return stream.run(commands_);
    // Each batch that can fault brings back a copy, so the first to show a tag is the culprit.
    batch.staging = staging_.allocate(sizeof(Fault));
    const std::span copy(allocation_of(*batch.staging).host, sizeof(Fault));
    if (!is_fault_clear_) {
      std::ranges::fill(copy, std::byte{0});
      stream.upload(commands_.fault, 0, copy);
      is_fault_clear_ = true;
    }
    stream.run(commands_);
    stream.download(commands_.fault, 0, copy);
  });
}

size_t Pipeline::copy(const Transfer& transfer, size_t done) {
  flush();
  const Lane lane = lane_of(transfer);
  const bool is_upload = lane == Lane::kUpload;
  const BufferSlice& device = is_upload ? transfer.target : transfer.source;
  const BufferSlice& host = is_upload ? transfer.source : transfer.target;
  for (const BufferSlice& slice : {device, host}) {
    OARLOCK_ASSERT(slice.offset <= slice.buffer->size() &&
                   transfer.bytes <= slice.buffer->size() - slice.offset);
  }
  OARLOCK_ASSERT(!host.buffer->space());
  const size_t size = std::min(transfer.bytes - done, kPieceBytes);
  const size_t offset = device.offset + done;
  Ref<Buffer> staging = staging_.allocate(size);
  const std::span piece(allocation_of(*staging).host, size);
  if (is_upload) std::memcpy(piece.data(), host.host() + done, size);
  touch(device.buffer, offset, offset + size, is_upload);
  send(lane, [&](Stream& stream, Batch& batch) {
    batch.staging = std::move(staging);
    const Handle handle = allocation_of(*device.buffer).handle;
    if (is_upload) return stream.upload(handle, offset, piece);
    batch.target = {host.host() + done, size};
    stream.download(handle, offset, piece);
  });
  return size;
}

bool Pipeline::conflict(const Batch& a, const Batch& b) const {
  const bool by_range = driver_.info().shares_allocations;
  for (const Access& x : a.accesses) {
    for (const Access& y : b.accesses) {
      if (x.buffer.get() == y.buffer.get() && (x.is_write || y.is_write) &&
          (!by_range || (x.begin < y.end && y.begin < x.end)))
        return true;
    }
  }
  return false;
}

void Pipeline::order_after_others(Lane lane, Batch& batch) {
  for (const Lane other : kLanes) {
    if (other == lane) continue;
    const std::list<Batch>& batches = track(other).batches;
    uint64_t number = sent(other);
    for (auto earlier = batches.rbegin(); earlier != batches.rend(); ++earlier, --number) {
      if (earlier->is_lost || !conflict(batch, *earlier)) continue;
      stream(lane).wait_for(*earlier->end);
      if (other == Lane::kCompute) batch.after_kernels = number;
      break;
    }
  }
}

void Pipeline::send(Lane lane, FunctionRef<void(Stream&, Batch&)> enqueue) {
  Batch& batch = open_batch();
  Track& to = track(lane);
  std::optional<Error> error;
  try {
    Stream& out = stream(lane);
    if (!batch.end) batch.end = driver_.create_marker(false);
    if (is_timed_ && !batch.timed_end) {
      batch.timed_start = driver_.create_marker(true);
      batch.timed_end = driver_.create_marker(true);
    }
    batch.is_timed = is_timed_;
    order_after_others(lane, batch);
    if (is_timed_) out.record(*batch.timed_start);
    enqueue(out, batch);
    if (is_timed_) out.record(*batch.timed_end);
    out.record(*batch.end);
  } catch (...) {
    error = current_error().within(space_.name());
  }
  to.batches.splice(to.batches.end(), open_);
  ++to.sent;
  discard();
  if (!error) return;

  // Some of it may be under way, and no marker says until when.
  batch.is_lost = true;
  if (!failure_) failure_ = error;
  is_fault_clear_ = false;
  try {
    if (to.stream) to.stream->finish();
  } catch (const Error&) {
    throw Error(*error);  // The first failure says more.
  }
  throw Error(*error);
}

bool Pipeline::has_room(Lane lane) const {
  const std::list<Batch>& batches = track(lane).batches;
  if (batches.size() < 2) return true;
  double seconds = 0;
  size_t staged = 0;
  for (const Batch& batch : batches) {
    seconds += batch.seconds;
    if (batch.staging) staged += batch.staging->size();
  }
  return batches.size() < kMostBatches && seconds < kSecondsAhead && staged < kMostStagedBytes;
}

std::optional<Lane> Pipeline::busy_lane() const {
  // Downloads usually end last, so one wait covers the others.
  for (const Lane lane : {Lane::kDownload, Lane::kCompute, Lane::kUpload}) {
    if (!track(lane).batches.empty()) return lane;
  }
  return std::nullopt;
}

bool Pipeline::has_finished(const Batch& batch) {
  if (batch.is_lost) return true;
  try {
    if (!batch.end->is_reached()) return false;
    read_results(batch);
  } catch (...) {
    if (!failure_) failure_ = current_error().within(space_.name());
  }
  return true;
}

void Pipeline::read_results(const Batch& batch) {
  if (batch.is_timed)
    nanoseconds_ += batch.timed_end->nanoseconds_since(*batch.timed_start).value_or(0);
  if (!batch.staging) return;
  const std::byte* staged = allocation_of(*batch.staging).host;
  if (!batch.target.empty()) std::memcpy(batch.target.data(), staged, batch.target.size());
  if (batch.site_count == 0 || failure_) return;
  Fault fault{};
  std::memcpy(&fault, staged, sizeof(fault));
  if (fault.tag == 0) return;
  const FaultSite& site = batch.sites.at(fault.tag - 1);
  const auto& [a, b, c] = fault.values;
  const Error error(ErrorKind::kInput, fmt::format(fmt::runtime(site.message), a, b, c));
  failure_ = site.node.empty() ? error : blame_node(error, {site.node}, 0);
}

void Pipeline::recycle_first(std::list<Batch>& batches) {
  Batch& batch = batches.front();
  batch.accesses.clear();
  batch.seconds = 0;
  batch.site_count = 0;
  batch.staging = {};
  batch.target = {};
  batch.after_kernels = 0;
  batch.is_lost = false;
  spare_.splice(spare_.begin(), batches, batches.begin());
}

void Pipeline::collect() {
  for (const Lane lane : kLanes) {
    std::list<Batch>& batches = track(lane).batches;
    // A download counts only once the kernels behind its data have been checked for faults.
    while (!batches.empty() && batches.front().after_kernels <= collected(Lane::kCompute) &&
           has_finished(batches.front()))
      recycle_first(batches);
  }
}

void Pipeline::wait(Lane lane, std::unique_lock<std::mutex>* lock) {
  if (track(lane).batches.empty()) return;
  if (track(lane).batches.front().after_kernels > collected(Lane::kCompute)) lane = Lane::kCompute;
  Batch& batch = track(lane).batches.front();
  if (!batch.is_lost) {
    std::optional<Error> error;
    ++batch.watchers;
    if (lock) lock->unlock();
    try {
      batch.end->wait();
    } catch (...) {
      error = current_error().within(space_.name());
    }
    if (lock) lock->lock();
    --batch.watchers;
    if (!failure_) failure_ = error;
  }
  collect();
}

void Pipeline::wait_for_all(std::unique_lock<std::mutex>* lock) {
  for (const Lane lane : kLanes) {
    const uint64_t last = sent(lane);
    while (collected(lane) < last) wait(lane, lock);
  }
}

void Pipeline::complete(FunctionRef<void()> send) {
  try {
    send();
  } catch (...) {
    if (!failure_) failure_ = current_error();
  }
  wait_for_all();
  if (const std::optional<Error> failure = take_failure()) throw Error(*failure);
}

std::optional<Error> Pipeline::take_failure() {
  if (failure_) is_fault_clear_ = false;
  return std::exchange(failure_, std::nullopt);
}

}  // namespace oarlock::gpu

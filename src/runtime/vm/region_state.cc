#include "runtime/vm/region_state.h"

#include <algorithm>
#include <numeric>

#include "base/math.h"
#include "program/idle_operation.h"
#include "program/primitives/placement.h"
#include "runtime/device/poison.h"

namespace oarlock {
namespace {

// After each block of an arena on the host, so that AddressSanitizer sees a kernel stray from it.
constexpr int64_t kBlockGap = kPoisonsMemory ? 4 * kBufferAlignment : 0;

// Leaves only the region's own tensors accessible. All regions share the arenas.
void poison_gaps(const Region& region, std::span<const Layout> layouts,
                 std::span<const BufferSlice> roots, const Workspace& workspace) {
  if (region.block_devices.empty()) return;
  for (const Ref<Buffer>& arena : workspace.arenas) {
    if (arena && arena->host()) poison(arena->host(), arena->size());
  }
  for (size_t i = 0; i < roots.size(); ++i) {
    if (region.tensors[i].storage == Storage::kArena && roots[i].buffer->host())
      unpoison(roots[i].host(), layouts[i].bytes());
  }
}

}  // namespace

Ref<Buffer> BufferRecycler::take(size_t size, Allocator& allocator) {
  constexpr size_t kLargestKept = 4096;
  if (size > kLargestKept) return allocator.allocate(size);
  for (const Ref<Buffer>& buffer : recent_) {
    if (buffer && buffer->has_one_owner() && buffer->size() >= size) return buffer;
  }
  next_ = (next_ + 1) % recent_.size();
  return recent_[next_] = allocator.allocate(size);
}

RegionState::RegionState(const Region& region, const Program& program, const WeightStore& globals,
                         Workspace& workspace, const GrowthPlan::InRegion* growth)
    : region_(region),
      program_(program),
      workspace_(workspace),
      integers_(region.integers),
      layouts_(region.tensors.size()),
      changed_(region.tensors.size()),
      view_offsets_(region.tensors.size()),
      roots_(region.tensors.size()),
      block_offsets_(region.block_devices.size()),
      serial_order_(region.steps.size()) {
  for (const View& view : region.views) view_rules_.emplace_back(view.op);
  for (int32_t index = 0; index < std::ssize(region.tensors); ++index) {
    const RegionTensor& tensor = region.tensors[index];
    layouts_[index].dtype = tensor.dtype;
    layouts_[index].shape.resize(tensor.shape.size());
    if (tensor.storage == Storage::kRegister) register_tensors_.push_back(index);
    if (tensor.storage == Storage::kOwned) owned_tensors_.push_back({index, {}, {}, {}});
    if (tensor.storage == Storage::kGlobal)
      roots_[index] = {globals[tensor.index].buffer.get(), globals[tensor.index].offset};
  }
  if (growth) follow(*growth);
  if (workspace.has_spaces) check_spaces();
  for (const Step& step : region.steps) {
    if (workspace.spaces[step.device] && std::ranges::count(devices_with_spaces_, step.device) == 0)
      devices_with_spaces_.push_back(step.device);
  }
  create_dispatches();
  std::iota(serial_order_.begin(), serial_order_.end(), 0);
  if (ChainGraph::may_help(region, workspace.environment.threads))
    graph_.emplace(region, dispatches_, workspace);
}

void RegionState::follow(const GrowthPlan::InRegion& growth) {
  gapped_inputs_ = growth.gapped_inputs;
  if (!growth.caches.empty()) tensor_caches_.resize(region_.tensors.size());
  for (const GrowthPlan::Cache& cache : growth.caches) {
    OwnedTensor& owned = *std::ranges::lower_bound(
        owned_tensors_, region_.steps[cache.step].outputs[0], {}, &OwnedTensor::tensor);
    tensor_caches_[owned.tensor] = &owned.cache.emplace(cache);
    caches_.push_back(&owned);
  }
  std::ranges::sort(caches_);
}

// A kernel would take another device's buffer for one of its own.
void RegionState::check_spaces() const {
  const auto space_of = [&](int32_t index) {
    const RegionTensor& root = region_.tensors[region_.tensors[index].root];
    const bool is_global = root.storage == Storage::kGlobal;
    return workspace_.spaces[is_global ? program_.globals[root.index].device : root.device];
  };
  for (const Step& step : region_.steps) {
    const MemorySpace* space = workspace_.spaces[step.device];
    size_t own = 0;
    size_t on_host = 0;
    for (const Indices* operands : {&step.inputs, &step.outputs}) {
      own += std::ranges::count(*operands, space, space_of);
      on_host += std::ranges::count(*operands, nullptr, space_of);
    }
    const bool crosses = space && step.op.is(prim::kDeviceCopy);
    if (crosses ? own != 1 || on_host != 1 : own != step.inputs.size() + step.outputs.size())
      fail(ErrorKind::kModel, "the program is malformed: an operand is on the wrong device");
  }
}

void RegionState::create_dispatches() {
  size_t dim_count = 0;
  for (const Step& step : region_.steps) {
    operand_tensors_.insert(operand_tensors_.end(), step.inputs.begin(), step.inputs.end());
    operand_tensors_.insert(operand_tensors_.end(), step.outputs.begin(), step.outputs.end());
    dim_count += step.dims.size();
  }
  operand_layouts_.resize(operand_tensors_.size());
  operand_slices_.resize(operand_tensors_.size());
  operand_dims_.resize(dim_count);
  std::vector<DType> dtypes;
  for (int32_t operand = 0; operand < std::ssize(operand_tensors_); ++operand) {
    const RegionTensor& tensor = region_.tensors[operand_tensors_[operand]];
    const Storage storage = region_.tensors[tensor.root].storage;
    dtypes.push_back(tensor.dtype);
    if (storage == Storage::kRegister || storage == Storage::kOwned)
      moving_operands_.push_back({operand, operand_tensors_[operand]});
  }

  dispatches_.reserve(region_.steps.size());
  size_t first_input = 0;
  size_t first_dim = 0;
  for (const Step& step : region_.steps) {
    const auto inputs = [&](const auto& all) {
      return std::span(all).subspan(first_input, step.inputs.size());
    };
    const auto outputs = [&](const auto& all) {
      return std::span(all).subspan(first_input + step.inputs.size(), step.outputs.size());
    };
    Dispatch& dispatch = dispatches_.emplace_back();
    dispatch.step = &step;
    dispatch.source_names = &program_.source_names;
    dispatch.inputs = inputs(operand_slices_);
    dispatch.outputs = outputs(operand_slices_);
    dispatch.shapes = {inputs(operand_layouts_), outputs(operand_layouts_),
                       std::span(operand_dims_).subspan(first_dim, step.dims.size()),
                       workspace_.environment.threads};
    try {
      dispatch.kernel = workspace_.environment.devices[step.device]->create_kernel(
          {step.op, inputs(dtypes), outputs(dtypes)});
    } catch (const Error& error) {
      throw dispatch.blame(error);
    }
    first_input += step.inputs.size() + step.outputs.size();
    first_dim += step.dims.size();
  }
}

void RegionState::bind(std::span<Value> registers, std::span<const int64_t> slots,
                       const std::vector<bool>& resident) {
  // Where a cache goes depends on more than the sizes, so then it is all laid out each time.
  const bool had_gaps = std::exchange(has_gaps_, may_have_gaps(registers, resident));
  bool is_current = is_sized_ && !had_gaps && !has_gaps_;
  for (const Region::Symbol& symbol : region_.symbols) {
    is_current &= integers_[symbol.integer] == slots[symbol.slot];
    integers_[symbol.integer] = slots[symbol.slot];
  }
  if (!is_current) resize(registers, resident);
  if (arena_version_ != workspace_.arena_version) place_in_arenas();
  if constexpr (kPoisonsMemory) poison_gaps(region_, layouts_, roots_, workspace_);

  for (const int32_t index : register_tensors_) {
    const Tensor& tensor = registers[region_.tensors[index].index].as_tensor();
    const Layout& expected = layouts_[index];
    if (tensor.dtype() != expected.dtype || tensor.shape() != expected.shape) {
      fail(ErrorKind::kInput, "expected a tensor of {}{}, but got {}{}", name_of(expected.dtype),
           to_string(expected.shape), name_of(tensor.dtype()), to_string(tensor.shape()));
    }
    if (tensor.buffer->space() != workspace_.spaces[region_.tensors[index].device])
      fail(ErrorKind::kModel, "the program is malformed: a tensor is on the wrong device");
    roots_[index] = {tensor.buffer.get(), tensor.offset};
  }
  for (OwnedTensor& owned : owned_tensors_) {
    const RegionTensor& tensor = region_.tensors[owned.tensor];
    try {
      if (!owned.buffer) {
        owned.buffer =
            owned.recycler.take(layouts_[owned.tensor].bytes(),
                                workspace_.environment.devices[tensor.device]->allocator());
      }
    } catch (const Error& error) {
      throw blame_node(error, program_.source_names, tensor.source);
    }
    roots_[owned.tensor] = {owned.buffer.get(), 0};
  }
  for (const MovingOperand& moving : moving_operands_)
    operand_slices_[moving.operand] = slice_of(moving.tensor);
  for (const OwnedTensor* owned : caches_) {
    const Dispatch& dispatch = dispatches_[owned->cache->step()];
    operand_slices_[first_operand_of(dispatch) + dispatch.inputs.size()].offset +=
        owned->cache->kept_bytes();
  }
  for (const Region::Export& out : region_.exports) {
    const BufferSlice slice = slice_of(out.tensor);
    Tensor& tensor = registers[out.target].mutable_tensor();
    tensor.layout = layouts_[out.tensor];
    tensor.buffer = Ref(slice.buffer);
    tensor.offset = slice.offset;
  }
}

void RegionState::release() {
  for (OwnedTensor& owned : owned_tensors_) owned.buffer = {};
}

BufferSlice RegionState::slice_of(int32_t tensor) const {
  const BufferSlice& root = roots_[region_.tensors[tensor].root];
  return {root.buffer, root.offset + view_offsets_[tensor]};
}

bool RegionState::may_have_gaps(std::span<const Value> registers,
                                const std::vector<bool>& resident) const {
  const auto is_wanted = [&](const OwnedTensor* owned) {
    return owned->cache->is_wanted(resident);
  };
  const auto has_gaps = [&](int32_t tensor) {
    return !registers[region_.tensors[tensor].index].as_tensor().layout.is_dense();
  };
  return std::ranges::any_of(caches_, is_wanted) || std::ranges::any_of(gapped_inputs_, has_gaps);
}

void RegionState::resize(std::span<const Value> registers, const std::vector<bool>& resident) {
  // After a failure nothing is known to be up to date.
  const bool is_forced = !std::exchange(is_sized_, false);
  arena_version_ = 0;
  evaluate_sizes();
  auto gapped = gapped_inputs_.begin();
  auto cache = caches_.begin();
  for (int32_t tensor = 0; tensor < std::ssize(layouts_); ++tensor) {
    changed_[tensor] = is_forced;
    try {
      lay_out(tensor);
      if (gapped != gapped_inputs_.end() && *gapped == tensor) take_strides(*gapped++, registers);
      if (cache != caches_.end() && (*cache)->tensor == tensor) {
        OwnedTensor& owned = **cache++;
        place_cache(owned, owned.cache->is_wanted(resident), registers);
      }
    } catch (const Error& error) {
      throw blame_node(error, program_.source_names, region_.tensors[tensor].source);
    }
  }
  for (Dispatch& dispatch : dispatches_) prepare(dispatch, is_forced);
  runs_as_graph_ = graph_ && graph_->plan();
  is_sized_ = true;
}

void RegionState::evaluate_sizes() {
  for (const SizeInstruction& i : region_.size_code) {
    integers_[i.target] = evaluate(i.op, integers_[i.a], integers_[i.b], integers_[i.c]);
  }
  for (const SizeCheck& check : region_.checks) {
    if (integers_[check.holds] != 0) continue;
    const Error error(ErrorKind::kInput, fmt::format(fmt::runtime(check.message),
                                                     integers_[check.a], integers_[check.b]));
    throw blame_node(error, program_.source_names, check.source);
  }
}

void RegionState::lay_out(int32_t index) {
  const RegionTensor& tensor = region_.tensors[index];
  Layout& layout = layouts_[index];
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const int64_t size = integers_[tensor.shape[axis]];
    changed_[index] |= std::exchange(layout.shape[axis], size) != size;
  }
  if (tensor.storage != Storage::kView) {
    if (changed_[index]) layout.make_dense();
    return;
  }
  const View& view = region_.views[tensor.index];
  SmallVector<int64_t, 16> dims;
  for (const int32_t dim : view.dims) dims.push_back(integers_[dim]);
  changed_[index] |= changed_[view.input];
  view_offsets_[index] = view_offsets_[view.input] +
                         view_rules_[tensor.index].apply(layouts_[view.input], dims, layout);
  if (const GrowingCache* cache = cache_of(view.input)) cache->spread(index, layout);
}

// If the register holds another shape, bind() says so before anything runs.
void RegionState::take_strides(int32_t tensor, std::span<const Value> registers) {
  const Layout& given = registers[region_.tensors[tensor].index].as_tensor().layout;
  Layout& layout = layouts_[tensor];
  if (given.shape == layout.shape && !given.is_dense()) {
    layout.strides = given.strides;
  } else {
    layout.make_dense();
  }
  changed_[tensor] = true;
}

void RegionState::place_cache(OwnedTensor& owned, bool is_wanted,
                              std::span<const Value> registers) {
  const int32_t past = region_.steps[owned.cache->step()].inputs[0];
  Layout& layout = layouts_[owned.tensor];
  layout.make_dense();
  changed_[owned.tensor] = changed_[past] = true;
  owned.cache->leave_plain();
  if (!is_wanted) return;
  const Tensor& root = registers[region_.tensors[region_.tensors[past].root].index].as_tensor();
  owned.buffer = owned.cache->place(
      layouts_[past], {root.buffer.get(), root.offset + view_offsets_[past]}, layout,
      workspace_.environment.devices[region_.tensors[owned.tensor].device]->allocator());
}

size_t RegionState::first_operand_of(const Dispatch& dispatch) const {
  return dispatch.shapes.inputs.data() - operand_layouts_.data();
}

void RegionState::prepare(Dispatch& dispatch, bool is_forced) {
  const Step& step = *dispatch.step;
  bool is_stale = is_forced;
  const size_t first_operand = first_operand_of(dispatch);
  for (size_t i = first_operand; i < first_operand + step.inputs.size() + step.outputs.size();
       ++i) {
    if (!changed_[operand_tensors_[i]]) continue;
    operand_layouts_[i] = layouts_[operand_tensors_[i]];
    is_stale = true;
  }
  const size_t first_dim = dispatch.shapes.dims.data() - operand_dims_.data();
  for (size_t i = 0; i < step.dims.size(); ++i) {
    const int64_t value = integers_[step.dims[i]];
    is_stale |= std::exchange(operand_dims_[first_dim + i], value) != value;
  }
  if (!is_stale) return;
  const GrowingCache* cache = step.outputs.empty() ? nullptr : cache_of(step.outputs[0]);
  if (cache && cache->kept_bytes() > 0) {
    cache->drop_kept(operand_layouts_[first_operand],
                     operand_layouts_[first_operand + step.inputs.size()]);
  }
  dispatch.is_empty = is_idle(step.op, dispatch.shapes.inputs, dispatch.shapes.outputs);
  try {
    dispatch.plan = dispatch.is_empty ? KernelPlan{} : dispatch.kernel->prepare(dispatch.shapes);
  } catch (const Error& error) {
    throw dispatch.blame(error);
  }
}

void RegionState::place_in_arenas() {
  std::ranges::fill(block_offsets_, 0);
  int32_t largest = -1;
  for (int32_t index = 0; index < std::ssize(layouts_); ++index) {
    if (region_.tensors[index].storage != Storage::kArena) continue;
    size_t& size = block_offsets_[region_.tensors[index].index];
    size = std::max(size, layouts_[index].bytes());
    if (largest < 0 || layouts_[index].bytes() > layouts_[largest].bytes()) largest = index;
  }
  for (int32_t device = 0; largest >= 0 && device < std::ssize(workspace_.arenas); ++device) {
    if (std::ranges::find(region_.block_devices, device) == region_.block_devices.end()) continue;
    const int64_t gap = workspace_.spaces[device] ? 0 : kBlockGap;
    int64_t total = 0;
    for (size_t block = 0; block < block_offsets_.size(); ++block) {
      if (region_.block_devices[block] != device) continue;
      const auto size = static_cast<int64_t>(std::exchange(block_offsets_[block], total));
      total = saturating_add(total, round_up(size, kBufferAlignment) + gap);
    }
    Ref<Buffer>& arena = workspace_.arenas[device];
    if (arena && arena->size() >= static_cast<size_t>(total)) continue;
    ++workspace_.arena_version;
    arena = {};
    try {
      arena = workspace_.environment.devices[device]->allocator().allocate(total);
    } catch (const Error& error) {
      throw blame_node(error, program_.source_names, region_.tensors[largest].source);
    }
  }
  for (size_t index = 0; index < roots_.size(); ++index) {
    const RegionTensor& tensor = region_.tensors[index];
    if (tensor.storage == Storage::kArena)
      roots_[index] = {workspace_.arenas[tensor.device].get(), block_offsets_[tensor.index]};
  }
  for (size_t i = 0; i < operand_slices_.size(); ++i)
    operand_slices_[i] = slice_of(operand_tensors_[i]);
  arena_version_ = workspace_.arena_version;
}

bool RegionState::launch(Worker& worker, Work& continuation) {
  if (dispatches_.empty()) return false;
  for (const int32_t device : devices_with_spaces_) workspace_.is_busy[device] = 1;
  if (runs_as_graph_) {
    graph_->launch(worker, continuation);
    return true;
  }
  serial_done_.arm(worker.team(), continuation);
  workspace_.queues[region_.steps[0].device]->submit(
      {dispatches_, serial_order_, workspace_.strings}, worker, serial_done_);
  return serial_done_.suspend();
}

}  // namespace oarlock

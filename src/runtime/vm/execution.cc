#include "runtime/vm/execution.h"

#include <algorithm>
#include <cstring>

#include "base/element.h"
#include "program/custom_call.h"
#include "runtime/sched/fork.h"
#include "runtime/vm/custom_calls.h"
#include "runtime/vm/results.h"
#include "runtime/vm/sequence_builtins.h"

namespace oarlock {
namespace {

int64_t read_element(const Tensor& tensor, int64_t index) {
  if (index >= tensor.count())
    fail(ErrorKind::kInput, "a tensor of shape {} has no element {}", to_string(tensor.shape()),
         index);
  if (tensor.dtype() == DType::kBool) return tensor.data<uint8_t>()[index] != 0;
  if (tensor.dtype() == DType::kInt64) return tensor.data<int64_t>()[index];
  return load_as_int(tensor.dtype(), tensor.data() + index * size_of(tensor.dtype()));
}

int64_t read_scalar(const Tensor& tensor) {
  if (tensor.count() != 1) {
    fail(ErrorKind::kInput, "a condition or trip count must have one element, but has the shape {}",
         to_string(tensor.shape()));
  }
  return read_element(tensor, 0);
}

int64_t size_of_axis(const Tensor& tensor, int axis) {
  if (axis >= tensor.rank())
    fail(ErrorKind::kInput, "a tensor of shape {} has no axis {}", to_string(tensor.shape()), axis);
  return tensor.shape()[axis];
}

bool holds_strings(const Value& value) {
  if (value.is_list()) return !value.as_list().empty() && holds_strings(value.as_list()[0]);
  return value.is_tensor() && value.as_tensor().dtype() == DType::kString;
}

// Weights are prepared largest first. What the earlier ones needed is given back as the later ones
// get smaller, so that it is not still there when the last are stored.
void shed_temporaries(Workspace& workspace, size_t weight_bytes) {
  constexpr size_t kHuge = size_t{16} << 20;
  constexpr size_t kNegligible = size_t{1} << 20;
  Allocator& allocator = workspace.environment.devices[0]->allocator();
  if (weight_bytes < kHuge && allocator.bytes_held() < 8 * weight_bytes + kNegligible) return;
  workspace.arenas[0] = {};
  ++workspace.arena_version;
  allocator.trim();
}

}  // namespace

// A function never calls itself, so a frame can be kept, with its regions, for the next call.
struct Execution::Frame {
  Frame(std::shared_ptr<Executable> executable, const Function& function)
      : executable(std::move(executable)),
        function(function),
        registers(function.register_count),
        slots(function.slot_count),
        regions(function.regions.size()),
        callees(this->executable->program().deferred.size()) {}

  const std::shared_ptr<Executable> executable;
  const Function& function;
  std::vector<Value> registers;
  std::vector<int64_t> slots;
  std::vector<std::unique_ptr<RegionState>> regions;  // Each made at its first launch.
  std::vector<Frames> callees;                        // For each deferred function.
  BufferRecycler scalars;
  const Instruction* next = nullptr;
  Frame* caller = nullptr;
};

Execution::Execution(const Environment& environment) : workspace_(environment) {}

Execution::~Execution() {
  // In a forked child the team's condition variable may count waiters that do not exist.
  if (team_ && team_generation_ != fork_generation()) team_->retain();
}

Execution::Frame& Execution::frame_for(Frames& frames,
                                       const std::shared_ptr<Executable>& executable,
                                       const Function& function) {
  auto found = std::ranges::find_if(
      frames, [&](const auto& frame) { return &frame->function == &function; });
  if (found == frames.end()) {
    if (frames.size() == DeferredFunction::kCapacity) frames.pop_back();
    found = frames.insert(frames.end(), std::make_unique<Frame>(executable, function));
  }
  std::rotate(frames.begin(), found, found + 1);
  frames[0]->next = function.code.data();
  return *frames[0];
}

void Execution::enter(const std::shared_ptr<Executable>& executable, const Function& function,
                      std::span<const Value> arguments, const RunOptions& options) {
  options_ = &options;
  input_buffers_.clear();
  for (size_t i = 0; !options.resident.empty() && i < arguments.size(); ++i) {
    if (arguments[i].is_tensor()) input_buffers_.push_back(arguments[i].as_tensor().buffer.get());
  }
  frame_ = &frame_for(entry_frames_, executable, function);
  const size_t count = std::min<size_t>(arguments.size(), function.parameter_count);
  std::copy_n(arguments.begin(), count, frame_->registers.begin());
}

void Execution::run(const std::shared_ptr<Executable>& executable, const Function& function,
                    std::span<const Value> arguments, std::span<Value> results,
                    const RunOptions& options, Tracer* tracer) {
  if (!team_ || team_generation_ != fork_generation()) {
    if (team_)
      team_->retain();  // Its helpers were left behind in the parent, perhaps with its lock.
    team_ = Ref(new Team(workspace_.environment.pool, workspace_.environment.threads, true));
    team_generation_ = fork_generation();
  }
  team_->control().begin(options, nullptr);
  team_->tracer = tracer;
  enter(executable, function, arguments, options);
  team_->run_to_end(*this);
  if (std::optional<Error> error = team_->control().take_error()) {
    results_.clear();
    throw *std::move(error);
  }
  OARLOCK_ASSERT(results.size() == results_.size());
  std::ranges::move(results_, results.begin());
  results_.clear();
}

void Execution::start(const std::shared_ptr<Executable>& executable, const Function& function,
                      std::vector<Value> arguments, const RunOptions& options,
                      const Cancellation& closing, Completion done) {
  const Ref team(new Team(workspace_.environment.pool, workspace_.environment.threads, false));
  async_options_ = options;
  team->control().begin(async_options_, &closing);
  enter(executable, function, arguments, async_options_);
  std::ranges::copy_if(arguments, std::back_inserter(string_inputs_), holds_strings);
  arguments.clear();
  done_ = std::move(done);
  async_team_ = team;
  team->start(*this);
}

void Execution::run(Worker& worker) noexcept {
  Team& team = worker.team();
  try {
    if (launched_) std::exchange(launched_, nullptr)->release();
    if (transfers_.is_pending() && transfers_.flush(worker, *this)) return;
    if (frame_ && !worker.should_stop() && interpret(worker)) return;
  } catch (...) {
    const bool has_begun = frame_ && frame_->next != frame_->function.code.data();
    const int32_t source = has_begun ? frame_->next[-1].source : -1;
    const Error error = current_error();
    team.control().stop(
        frame_ ? blame_node(error, frame_->executable->program().source_names, source) : error);
  }
  unwind();
  if (workspace_.has_spaces) {
    transfers_.forget_copies();
    transfers_.drain();
    if (transfers_.is_pending() && transfers_.flush(worker, *this)) return;
  }
  detach_results(team);
  workspace_.strings.clear();
  string_inputs_.clear();
  // Once the team has finished, a caller may already be using this object for its next run.
  const Completion done = std::exchange(done_, nullptr);
  async_team_ = {};
  team.finish(worker);
  if (!done) return;
  std::optional<Error> error = team.control().take_error();
  if (error) results_.clear();
  done(std::exchange(results_, {}), std::move(error));
}

bool Execution::is_resident(size_t result) const {
  return result < options_->resident.size() && options_->resident[result];
}

void Execution::detach_results(Team& team) noexcept {
  if (team.control().is_stopped()) return;
  try {
    for (size_t i = 0; i < results_.size(); ++i)
      detach(results_[i], is_resident(i), input_buffers_);
  } catch (...) {
    team.control().stop(current_error());
  }
}

void Execution::unwind() {
  if (launched_) std::exchange(launched_, nullptr)->release();
  for (; frame_; frame_ = frame_->caller) {
    for (Value& value : frame_->registers) value.reset();
  }
  arguments_.clear();
  is_call_waiting_ = false;
}

// Runs until the outermost function returns or the run is stopped. True if it is suspended instead.
bool Execution::interpret(Worker& worker) {
  while (frame_) {
    Frame& frame = *frame_;
    std::vector<Value>& r = frame.registers;
    std::vector<int64_t>& s = frame.slots;
    const Instruction& i = *frame.next++;
    const auto jump = [&] { frame.next = frame.function.code.data() + i.a; };
    switch (i.opcode) {
      case Opcode::kLaunch:
        if (launch(i.a, worker)) return true;
        if (worker.team().control().is_stopped()) return false;
        break;
      case Opcode::kToDevice:
      case Opcode::kInvoke:
        if (i.opcode == Opcode::kInvoke) {
          invoke(i);
        } else {
          if (i.a != i.b) r[i.a] = r[i.b];
          transfers_.move(r[i.a], i.c);
          if (frame.next->opcode == Opcode::kToDevice) break;  // They go together.
        }
        if (!transfers_.is_pending()) break;
        if (transfers_.flush(worker, *this)) return true;
        if (worker.team().control().is_stopped()) return false;
        break;
      case Opcode::kJump:
        if (worker.should_stop()) return false;
        jump();
        break;
      case Opcode::kJumpIfZero:
        if (s[i.b] == 0) jump();
        break;
      case Opcode::kJumpIfNotLess:
        if (s[i.b] >= s[i.c]) jump();
        break;
      case Opcode::kMove:
        r[i.a] = std::move(r[i.b]);
        r[i.b].reset();
        break;
        // clang-format off
      case Opcode::kShare: r[i.a] = r[i.b]; break;
      case Opcode::kClear: r[i.a].reset(); break;
      case Opcode::kLoadGlobal: r[i.a].mutable_tensor() = frame.executable->globals()[i.b]; break;
      case Opcode::kSetSlot: s[i.a] = i.b; break;
      case Opcode::kIncrement: ++s[i.a]; break;
      case Opcode::kSizeOf: s[i.a] = size_of_axis(r[i.b].as_tensor(), i.c); break;
      case Opcode::kReadElement: s[i.a] = read_element(host_tensor(r[i.b]), i.c); break;
      case Opcode::kReadScalar: s[i.a] = read_scalar(host_tensor(r[i.b])); break;
      case Opcode::kReturn: return_from(frame.function.lists[i.a]); break;
      default: execute_rare(i, worker);
        // clang-format on
    }
  }
  return false;
}

bool Execution::launch(int32_t region, Worker& worker) {
  std::unique_ptr<RegionState>& state = frame_->regions[region];
  if (!state) {
    Executable& executable = *frame_->executable;
    const bool is_entry = !frame_->caller && &frame_->function == &executable.program().main;
    state = std::make_unique<RegionState>(
        frame_->function.regions[region], executable.program(), executable.globals(), workspace_,
        is_entry ? &executable.growth().regions[region] : nullptr);
  }
  launched_ = state.get();
  state->bind(frame_->registers, frame_->slots, options_->resident);
  if (state->launch(worker, *this)) return true;
  std::exchange(launched_, nullptr)->release();
  return false;
}

void Execution::execute_rare(const Instruction& i, Worker& worker) {
  std::vector<Value>& r = frame_->registers;
  Executable& executable = *frame_->executable;
  const Program& program = executable.program();
  Allocator& allocator = workspace_.environment.devices[0]->allocator();
  switch (i.opcode) {
    case Opcode::kMakeScalar: {
      Tensor& scalar = r[i.a].mutable_tensor();
      scalar.buffer = {};
      scalar = {{DType::kInt64, {}, {}}, frame_->scalars.take(sizeof(int64_t), allocator), 0};
      *scalar.data<int64_t>() = frame_->slots[i.b];
      break;
    }
    case Opcode::kCall: {
      const bool is_custom = is_custom_function(program.strings[i.b]);
      for (const int32_t argument : frame_->function.lists[i.c])
        arguments_.push_back(std::exchange(r[argument], {}));
      if (is_custom) arguments_.emplace_back(std::make_shared<RunThreads>(worker));
      r[i.a] = executable.function(i.b)(arguments_);
      arguments_.clear();
      if (!is_custom) break;
      // Its strings belong to its outputs, and kernels pass on only their addresses.
      std::ranges::copy_if(r[i.a].as_list(), std::back_inserter(string_inputs_), holds_strings);
      worker.check_stop();
      break;
    }
    case Opcode::kLoadConstant:
      r[i.a] = load_constant(executable.constant(i.b), allocator, worker);
      break;
    case Opcode::kStoreGlobal:
      shed_temporaries(workspace_, r[i.b].as_tensor().layout.bytes());
      executable.globals().store(i.a, r[i.b].as_tensor(), worker);
      break;
    case Opcode::kStoreConstant:
      executable.store_constant(i.a, i.b, worker);
      break;
    default:
      OARLOCK_ASSERT(i.opcode == Opcode::kFail);
      throw Error(ErrorKind::kModel, program.strings[i.a]);
  }
}

// Null if there are transfers to wait for first.
std::shared_ptr<Executable> Execution::resolve_on_devices(DeferredFunction& function) {
  if (auto executable = function.find(arguments_)) return executable;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (function.reads_contents(i)) transfers_.move(arguments_[i], kHost);
  }
  // The compiler may read any argument.
  const auto is_on_device = [](const Value& value) { return lies_outside(value, nullptr); };
  if (!transfers_.is_pending() && std::ranges::any_of(arguments_, is_on_device)) transfers_.drain();
  return transfers_.is_pending() ? nullptr : function.resolve(arguments_);
}

void Execution::invoke(const Instruction& i) {
  if (!is_call_waiting_) {
    for (const int32_t argument : frame_->function.lists[i.c])
      arguments_.push_back(std::exchange(frame_->registers[argument], {}));
  }
  DeferredFunction& function = frame_->executable->deferred(i.b);
  const std::shared_ptr<Executable> executable =
      workspace_.has_spaces ? resolve_on_devices(function) : function.resolve(arguments_);
  is_call_waiting_ = !executable;
  if (is_call_waiting_) {
    frame_->next = &i;
    return;
  }
  Frame& callee = frame_for(frame_->callees[i.b], executable, executable->program().main);
  OARLOCK_ASSERT(std::ssize(arguments_) == callee.function.parameter_count);
  std::ranges::move(arguments_, callee.registers.begin());
  arguments_.clear();
  callee.caller = std::exchange(frame_, &callee);
}

void Execution::return_from(const Indices& results) {
  Frame& frame = *frame_;
  if (Frame* caller = frame.caller) {
    const Indices& targets = caller->function.lists[caller->next[-1].a];
    OARLOCK_ASSERT(targets.size() == results.size());
    for (size_t i = 0; i < results.size(); ++i)
      caller->registers[targets[i]] = std::move(frame.registers[results[i]]);
  } else {
    for (const int32_t result : results) results_.push_back(std::move(frame.registers[result]));
  }
  for (Value& value : frame.registers) value.reset();
  frame_ = frame.caller;
  for (size_t i = 0; !frame_ && workspace_.has_spaces && i < results_.size(); ++i) {
    if (!is_resident(i)) transfers_.move(results_[i], kHost);
  }
}

}  // namespace oarlock

// Loads kernels and runs them: a block at a time, with a fibre for each of its threads.
#include <dlfcn.h>
#include <ucontext.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <filesystem>

#include "tests/cuda_double/kernel_abi.h"
#include "tests/cuda_double/machine.h"

namespace cuda_double {
namespace {

struct Module : Object {
  static constexpr const char* kKind = "module";
  ~Module() override {
    if (library) dlclose(library);
  }
  void* library = nullptr;
  HostKernel* kernel = nullptr;
};

// swapcontext() makes a system call, so it only starts them.
class Fibre {
 public:
  // Runs a thread of the kernel up to its next barrier. False if it has ended instead.
  bool resume(HostKernel& kernel, void** arguments) {
    current = this;
    kernel_ = &kernel;
    arguments_ = arguments;
    if (stack_) {
      jump(scheduler, place_);
    } else if (__builtin_setjmp(scheduler) == 0) {
      start();
    }
    current = nullptr;
    return is_at_barrier_;
  }

  static void barrier() {
    if (!current) return machine().report("only some threads of a block reach a barrier");
    current->yield(true);
  }

 private:
  using Place = void* [5];
  static constexpr size_t kStackBytes = size_t{256} << 10;

  [[gnu::noinline]] static void go_to(Place place) { __builtin_longjmp(place, 1); }
  [[gnu::noinline]] static void jump(Place from, Place to) {
    if (__builtin_setjmp(from) == 0) go_to(to);
  }

  [[gnu::noinline]] void start() {
    stack_ = std::make_unique_for_overwrite<char[]>(kStackBytes);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = stack_.get(), .ss_size = kStackBytes};
    makecontext(&context, serve, 0);
    setcontext(&context);
  }

  [[noreturn]] static void serve() {
    for (Fibre* self = current;; self->yield(false)) self->kernel_->run_thread(self->arguments_);
  }

  void yield(bool is_at_barrier) {
    is_at_barrier_ = is_at_barrier;
    jump(place_, scheduler);
  }

  static inline Fibre* current = nullptr;
  static inline Place scheduler;
  Place place_{};
  std::unique_ptr<char[]> stack_;
  HostKernel* kernel_ = nullptr;
  void** arguments_ = nullptr;
  bool is_at_barrier_ = false;
};

constexpr unsigned kMostThreads = 1024;

Triple position(uint64_t index, Triple size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

uint64_t volume(Triple size) { return uint64_t{size.x} * size.y * size.z; }

void run_block(HostKernel& kernel, void** arguments) {
  static auto* const fibres = new Fibre[kMostThreads];
  const uint64_t count = volume(kernel.block_size);
  const auto resume = [&](uint64_t thread) {
    kernel.thread = position(thread, kernel.block_size);
    return fibres[thread].resume(kernel, arguments);
  };
  if (!resume(0)) {
    for (uint64_t thread = 1; thread < count; ++thread) {
      kernel.thread = position(thread, kernel.block_size);
      kernel.run_thread(arguments);
    }
    return;
  }
  std::vector<bool> is_running(count, true);
  for (uint64_t first = 1, left = count; left > 0; first = 0) {
    for (uint64_t thread = first; thread < count; ++thread) {
      if (!is_running[thread] || resume(thread)) continue;
      is_running[thread] = false;
      --left;
    }
    if (left != 0 && left != count)
      machine().report("only some threads of a block reach a barrier");
  }
}

void watch(unsigned long address, unsigned long size, unsigned long alignment, bool is_write) {
  if (address % alignment != 0) machine().report("an address is misaligned");
  machine().access(address, size, is_write);
}

std::shared_ptr<Module> load(const char* image) {
  uint64_t size = 0;
  std::memcpy(&size, image, sizeof(size));
  std::string path = std::filesystem::temp_directory_path() / "cuda-double-XXXXXX";
  const int file = mkstemp(path.data());
  const bool is_written = write(file, image + sizeof(size), size) == static_cast<ssize_t>(size);
  close(file);
  auto module = std::make_shared<Module>();
  module->library = is_written ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
  unlink(path.c_str());
  if (!module->library)
    throw Violation{is_written ? dlerror() : "no room"};  // NOLINT(concurrency-mt-unsafe)
  module->kernel = static_cast<HostKernel*>(dlsym(module->library, "double_kernel"));
  return module;
}

}  // namespace

// A function has its module's identifier.
Work kernel_work(const KernelNodeParameters& p) {
  const std::weak_ptr<Module> module = machine().share<Module>(p.function);
  const HostKernel& signature = *module.lock()->kernel;
  const Triple grid{p.grid[0], p.grid[1], p.grid[2]};
  const Triple block{p.block[0], p.block[1], p.block[2]};
  require(volume(grid) > 0 && grid.x <= 0x7FFFFFFF && grid.y <= 65'535 && grid.z <= 65'535,
          "the grid is out of range");
  require(volume(block) > 0 && volume(block) <= kMostThreads && block.z <= 64,
          "the block is out of range");
  require(!p.extra && !p.kernel && !p.context && p.shared_bytes == 0, "unknown parameters");

  Work work;
  std::vector<std::vector<uint64_t>> values;
  size_t total = 0;
  for (int i = 0; i < signature.parameter_count; ++i) {
    const bool is_pointer = signature.parameter_sizes[i] < 0;
    const size_t size = is_pointer ? sizeof(Address) : signature.parameter_sizes[i];
    std::memcpy(values.emplace_back((size + 7) / 8).data(), p.arguments[i], size);
    if (is_pointer && values.back()[0] != 0) work.pointers.push_back(values.back()[0]);
    total += size;
  }
  require(total <= 4096, "the arguments are too large");
  work.run = [=]() mutable {
    if (module.expired()) return machine().report("a module was unloaded before its kernel ran");
    HostKernel& kernel = *module.lock()->kernel;
    kernel.grid_size = grid;
    kernel.block_size = block;
    kernel.memory_begin = machine().base();
    kernel.memory_size = kAddressSpace;
    kernel.access = watch;
    kernel.barrier = Fibre::barrier;
    std::vector<void*> arguments;
    arguments.reserve(values.size());
    for (std::vector<uint64_t>& value : values) arguments.push_back(value.data());
    // Backwards, since nothing may rely on their order.
    for (uint64_t index = volume(grid); index-- > 0;) {
      kernel.block = position(index, grid);
      run_block(kernel, arguments.data());
    }
    ++machine().kernels_run;
  };
  return work;
}

// NOLINTBEGIN(readability-identifier-naming)
EXPORTED Status cuModuleLoadData(ModuleId* id, const void* image) {
  CALL(kContext | kNoCapture, *id = machine().add<ModuleId>(load(static_cast<const char*>(image))));
}

EXPORTED Status cuModuleUnload(ModuleId id) {
  CALL(kContext | kInfallible, machine().remove<Module>(id));
}

EXPORTED Status cuModuleGetFunction(FunctionId* function, ModuleId id, const char* name) {
  CALL(kContext, machine().find<Module>(id);
       require(std::strcmp(name, "run") == 0, "no such function");
       *function = std::bit_cast<FunctionId>(id));
}

EXPORTED Status cuLaunchKernel(FunctionId function, unsigned grid_x, unsigned grid_y,
                               unsigned grid_z, unsigned block_x, unsigned block_y,
                               unsigned block_z, unsigned shared_bytes, StreamId stream,
                               void** arguments, void** extra) {
  const KernelNodeParameters parameters{
      function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, arguments,
      extra};
  CALL(kContext, machine().enqueue(stream, kernel_work(parameters)));
}
// NOLINTEND(readability-identifier-naming)

}  // namespace cuda_double

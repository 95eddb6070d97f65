// Gathering and scattering single elements. Indices that are broadcast along the last axis move
// whole rows, which is how ScatterND and cache updates arrive.
#include <cmath>
#include <cstring>

#include "backends/cpu/kernels.h"
#include "backends/cpu/selection/selection.h"
#include "backends/reference/elements.h"

namespace oarlock::cpu {
namespace {

using reference::checked_index;

// A piece of a row of indices. `data` is the indexed tensor, at position 0 of the axis, and `items`
// are the elements that go to it or come from it. Steps are in elements.
struct Run {
  std::byte* data;
  const std::byte* indices;
  std::byte* items;
  int64_t data_step;
  int64_t index_step;
  int64_t item_step;
  int64_t axis_size;
  int64_t axis_stride;
  int64_t count;
};

using RunLoop = void (*)(const Run&);

struct Fetch {
  template <class T>
  static void apply(const T& data, T& item) {
    item = data;
  }
};
struct Replace {
  template <class T>
  static void apply(T& data, T item) {
    data = item;
  }
};
struct Add {
  template <class T>
  static void apply(T& data, T item) {
    data = reference::wrapping_add(data, item);
  }
};
struct Multiply {
  template <class T>
  static void apply(T& data, T item) {
    data = reference::wrapping_mul(data, item);
  }
};
template <bool kLargest>
struct Extreme {
  template <class T>
  static void apply(T& data, T item) {
    if ((kLargest ? item > data : item < data) || std::isnan(item)) data = item;
  }
};

template <class Action, class T, class Index>
void run_loop(const Run& shared) {
  const Run run = shared;  // A copy, which no store can change.
  auto* data = reinterpret_cast<T*>(run.data);
  auto* items = reinterpret_cast<T*>(run.items);
  const auto* indices = reinterpret_cast<const Index*>(run.indices);
  if (run.index_step != 0 || run.data_step != 1 || run.item_step != 1) {
    for (int64_t i = 0; i < run.count; ++i) {
      int64_t position = indices[i * run.index_step];
      if (static_cast<uint64_t>(position) >= static_cast<uint64_t>(run.axis_size)) [[unlikely]] {
        position = checked_index(position, run.axis_size);
      }
      Action::apply(data[position * run.axis_stride + i * run.data_step], items[i * run.item_step]);
    }
    return;
  }
  data += checked_index(*indices, run.axis_size) * run.axis_stride;
  if constexpr (std::is_same_v<Action, Fetch>) {
    std::memcpy(items, data, run.count * sizeof(T));
  } else if constexpr (std::is_same_v<Action, Replace>) {
    std::memcpy(data, items, run.count * sizeof(T));
  } else {
    for (int64_t i = 0; i < run.count; ++i) Action::apply(data[i], items[i]);
  }
}

template <class Action, class T>
RunLoop loop_for(DType index) {
  return index == DType::kInt64 ? run_loop<Action, T, int64_t> : run_loop<Action, T, int32_t>;
}

template <class Action>
RunLoop moving_loop(const KernelRequest& request) {
  return visit_width(request.inputs[0],
                     [&]<class T>(T) { return loop_for<Action, T>(request.inputs[1]); });
}

template <class T>
RunLoop reducing_loop(std::string_view reduction, DType index) {
  if (reduction == "add") return loop_for<Add, T>(index);
  if (reduction == "mul") return loop_for<Multiply, T>(index);
  if (reduction == "min") return loop_for<Extreme<false>, T>(index);
  return reduction == "max" ? loop_for<Extreme<true>, T>(index) : nullptr;
}

struct Operand {
  const Layout& layout;
  const std::byte* first;

  // The loops write only to whichever of the data and the items is the output.
  std::byte* at(int64_t offset) const {
    return const_cast<std::byte*>(first) + offset * static_cast<int64_t>(size_of(layout.dtype));
  }
};

// Applies `loop` to the indices numbered [begin, end) in row-major order.
void for_each_run(RunLoop loop, int axis, const Operand& data, const Operand& indices,
                  const Operand& items, int64_t begin, int64_t end) {
  if (begin == end) return;
  const Shape& shape = indices.layout.shape;
  const int last = indices.layout.rank() - 1;
  Run run{};
  run.data_step = axis == last ? 0 : data.layout.strides[last];
  run.index_step = indices.layout.strides[last];
  run.item_step = items.layout.strides[last];
  run.axis_size = data.layout.shape[axis];
  run.axis_stride = data.layout.strides[axis];
  Shape position(shape.size());
  for (int64_t a = last, rest = begin; a >= 0; rest /= shape[a--]) position[a] = rest % shape[a];
  for (; begin < end; begin += run.count) {
    int64_t offsets[3] = {};
    for (int a = 0; a <= last; ++a) {
      offsets[0] += a == axis ? 0 : position[a] * data.layout.strides[a];
      offsets[1] += position[a] * indices.layout.strides[a];
      offsets[2] += position[a] * items.layout.strides[a];
    }
    run.data = data.at(offsets[0]);
    run.indices = indices.at(offsets[1]);
    run.items = items.at(offsets[2]);
    run.count = std::min(end - begin, shape[last] - position[last]);
    loop(run);
    position[last] = shape[last] - 1;
    reference::next_index(position, shape);
  }
}

double nanoseconds_for(const Layout& indices, DType dtype) {
  const bool moves_rows = indices.stride(-1) == 0;
  const double each = moves_rows ? 2 * kByteCost * static_cast<double>(size_of(dtype)) : 0.8;
  return each * static_cast<double>(indices.count());
}

class GatherElements final : public CpuKernel {
 public:
  explicit GatherElements(const KernelRequest& request)
      : CpuKernel("gather_elements"),
        axis_(static_cast<int>(request.op.attributes.integer("axis"))),
        loop_(moving_loop<Fetch>(request)) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& indices = shapes.inputs[1];
    split_ = {indices.count(), nanoseconds_for(indices, shapes.outputs[0].dtype), shapes.threads};
    return split_.plan(0);
  }

  void run(const KernelArgs& args) override {
    const KernelShapes& shapes = args.shapes;
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int) {
      for_each_run(loop_, axis_, {shapes.inputs[0], args.in(0)}, {shapes.inputs[1], args.in(1)},
                   {shapes.outputs[0], args.out()}, begin, end);
    });
  }

 private:
  int axis_;
  RunLoop loop_;
  WorkSplit split_;
};

class ScatterElements final : public CpuKernel {
 public:
  ScatterElements(int axis, RunLoop loop)
      : CpuKernel("scatter_elements"), axis_(axis), loop_(loop) {}

  // Only updates that differ before the axis go to different threads: they cannot collide.
  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& indices = shapes.inputs[1];
    const auto bytes = static_cast<int64_t>(shapes.outputs[0].bytes());
    copying_ = {bytes, 2 * kByteCost * static_cast<double>(bytes), shapes.threads};
    updating_ = {indices.count(0, axis_), nanoseconds_for(indices, shapes.outputs[0].dtype),
                 shapes.threads};
    return {.parallel = copying_.workers() > 1 || updating_.workers() > 1};
  }

  void run(const KernelArgs& args) override {
    const KernelShapes& shapes = args.shapes;
    copying_.run(args.parallel, [&](int64_t begin, int64_t end, int) {
      std::memcpy(args.out() + begin, args.in(0) + begin, end - begin);
    });
    const int64_t slab = shapes.inputs[1].count(axis_, shapes.inputs[1].rank());
    updating_.run(args.parallel, [&](int64_t begin, int64_t end, int) {
      for_each_run(loop_, axis_, {shapes.outputs[0], args.out()}, {shapes.inputs[1], args.in(1)},
                   {shapes.inputs[2], args.in(2)}, begin * slab, end * slab);
    });
  }

 private:
  int axis_;
  RunLoop loop_;
  WorkSplit copying_;
  WorkSplit updating_;
};

}  // namespace

std::unique_ptr<Kernel> create_gather_elements(const KernelRequest& request, Isa) {
  return std::make_unique<GatherElements>(request);
}

std::unique_ptr<Kernel> create_scatter_elements(const KernelRequest& request, Isa) {
  const std::string& reduction = request.op.attributes.text("reduction");
  RunLoop loop = nullptr;
  if (reduction == "none") {
    loop = moving_loop<Replace>(request);
  } else if (request.inputs[0] == DType::kFloat32) {
    loop = reducing_loop<float>(reduction, request.inputs[1]);
  } else if (request.inputs[0] == DType::kInt64) {
    loop = reducing_loop<int64_t>(reduction, request.inputs[1]);
  }
  if (!loop) return nullptr;
  return std::make_unique<ScatterElements>(request.op.attributes.integer("axis"), loop);
}

}  // namespace oarlock::cpu

// Non-maximum suppression. It works in float32, because whether an overlap that is just at the
// threshold counts depends on the rounding.
#include <algorithm>
#include <cmath>

#include "backends/reference/elements.h"
#include "backends/reference/kernels.h"

namespace oarlock::reference {
namespace {

struct Box {
  explicit Box(const float* corners)
      : top(std::min(corners[0], corners[2])),
        left(std::min(corners[1], corners[3])),
        bottom(std::max(corners[0], corners[2])),
        right(std::max(corners[1], corners[3])) {}

  float area() const { return (bottom - top) * (right - left); }

  float top;
  float left;
  float bottom;
  float right;
};

bool overlap_exceeds(const Box& a, const Box& b, float threshold) {
  const float width = std::min(a.right, b.right) - std::max(a.left, b.left);
  const float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  const float shared = width * height;
  return width > 0 && height > 0 && shared / (a.area() + b.area() - shared) > threshold;
}

}  // namespace

void run_suppress_boxes(const Operation&, const KernelArgs& args) {
  const int64_t classes = args.shapes.inputs[1].dim(1);
  const int64_t box_count = args.shapes.inputs[1].dim(2);
  const int64_t limit = args.shapes.dims[0];
  const float overlap = *args.in<float>(2);
  const float* threshold = args.inputs.size() > 3 ? args.in<float>(3) : nullptr;

  std::vector<int64_t> rows;
  std::vector<std::pair<float, int64_t>> candidates;  // Negated positions, so the first wins a tie.
  std::vector<Box> selected;
  for (int64_t line = 0; line < args.shapes.inputs[1].count(0, 2) && limit > 0; ++line) {
    const float* boxes = args.in<float>(0) + line / classes * box_count * 4;
    const float* scores = args.in<float>(1) + line * box_count;
    candidates.clear();
    selected.clear();
    for (int64_t i = 0; i < box_count; ++i) {
      if (threshold ? scores[i] > *threshold : !std::isnan(scores[i])) {
        candidates.emplace_back(scores[i], -i);
      }
    }
    std::make_heap(candidates.begin(), candidates.end());
    for (; !candidates.empty() && std::ssize(selected) < limit; candidates.pop_back()) {
      args.parallel.check_stop();
      std::pop_heap(candidates.begin(), candidates.end());
      const int64_t position = -candidates.back().second;
      const Box box(boxes + position * 4);
      const auto hides = [&](const Box& other) { return overlap_exceeds(box, other, overlap); };
      if (std::ranges::any_of(selected, hides)) continue;
      selected.push_back(box);
      rows.insert(rows.end(), {line / classes, line % classes, position});
    }
  }
  *args.out<int64_t>(1) = std::ssize(rows) / 3;
  rows.resize(args.shapes.outputs[0].count());
  write_output(args, rows);
}

}  // namespace oarlock::reference

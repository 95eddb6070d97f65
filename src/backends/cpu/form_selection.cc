#include "backends/cpu/form_selection.h"

#include <algorithm>
#include <cmath>

namespace oarlock::cpu {
namespace {

constexpr int32_t kUnbound = -1;

class Matcher {
 public:
  explicit Matcher(const ScalarProgram& program) : code_(program.code), uses_(code_.size()) {
    for (const ScalarInstruction& instruction : code_) {
      for (int i = 0; i < arity_of(instruction.op); ++i) ++uses_[instruction.operands[i]];
    }
  }

  bool match(const MapForm& form, int32_t root, SelectedForm& selected) {
    root_ = root;
    state_.next = form.pattern.data();
    state_.operands.fill(kUnbound);
    if (!match_node(root)) return false;
    selected = {root, form.loop, 0, state_.operands};
    // A form may skip operand numbers; those get any value that it does use.
    for (int i = 0; i < kMaxLoopOperands; ++i) {
      if (selected.operands[i] != kUnbound) selected.operand_count = i + 1;
    }
    std::ranges::replace(selected.operands, kUnbound, state_.operands[0]);
    return true;
  }

 private:
  struct State {
    const PatternNode* next = nullptr;
    std::array<int32_t, kMaxLoopOperands> operands{};
  };

  // Recurses as deep as the pattern goes.
  bool match_node(int32_t index) {
    const PatternNode& node = *state_.next++;
    const ScalarInstruction& instruction = code_[index];
    if (instruction.dtype != node.dtype) return false;
    if (node.op != ScalarOp::kInput && node.op != instruction.op) return false;
    if (node.op == ScalarOp::kConstant && std::isnan(instruction.constant_value())) return false;
    if (arity_of(node.op) == 0) {
      int32_t& bound = state_.operands[node.operand];
      if (bound == kUnbound) bound = index;
      return bound == index;
    }
    if (index != root_ && uses_[index] != 1) return false;

    const State before = state_;
    const auto operands = std::span(instruction.operands).first(arity_of(node.op));
    if (std::ranges::all_of(operands, [&](int32_t operand) { return match_node(operand); }))
      return true;
    if (node.op != ScalarOp::kAdd && node.op != ScalarOp::kMul) return false;
    state_ = before;
    return match_node(operands[1]) && match_node(operands[0]);
  }

  const std::vector<ScalarInstruction>& code_;
  std::vector<int32_t> uses_;
  int32_t root_ = 0;
  State state_;
};

}  // namespace

std::vector<SelectedForm> select_forms(const ScalarProgram& program,
                                       std::span<const MapForm> forms) {
  Matcher matcher(program);
  std::vector<SelectedForm> selection;
  std::vector<bool> needed(program.code.size());
  needed.back() = true;
  for (auto index = static_cast<int32_t>(program.code.size()) - 1; index >= 0; --index) {
    const ScalarInstruction& instruction = program.code[index];
    if (!needed[index] || arity_of(instruction.op) == 0) continue;
    SelectedForm best{index, nullptr, arity_of(instruction.op)};
    std::ranges::copy(instruction.operands, best.operands.begin());
    size_t best_size = 0;
    for (const MapForm& form : forms) {
      // Of two that are as large, the later is the more special.
      if (form.pattern.size() >= best_size && matcher.match(form, index, best)) {
        best_size = form.pattern.size();
      }
    }
    for (int i = 0; i < best.operand_count; ++i) needed[best.operands[i]] = true;
    selection.push_back(best);
  }
  std::ranges::reverse(selection);
  return selection;
}

}  // namespace oarlock::cpu

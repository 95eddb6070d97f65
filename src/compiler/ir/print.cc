// The IR's text form. Values are numbered in order of appearance, so it is stable across passes.
#include "base/text.h"
#include "compiler/ir/ir.h"
#include "program/primitives/placement.h"

namespace oarlock::ir {
namespace {

class Printer {
 public:
  explicit Printer(const Module& module) : module_(module) {}

  std::string finish() { return std::move(text_); }

  void print_block(std::string_view title, const Block& block, int depth) {
    const std::string indent(size_t{2} * depth, ' ');
    text_ += fmt::format("{}{}({}) {{\n", indent, title, definitions(block.parameters));
    for (const Node* node : block.nodes) print_node(*node, depth + 1);
    text_ += fmt::format("{0}  return {1}\n{0}}}\n", indent, uses(block.results));
  }

 private:
  void print_node(const Node& node, int depth) {
    text_.append(size_t{2} * depth, ' ');
    if (!node.outputs.empty()) text_ += definitions(node.outputs) + " = ";
    text_ += fmt::format("{}({})", node.op.primitive->name, uses(node.inputs));
    if (!node.attributes().entries().empty()) text_ += " " + to_string(node.attributes());
    if (!node.dims.empty()) text_ += " dims=" + to_string(node.dims);
    if (!node.defines.empty()) text_ += fmt::format(" defines=[s{}]", join(node.defines, ", s"));
    if (node.on_device != kUnmarked)
      text_ += " on_device=" + module_.targets[node.on_device].device;
    if (module_.is_placed && (!node.op.primitive->has(kIsControl) || node.is(prim::kToDevice)))
      text_ += " on " + module_.targets[node.device].device;
    text_ += '\n';
    for (const Block& block : node.blocks) print_block("block", block, depth + 1);
  }

  std::string name_of(Val value) {
    constexpr int64_t kLongestShown = 8;
    if (!value->constant)
      return fmt::format("%{}", numbers_.emplace(value, numbers_.size()).first->second);
    const Tensor& tensor = value->constant->tensor;
    if (!value->constant->name.empty()) return "@" + value->constant->name;
    if (tensor.count() > kLongestShown || tensor.dtype() == DType::kString)
      return to_string(value->type);
    const auto number = [](double element) { return fmt::format("{:g}", element); };
    return fmt::format("{}{{{}}}", to_string(value->type), join(tensor.to_doubles(), ", ", number));
  }

  std::string uses(const Vals& values) {
    return join(values, ", ", [&](Val value) { return name_of(value); });
  }

  std::string definitions(const Vals& values) {
    return join(values, ", ",
                [&](Val value) { return name_of(value) + ": " + to_string(value->type); });
  }

  const Module& module_;
  std::string text_;
  std::unordered_map<Val, size_t> numbers_;
};

}  // namespace

std::string to_string(const Module& module) {
  Printer printer(module);
  if (!module.prepare.nodes.empty()) printer.print_block("prepare", module.prepare, 0);
  printer.print_block("main", module.main, 0);
  return printer.finish();
}

}  // namespace oarlock::ir

// However many steps lead from one 8-bit tensor to another, there are only 256 results.
#include <numeric>

#include "compiler/ir/byte_products.h"
#include "compiler/passes/integer_convs.h"
#include "compiler/passes/rewriter.h"
#include "program/primitives/integer_conv.h"
#include "program/primitives/math.h"

namespace oarlock::passes {
namespace {

// Shorter programs, such as a Relu or a change of sign, are quicker than a lookup.
constexpr size_t kFewestInstructions = 8;

Val every_code(ir::Builder& b, DType dtype) {
  Ints codes(256);
  std::iota(codes.begin(), codes.end(), 0);
  return b.cast(b.constant(Tensor::from_ints(DType::kUInt8, {256}, codes)), dtype);
}

Val tabulate(Rewriter& rewriter, Node& node) {
  ir::Builder& b = rewriter.b;
  if (!node.is(prim::kMap) || node.output()->is_static || !prim::is_byte(node.output()->dtype()) ||
      !ir::builds_for_cpu(b)) {
    return nullptr;
  }
  const ScalarProgram& program = node.attributes().program("program");
  if (program.code.size() < kFewestInstructions || program.may_fail()) return nullptr;
  Val codes = nullptr;
  Vals inputs = node.inputs;
  for (Val& input : inputs) {
    if (input->is_static && input->type.count() == 1) {
      input = b.reshape(input, {});
    } else if (!codes && prim::is_byte(input->dtype()) &&
               input->shape() == node.output()->shape()) {
      codes = std::exchange(input, every_code(b, input->dtype()));
    } else {
      return nullptr;
    }
  }
  return b.apply(prim::kByteLookup, {codes, b.map(program, std::move(inputs))});
}

}  // namespace

void tabulate_byte_maps(ir::Module& module) { Rewriter::run(module, &tabulate); }

}  // namespace oarlock::passes

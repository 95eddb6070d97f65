// A graph's inputs and outputs: between what the file declares and what the IR knows.
#pragma once

#include <map>

#include "compiler/ir/ir.h"
#include "program/program.h"

namespace oarlock {

// Gives the number of inputs without an initializer.
size_t move_defaulted_inputs_last(SourceGraph& graph);

// These apply the caller's options, so a name or size that does not fit is an input error.
void fix_shapes(SourceGraph& graph, const std::map<std::string, Ints>& shapes);
void keep_values(SourceGraph& graph, const std::vector<std::string>& names);

// Gives axes that are declared under one name one symbol.
class NamedSizes {
 public:
  explicit NamedSizes(ir::Module& module) : module_(module) {}

  Type type_of(const DeclaredType& declared);
  // An inferred type in the file's terms, with the gaps filled from its declaration.
  DeclaredType describe(const Type& type, const DeclaredType& declared) const;

 private:
  ir::Module& module_;
  std::unordered_map<std::string, Dim> symbols_;
  std::unordered_map<SymbolId, std::string> names_;
};

// The axes of the parameters that share a symbol.
std::vector<AxisPair> find_assumptions(const ir::Vals& parameters);

}  // namespace oarlock

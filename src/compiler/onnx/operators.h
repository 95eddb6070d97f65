// The table of ONNX operators. Immutable, so any thread may read it.
#pragma once

#include <string>
#include <vector>

#include "compiler/onnx/lowering.h"
#include "program/custom_call.h"

namespace oarlock::onnx {

// Sorted by domain, then by name.
const std::vector<OperatorRow>& all_operators();

// Null if there is none.
const OperatorRow* find_operator(std::string_view domain, std::string_view name);

// One line for each operator or attribute that the graph or its subgraphs use and Oarlock lacks,
// with how often and where first.
std::vector<std::string> find_unsupported(const SourceGraph& graph, const CustomInferences& custom);

// To end a message with.
constexpr std::string_view kHowToRegister =
    "supply them with oarlock.register_operator, or oarlock_register_operator in C";

}  // namespace oarlock::onnx

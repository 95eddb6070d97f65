// How a program calls an operator that the application has registered. It holds only the name:
//
//   custom:DOMAIN.NAME(node, promises, tensor attributes..., inputs...) -> a list of the outputs
//
// Omitted inputs are left out. Saved programs hold such calls, so the encodings cannot change.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/value.h"
#include "program/source_graph.h"

namespace oarlock {

constexpr std::string_view kCustomPrefix = "custom:";

inline bool is_custom_function(std::string_view name) { return name.starts_with(kCustomPrefix); }

// "com.example.Scale", or "Scale" in the default domain.
std::string qualified_name(std::string_view domain, std::string_view op_type);

// Gives the types of a node's first outputs from those of its inputs, of which an omitted one has
// none. An input's size that is not fixed has a name, which an output may share. An output without
// an element type is not known before a run. Called from any thread, perhaps several times a node.
using CustomInference = std::function<std::vector<DeclaredType>(
    const SourceNode& node, std::span<const std::optional<DeclaredType>> inputs)>;
// By qualified name. The function is empty for an operator that cannot tell.
using CustomInferences = std::map<std::string, CustomInference, std::less<>>;

// What the code after a call relies on, for one output.
struct Promise {
  struct Size {
    int64_t input = -1;  // Of the node. If it is -1, `value` is the size itself, or -1 for any.
    int64_t value = -1;  // The axis of that input.
  };

  DType dtype = DType::kUnknown;  // Unknown: any value will do.
  bool ranked = false;
  std::vector<Size> shape;
};

// Tensor attributes keep only their names.
Tensor encode_custom_node(const SourceNode& node);
Tensor encode_promises(std::span<const Promise> promises);

// These take any host tensor, and throw a model error for one that is malformed.
SourceNode decode_custom_node(const Tensor& encoded);
std::string_view name_of_custom_node(const Tensor& encoded);
// Throws a model error unless `outputs` keep the promises.
void check_promises(const Tensor& encoded, std::span<const Value> inputs,
                    std::span<const Value> outputs);

}  // namespace oarlock

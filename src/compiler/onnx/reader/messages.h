// The messages of a model, each parsed one level deep. Views point into the model's bytes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace oarlock::onnx {

using Views = std::vector<std::string_view>;
// Versions by domain. Here as everywhere, the default domain is the empty one.
using Opsets = std::map<std::string, int>;
// Domain, name and overload.
using FunctionKey = std::tuple<std::string_view, std::string_view, std::string_view>;

struct AttributeMessage {
  std::string_view name;
  std::string_view reference;  // In a function: the attribute of the call that this stands for.
  std::string_view whole;
};

struct AttributeValue {
  // AttributeProto.AttributeType.
  enum Kind : int64_t {
    kUndefined = 0,
    kFloat = 1,
    kInt = 2,
    kString = 3,
    kTensor = 4,
    kGraph = 5,
    kFloats = 6,
    kInts = 7,
    kStrings = 8,
    kSparseTensor = 11,
    kType = 13,
  };

  int64_t kind = kUndefined;
  double number = 0;
  int64_t integer = 0;
  std::string_view bytes;
  std::vector<double> numbers;
  std::vector<int64_t> integers;
  std::vector<std::string> strings;
};

struct NodeMessage {
  std::string_view name;
  std::string_view domain;
  std::string_view op_type;
  std::string_view overload;
  Views inputs;
  Views outputs;
  std::vector<AttributeMessage> attributes;
};

struct FunctionMessage {
  Views inputs;
  Views outputs;
  std::vector<AttributeMessage> defaults;
  Views nodes;
  Opsets opsets;
};

struct ModelMessage {
  std::optional<std::string_view> graph;
  Opsets opsets;
  std::map<FunctionKey, FunctionMessage> functions;
  std::map<std::string, std::string> metadata;
};

AttributeValue parse_attribute(std::string_view message);
NodeMessage parse_node(std::string_view message);
ModelMessage parse_model(std::string_view message);

}  // namespace oarlock::onnx

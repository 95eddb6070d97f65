// The activation functions that recurrent and fused operators name in their attributes.
#pragma once

#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {

class Activation {
 public:
  // Case does not matter. An unknown name is a model error.
  explicit Activation(std::string_view name);

  // Each moves the parameter off the front of a list, if this function has it and the list is not
  // empty. Otherwise the default stays.
  void take_alpha(std::span<const double>& values);
  void take_beta(std::span<const double>& values);

  // `name` is in lower case.
  bool is(std::string_view name) const;
  Val apply(Builder& b, Val x) const;

  struct Definition;

 private:
  const Definition* definition_;
  double alpha_;
  double beta_;
};

}  // namespace oarlock::onnx

// The families of operators, a file each. Only operators.cc includes this.
#pragma once

#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {

OperatorRows activation_operators();
OperatorRows cast_operators();
OperatorRows control_operators();
OperatorRows convolution_operators();
OperatorRows einsum_operators();
OperatorRows elementwise_operators();
OperatorRows feature_operators();
OperatorRows generator_operators();
OperatorRows indexing_operators();
OperatorRows integer_product_operators();
OperatorRows loss_operators();
OperatorRows matrix_operators();
OperatorRows normalization_operators();
OperatorRows ordering_operators();
OperatorRows pooling_operators();
OperatorRows quantization_operators();
OperatorRows random_operators();
OperatorRows reduction_operators();
OperatorRows reshaping_operators();
OperatorRows slicing_operators();
OperatorRows string_operators();

// clang-format off
constexpr OperatorRows (*kFamilies[])() = {
    activation_operators,
    cast_operators,
    control_operators,
    convolution_operators,
    einsum_operators,
    elementwise_operators,
    feature_operators,
    generator_operators,
    indexing_operators,
    integer_product_operators,
    loss_operators,
    matrix_operators,
    normalization_operators,
    ordering_operators,
    pooling_operators,
    quantization_operators,
    random_operators,
    reduction_operators,
    reshaping_operators,
    slicing_operators,
    string_operators,
};
// clang-format on

}  // namespace oarlock::onnx

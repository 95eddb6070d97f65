// The families of operators, a file each. Only operators.cc includes this.
#pragma once

#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {

OperatorRows activation_operators();
OperatorRows attention_operators();
OperatorRows cast_operators();
OperatorRows control_operators();
OperatorRows convolution_operators();
OperatorRows einsum_operators();
OperatorRows elementwise_operators();
OperatorRows experimental_operators();
OperatorRows feature_operators();
OperatorRows generator_operators();
OperatorRows indexing_operators();
OperatorRows integer_product_operators();
OperatorRows loss_operators();
OperatorRows matrix_operators();
OperatorRows microsoft_operators();
OperatorRows microsoft_attention_operators();
OperatorRows microsoft_block_operators();
OperatorRows microsoft_quantized_operators();
OperatorRows normalization_operators();
OperatorRows ordering_operators();
OperatorRows pooling_operators();
OperatorRows quantization_operators();
OperatorRows random_operators();
OperatorRows recurrent_operators();
OperatorRows reduction_operators();
OperatorRows reshaping_operators();
OperatorRows resize_operators();
OperatorRows sampling_operators();
OperatorRows scan_operators();
OperatorRows sequence_operators();
OperatorRows signal_operators();
OperatorRows slicing_operators();
OperatorRows stateful_operators();
OperatorRows string_operators();

// clang-format off
constexpr OperatorRows (*kFamilies[])() = {
    activation_operators,
    attention_operators,
    cast_operators,
    control_operators,
    convolution_operators,
    einsum_operators,
    elementwise_operators,
    experimental_operators,
    feature_operators,
    generator_operators,
    indexing_operators,
    integer_product_operators,
    loss_operators,
    matrix_operators,
    microsoft_operators,
    microsoft_attention_operators,
    microsoft_block_operators,
    microsoft_quantized_operators,
    normalization_operators,
    ordering_operators,
    pooling_operators,
    quantization_operators,
    random_operators,
    recurrent_operators,
    reduction_operators,
    reshaping_operators,
    resize_operators,
    sampling_operators,
    scan_operators,
    sequence_operators,
    signal_operators,
    slicing_operators,
    stateful_operators,
    string_operators,
};
// clang-format on

}  // namespace oarlock::onnx

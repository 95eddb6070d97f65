// Decodes the tensors and the types of an ONNX file.
#pragma once

#include "compiler/onnx/reader/storage.h"
#include "program/source_graph.h"

namespace oarlock::onnx {

// A TensorProto. One that is large and needs no decoding stays where it is stored.
Initializer read_tensor(std::string_view message, Storage& storage);

// A SparseTensorProto, made dense.
Initializer read_sparse_tensor(std::string_view message, Storage& storage);

// A TypeProto. What Oarlock has no values of, such as a map, is left undeclared.
DeclaredType read_type(std::string_view message);

}  // namespace oarlock::onnx

// Decodes the tensors and the types of an ONNX file.
#pragma once

#include "compiler/onnx/reader/storage.h"
#include "program/source_graph.h"

namespace oarlock::onnx {

// A TensorProto. One that is large and needs no decoding stays where it is stored.
Initializer read_tensor(std::string_view message, Storage& storage);

// The same, but a large one of narrow elements is lazy: unpacked, they take a byte each.
Initializer read_initializer(std::string_view message, Storage& storage);

// A SparseTensorProto, made dense. `made_dense` counts the bytes of all those of a model.
Initializer read_sparse_tensor(std::string_view message, Storage& storage, size_t& made_dense);

// A TypeProto. What Oarlock has no values of, such as a map, is left undeclared.
DeclaredType read_type(std::string_view message);

}  // namespace oarlock::onnx

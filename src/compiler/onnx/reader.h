// Reads an ONNX file into a source graph: checked, in order, with its functions inlined.
// Whatever is wrong with the file is a model error that names it. Thread-safe.
#pragma once

#include <map>
#include <span>
#include <string>

#include "program/source_graph.h"

namespace oarlock::onnx {

// Large tensors stay in the mapped file, or in those of its external data.
SourceModel read_model_file(const std::string& path);

// Large tensors stay in `bytes`, and hold on to it. There can be no external data.
SourceModel read_model_bytes(const Ref<Buffer>& bytes);

// The files of a model's external data, by the locations under which the model names them.
std::map<std::string, Ref<Buffer>> map_external_data(const std::string& path);

// A serialised TensorProto, as in the `.pb` files of ONNX's test data. It owns its memory.
Initializer read_tensor_file(const std::string& path);

}  // namespace oarlock::onnx

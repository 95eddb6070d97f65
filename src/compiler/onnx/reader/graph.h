// Reads a model's graph and its subgraphs, inlining the model's functions.
#pragma once

#include "compiler/onnx/reader/messages.h"
#include "compiler/onnx/reader/storage.h"
#include "program/source_graph.h"

namespace oarlock::onnx {

struct NamedGraph {
  std::shared_ptr<const SourceGraph> graph;
  std::string name;
};

// The model must have a graph.
NamedGraph read_main_graph(const ModelMessage& model, Storage& storage);

}  // namespace oarlock::onnx

// Source graphs and declared types, as a file holds them.
#pragma once

#include "program/format/tensors.h"

namespace oarlock::format {

Message encode_declaration(const Declaration& declaration);
Declaration decode_declaration(std::string_view bytes);

// `is_rare` is passed on for the graph's tensors.
Message encode_graph(const SourceGraph& graph, TensorWriter& tensors, bool is_rare);
// Throws a model error unless the graph has all the properties that source_graph.h states.
std::shared_ptr<const SourceGraph> decode_graph(std::string_view bytes,
                                                const TensorReader& tensors);

}  // namespace oarlock::format

// What the commands' reports share.
#pragma once

#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "core/value.h"
#include "program/source_graph.h"

namespace oarlock::cli {

using Json = nlohmann::ordered_json;

void print_json(const Json& json);

// Indented, with the columns aligned.
void print_rows(const std::vector<std::vector<std::string>>& rows);

// "float32[1, 3]", "a sequence of 2" or "none".
std::string type_text(const Value& value);

// "1.5 MiB".
std::string size_text(size_t bytes);

Json shape_json(std::span<const int64_t> shape);

// The type of each input that is fed, by name.
Json inputs_json(std::span<const Declaration> declarations, std::span<const Value> inputs);
std::string inputs_text(std::span<const Declaration> declarations, std::span<const Value> inputs);

}  // namespace oarlock::cli

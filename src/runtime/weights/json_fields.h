// Reading JSON that cannot be trusted. Each fault is a model error that names the field.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "core/layout.h"

namespace oarlock::json_fields {

using Json = nlohmann::json;

// Holds a tree, and frees it without allocating. The library's destructor allocates for any array
// or object that has items, and ends the process if that fails. So use these only by reference.
struct Document {
  Document() = default;
  Document(Document&&) = default;
  ~Document();

  Json root;
};

Document parse_json(std::string_view text);

// The type `discarded` stands for any.
const Json& member(const Json& object, std::string_view key, Json::value_t type);

std::string text_in(const Json& object, std::string_view key);
// Empty if it is absent or null.
std::string optional_text_in(const Json& object, std::string_view key);

// Whole numbers from 0.
int64_t size_in(const Json& object, std::string_view key);
Shape sizes_in(const Json& object, std::string_view key);

}  // namespace oarlock::json_fields

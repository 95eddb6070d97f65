#include "runtime/weights/json_fields.h"

#include <cmath>
#include <utility>
#include <vector>

#include "base/math.h"

namespace oarlock::json_fields {
namespace {

// Python writes these into metadata, though JSON has no such numbers. They become null.
size_t leading_non_finite(std::string_view text) {
  for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
    if (text.starts_with(word)) return word.size();
  }
  return 0;
}

// Freeing and printing JSON recurse, so its depth is bounded here too.
std::string to_strict_json(std::string_view text) {
  constexpr int kDeepest = 200;
  std::string strict;
  int depth = 0;
  bool in_string = false;
  while (!text.empty()) {
    const char next = text[0];
    const size_t skipped = in_string ? 0 : leading_non_finite(text);
    const std::string_view token = text.substr(0, in_string && next == '\\' ? 2 : 1);
    strict += skipped ? "null" : token;
    text.remove_prefix(skipped ? skipped : token.size());
    in_string ^= next == '"';
    if (!in_string) depth += (next == '[' || next == '{') - (next == ']' || next == '}');
    if (depth > kDeepest) fail(ErrorKind::kModel, "it is nested more than {} deep", kDeepest);
    if (depth < 0) break;  // The parser says what is wrong.
  }
  return strict;
}

void make_empty(Json& value) noexcept {
  if (!value.is_structured()) return;
  for (Json& item : value) make_empty(item);
  value.clear();
}

// Builds a tree where its owner can free it. Json::parse() would drop one that is half built.
class TreeBuilder final : public Json::json_sax_t {
 public:
  explicit TreeBuilder(Json& root) : next_(&root) {}

  bool null() override { return put(nullptr); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(number_integer_t value) override { return put(value); }
  bool number_unsigned(number_unsigned_t value) override { return put(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return put(value); }
  bool string(string_t& value) override { return put(value); }
  bool binary(binary_t& /*value*/) override { return false; }  // Text has none.
  bool start_object(size_t /*size*/) override { return open(Json::value_t::object); }
  bool start_array(size_t /*size*/) override { return open(Json::value_t::array); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    next_ = &open_.back()->get_ref<Json::object_t&>()[name];
    make_empty(*next_);  // Of a name that is repeated, the last value counts.
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    // Without the library's prefix, or its quotation of bytes that may not be text.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(' ') + 1);
    fail(ErrorKind::kModel, "it is not valid JSON: {}",
         reason.substr(0, reason.find("; last read")));
  }

 private:
  bool put(Json value) {
    if (!open_.empty() && open_.back()->is_array())
      next_ = &open_.back()->get_ref<Json::array_t&>().emplace_back();
    *next_ = std::move(value);
    return true;
  }

  bool open(Json::value_t type) {
    put(type);
    open_.push_back(next_);
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  Json* next_;
  std::vector<Json*> open_;
};

std::string excerpt(const Json& value) { return value.dump(-1, ' ', true).substr(0, 60); }

int64_t to_size(const Json& value, std::string_view key) {
  if (value.is_number_unsigned() && value.get<uint64_t>() <= uint64_t{kInt64Max}) return value;
  // A program that knows only doubles may write 4.0.
  constexpr double kLargestExact = 0x1p53;
  if (value.is_number_float()) {
    const double number = value;
    if (number >= 0 && number <= kLargestExact && number == std::floor(number))
      return static_cast<int64_t>(number);
  }
  fail(ErrorKind::kModel, "'{}' is {}: expected a whole number from 0, not {}", key,
       value.is_number() ? "out of range" : "not a number", excerpt(value));
}

}  // namespace

Document::~Document() { make_empty(root); }

Document parse_json(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    fail(ErrorKind::kModel, "it is in UTF-16; save it as UTF-8");
  Document document;
  TreeBuilder builder(document.root);
  Json::sax_parse(to_strict_json(text), &builder);
  return document;
}

const Json& member(const Json& object, std::string_view key, Json::value_t type) {
  if (!object.is_object()) fail(ErrorKind::kModel, "expected an object, not {}", excerpt(object));
  const auto found = object.find(key);
  if (found == object.end()) fail(ErrorKind::kModel, "'{}' is missing", key);
  if (type != Json::value_t::discarded && found->type() != type) {
    fail(ErrorKind::kModel, "'{}' must be of type {}, but is {}", key, Json(type).type_name(),
         excerpt(*found));
  }
  return *found;
}

std::string text_in(const Json& object, std::string_view key) {
  return member(object, key, Json::value_t::string);
}

std::string optional_text_in(const Json& object, std::string_view key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? "" : text_in(object, key);
}

int64_t size_in(const Json& object, std::string_view key) {
  return to_size(member(object, key, Json::value_t::discarded), key);
}

Shape sizes_in(const Json& object, std::string_view key) {
  Shape sizes;
  for (const Json& size : member(object, key, Json::value_t::array))
    sizes.push_back(to_size(size, key));
  return sizes;
}

}  // namespace oarlock::json_fields

#include "tests/c_api/support.h"

#include <cstdlib>
#include <protozero/pbf_writer.hpp>

namespace oarlock::test {
namespace {

std::string text(uint32_t tag, const std::string& value) {
  std::string field;
  protozero::pbf_writer(field).add_bytes(tag, value);
  return field;
}

std::string number(uint32_t tag, int64_t value) {
  std::string field;
  protozero::pbf_writer(field).add_int64(tag, value);
  return field;
}

std::string attribute_of(const std::string& name, int kind, const std::string& value) {
  return text(5, text(1, name) + number(20, kind) + value);
}

std::string tensor_of(const Floats& values, const Shape& shape) {
  std::string fields = number(2, OARLOCK_FLOAT32);
  for (const int64_t size : shape) fields += number(1, size);
  return fields +
         text(9, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
}

std::string tensor_type(oarlock_dtype dtype, const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += text(1, size < 0 ? text(2, "n") : number(1, size));
  return text(1, number(1, dtype) + text(2, sizes));
}

std::string input_of(const std::string& name, const std::string& type) {
  return text(11, text(1, name) + text(2, type));
}

}  // namespace

std::string attribute(const std::string& name, int64_t value) {
  return attribute_of(name, 2, number(3, value));
}

std::string attribute(const std::string& name, float value) {
  std::string field;
  protozero::pbf_writer(field).add_float(2, value);
  return attribute_of(name, 1, field);
}

std::string attribute(const std::string& name, const char* value) {
  return attribute_of(name, 3, text(4, value));
}

std::string attribute(const std::string& name, const Floats& tensor) {
  return attribute_of(name, 4, text(5, tensor_of(tensor, {std::ssize(tensor)})));
}

std::string subgraph(const std::string& name, const std::string& graph) {
  return attribute_of(name, 5, text(6, graph));
}

std::string node(const std::string& op, const Names& inputs, const Names& outputs,
                 const std::string& attributes) {
  const size_t dot = op.find('.');
  std::string fields = text(3, "to_" + outputs.at(0)) + text(4, op.substr(dot + 1)) + attributes;
  if (dot != std::string::npos) fields += text(7, op.substr(0, dot));
  for (const std::string& name : inputs) fields += text(1, name);
  for (const std::string& name : outputs) fields += text(2, name);
  return text(1, fields);
}

std::string input(const std::string& name, oarlock_dtype dtype, const Shape& shape) {
  return input_of(name, tensor_type(dtype, shape));
}

std::string sequence_input(const std::string& name, oarlock_dtype dtype) {
  return input_of(name, text(4, text(1, text(1, number(1, dtype)))));
}

std::string optional_input(const std::string& name, oarlock_dtype dtype, const Shape& shape) {
  return input_of(name, text(9, text(1, tensor_type(dtype, shape))));
}

std::string output(const std::string& name) { return text(12, text(1, name)); }

std::string weight(const std::string& name, const Floats& values, const Shape& shape) {
  return text(5, tensor_of(values, shape) + text(8, name));
}

std::string model_of(const std::string& graph) {
  return number(1, 10) + text(8, number(2, 21)) + text(7, graph) +
         text(14, text(1, "author") + text(2, "the test"));
}

Session open(const std::string& graph, const Options& options) {
  const std::string model = model_of(graph);
  return {model.data(), model.size(), options};
}

std::string scaling_graph() {
  return input("x", OARLOCK_FLOAT32, {-1, 2}) + weight("w", {2, 3}, {2}) +
         node("Mul", {"x", "w"}, {"y"}) + output("y");
}

std::string counting_graph() {
  const std::string body = input("i", OARLOCK_INT64, {}) + input("go", OARLOCK_BOOL, {}) +
                           input("a", OARLOCK_FLOAT32, {1}) + node("Identity", {"go"}, {"on"}) +
                           node("Add", {"a", "one"}, {"b"}) + output("on") + output("b");
  return input("trips", OARLOCK_INT64, {}) + weight("zero", {0}, {1}) + weight("one", {1}, {1}) +
         node("Loop", {"trips", "", "zero"}, {"count"}, subgraph("body", body)) + output("count");
}

Value floats(const Floats& values, const Shape& shape) {
  return Value::borrow(values.data(), shape).copy();
}

Folder::Folder() {
  std::string pattern = std::filesystem::temp_directory_path() / "oarlock-test-XXXXXX";
  if (!mkdtemp(pattern.data())) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

Folder::~Folder() { std::filesystem::remove_all(path_); }

::testing::AssertionResult fails(oarlock_status actual, oarlock_status expected,
                                 std::string_view part_of_message) {
  if (actual == OARLOCK_OK) return ::testing::AssertionFailure() << "it succeeded";
  const std::string message = oarlock_error_message();
  if (actual == expected && message.find(part_of_message) != std::string::npos)
    return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "it failed with status " << actual << ": " << message;
}

}  // namespace oarlock::test

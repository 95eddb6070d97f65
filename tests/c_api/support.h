// For tests that see only the public headers: small ONNX files, and checks of failures.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <oarlock/oarlock.hpp>
#include <string>
#include <vector>

namespace oarlock::test {

using Floats = std::vector<float>;
using Names = std::vector<std::string>;

// Each gives fields of a protobuf message, which + joins. First those of a node:
std::string attribute(const std::string& name, int64_t value);
std::string attribute(const std::string& name, float value);
std::string attribute(const std::string& name, const char* value);
std::string attribute(const std::string& name, const Floats& tensor);
std::string subgraph(const std::string& name, const std::string& graph);
// Then those of a graph. An operator with a dot has a domain, and a negative size is named "n".
std::string node(const std::string& op, const Names& inputs, const Names& outputs,
                 const std::string& attributes = {});
std::string input(const std::string& name, oarlock_dtype dtype, const Shape& shape);
std::string sequence_input(const std::string& name, oarlock_dtype dtype);
std::string optional_input(const std::string& name, oarlock_dtype dtype, const Shape& shape);
std::string output(const std::string& name);
std::string weight(const std::string& name, const Floats& values, const Shape& shape);

std::string model_of(const std::string& graph);
Session open(const std::string& graph, const Options& options = {});

// y = x * w, for x of the shape [n, 2] and w = {2, 3}.
std::string scaling_graph();
// Takes the int64 scalar `trips`, and counts that far.
std::string counting_graph();
constexpr int64_t kForever = int64_t{1} << 62;

Value floats(const Floats& values, const Shape& shape);
inline Value floats(const Floats& values) { return floats(values, {std::ssize(values)}); }

// Removed with this object.
class Folder {
 public:
  Folder();
  ~Folder();
  std::string operator/(const char* name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

::testing::AssertionResult fails(oarlock_status actual, oarlock_status expected,
                                 std::string_view part_of_message);

}  // namespace oarlock::test

// For a call of a C function, and for a statement that throws.
#define EXPECT_STATUS(call, kind, text) \
  EXPECT_TRUE(::oarlock::test::fails(call, OARLOCK_##kind, text))
#define EXPECT_FAILURE(statement, kind, text) \
  EXPECT_STATUS(::oarlock::detail::status_of([&] { statement; }), kind, text)

// The names that saved files hold. One may be added to a list, but none may go or change meaning.
#include <gtest/gtest.h>

#include <sstream>
#include <string>
#include <vector>

#include "program/format/functions.h"
#include "program/format/operation.h"
#include "program/format/recovery.h"
#include "program/primitive_table.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "tests/expect_error.h"

namespace oarlock::format {
namespace {

std::vector<std::string> words(const std::string& text) {
  std::istringstream stream(text);
  std::vector<std::string> all;
  for (std::string word; stream >> word;) all.push_back(word);
  return all;
}

Function read_function(const Message& function) {
  const std::string bytes = Message().message(1, function).encoded();
  Fields field(bytes);
  field.next();
  return decode_function(field);
}

Region read_region(const Message& region) {
  return read_function(Message().message(4, region)).regions.at(0);
}

// The names are in the order of the enumerators.
template <class Read>
void expect_names(const std::string& names, Read read) {
  int value = 0;
  for (const std::string& name : words(names))
    EXPECT_EQ(static_cast<int>(read(name)), value++) << name;
  EXPECT_ERROR(read("other"), kModel, "'other'; a newer Oarlock may have it");
}

TEST(SavedNames, OfPrimitives) {
  const std::vector<std::string> names = words(
      "arg_reduce assembled_conv attention box_pool broadcast byte_lookup byte_matmul change_case "
      "check_range concat conv copy count_true cumulative decode_blocks determinant device_copy "
      "dynamic_quantize find_true flat_index format_number fourier from_dims gather "
      "gather_elements group_moments integer_conv integer_matmul iota join_strings "
      "linear_attention lookup map match_regex matmul narrow_matmul narrow_rows norm overlap_add "
      "pack_digits pad parse_number pool random recurrent reduce resample reshape sample "
      "scatter_elements separable_conv slice softmax split_strings suppress_boxes top_k transpose "
      "unique unpack_digits");
  for (const std::string& name : names) EXPECT_EQ(find_primitive(name).name, name);
  EXPECT_EQ(names.size(), all_primitives().size());
}

TEST(SavedNames, OfOpcodes) {
  expect_names(
      "load_constant load_global store_global store_constant share move clear set_slot increment "
      "size_of read_element read_scalar make_scalar to_device launch call invoke jump jump_if_zero "
      "jump_if_not_less fail return",
      [](const std::string& name) {
        return read_function(Message().message(2, Message().bytes(1, name))).code.at(0).opcode;
      });
}

TEST(SavedNames, OfKindsOfStorage) {
  expect_names("register global arena owned view", [](const std::string& name) {
    return read_region(Message().message(5, Message().bytes(3, name))).tensors.at(0).storage;
  });
}

TEST(SavedNames, OfOperationsOnSizes) {
  expect_names(
      "symbol add mul div min max equal less broadcast select", [](const std::string& name) {
        return read_region(Message().message(3, Message().bytes(1, name))).size_code.at(0).op;
      });
}

TEST(SavedNames, OfOperationsOnScalars) {
  int value = 0;
  for (const std::string& name :
       words("input constant cast saturating_cast bitcast select add sub mul div mod fmod pow min "
             "max neg abs sign equal less less_equal and or xor not shift_left shift_right floor "
             "ceil round sqrt exp log expm1 log1p sin cos tan asin acos atan sinh cosh tanh asinh "
             "acosh atanh erf sigmoid softplus gelu gelu_tanh silu")) {
    const auto op = static_cast<ScalarOp>(value++);
    EXPECT_EQ(name_of(op), name);
    const ScalarProgram program{{{ScalarOp::kInput, DType::kFloat32}, {op, DType::kFloat32}}};
    EXPECT_TRUE(decode_attributes(encode_attributes({{"program", program}})).program("program") ==
                program);
  }
}

// Attributes hold the numbers.
TEST(SavedNames, OfElementTypesAndTheirNumbers) {
  const std::vector<std::string> pairs = words(
      "float32 1 uint8 2 int8 3 uint16 4 int16 5 int32 6 int64 7 string 8 bool 9 float16 10 "
      "float64 11 uint32 12 uint64 13 bfloat16 16 float8_e4m3fn 17 float8_e4m3fnuz 18 float8_e5m2 "
      "19 float8_e5m2fnuz 20 uint4 21 int4 22 float4_e2m1fn 23 float8_e8m0fnu 24 uint2 25 int2 26 "
      "float6_e2m3fn 27 float6_e3m2fn 28");
  for (size_t i = 0; i < pairs.size(); i += 2) {
    const Region region = read_region(Message().message(5, Message().bytes(1, pairs[i])));
    EXPECT_EQ(as_attribute(region.tensors.at(0).dtype), std::stoi(pairs[i + 1])) << pairs[i];
  }
}

TEST(Recovery, ReadsBytesAsFieldsWithTheLowestBitsFirst) {
  const Tensor bytes = Tensor::from_ints(DType::kUInt8, {4}, Ints{0x21, 0x43, 0x65, 0x87});
  const auto read = [&](int64_t bits, int64_t count) {
    const RecoveryStep step{{&prim::kReshape, {{"bits", bits}}}, {count}};
    const Layout layout = check_recovery(bytes.layout, {&step, 1});
    const Tensor fields = recover(bytes, {&step, 1}, nullptr);
    EXPECT_TRUE(fields.layout == layout);
    return fields.to_ints();
  };
  EXPECT_EQ(read(4, 8), (Ints{1, 2, 3, 4, 5, 6, 7, 8}));
  EXPECT_EQ(read(16, 2), (Ints{0x4321, 0x8765}));
  EXPECT_EQ(read(32, 1), Ints{0x87654321});
  EXPECT_ERROR(read(32, 2), kModel, "do not fill");
  EXPECT_ERROR(read(2, 16), kModel, "a newer Oarlock");
}

TEST(Recovery, RefusesAnUnknownStepByName) {
  const RecoveryStep step{{&prim::kSoftmax}};
  EXPECT_ERROR(check_recovery(Layout::dense(DType::kFloat32, {4}), {&step, 1}), kModel,
               "'softmax'; a newer Oarlock");
}

}  // namespace
}  // namespace oarlock::format

#include "core/registry.h"

#include "tests/expect_error.h"

namespace oarlock {
namespace {

TEST(FunctionRegistry, ChecksNamesArityAndTypes) {
  FunctionRegistry registry;
  const auto twice = [](std::span<Value> arguments) { return Value(2 * arguments[0].as_int()); };
  registry.add("twice", 1, twice);
  Value arguments[] = {int64_t{21}, std::string("oar")};
  const PackedFunction& function = registry.find("twice");
  EXPECT_EQ(function({arguments, 1}).as_int(), 42);
  EXPECT_ERROR(function(arguments), kInput, "takes 1 arguments, not 2");
  EXPECT_ERROR(function({arguments + 1, 1}), kInput, "expected an integer, but got a string");
  EXPECT_ERROR(registry.add("twice", 1, twice), kInput, "already registered");
  EXPECT_ERROR(registry.find("thrice"), kModel, "'thrice'");
}

TEST(Value, CopiesAListOnlyIfItIsShared) {
  Value list(Value::List{int64_t{1}});
  const Value::List* alone = &list.as_list();
  EXPECT_EQ(&list.mutable_list(), alone);
  const Value copy = list;
  list.mutable_list().clear();
  EXPECT_EQ(copy.as_list().size(), 1);
  EXPECT_TRUE(list.as_list().empty());
}

}  // namespace
}  // namespace oarlock

#include <cstring>

#include "program/program.h"
#include "runtime/vm/environment.h"
#include "runtime/vm/sequence_builtins.h"

namespace oarlock {
namespace {

// The stack's buffer has spare capacity, which doubles, so a loop of n trips copies O(n) rows.
Value push_row(std::span<Value> arguments) {
  const Tensor& row = host_tensor(arguments[1]);
  if (arguments[0].is_none()) {
    Shape shape{0};
    for (const int64_t size : row.shape()) shape.push_back(size);
    arguments[0] = Tensor::allocate(row.dtype(), shape);
  }
  host_tensor(arguments[0]);
  Tensor& stack = arguments[0].mutable_tensor();
  if (stack.rank() == 0) fail(ErrorKind::kInput, "a scalar cannot be a stack of rows");
  const std::span<const int64_t> row_shape = std::span(stack.shape()).subspan(1);
  if (row.dtype() != stack.dtype() || !std::ranges::equal(row.shape(), row_shape)) {
    fail(
        ErrorKind::kInput, "a scan output must keep its type and shape, but went from {}{} to {}{}",
        name_of(stack.dtype()), to_string(row_shape), name_of(row.dtype()), to_string(row.shape()));
  }
  const size_t used = stack.layout.bytes();
  const size_t added = row.layout.bytes();
  // Generated code passes only its own stacks, but a loaded program may pass anything.
  const bool is_own = stack.buffer->has_one_owner() && !stack.buffer->is_borrowed();
  if (!is_own || stack.offset + used + added > stack.buffer->size()) {
    Ref<Buffer> larger = Buffer::allocate(2 * used + added);
    std::memcpy(larger->host(), stack.data(), used);
    stack.buffer = std::move(larger);
    stack.offset = 0;
  }
  if (added > 0) std::memcpy(stack.data() + used, row.data(), added);
  ++stack.layout.shape[0];
  return std::move(arguments[0]);
}

Value collect_row(std::span<Value> arguments) {
  if (arguments[0].is_none()) arguments[0] = Value::List();
  arguments[0].mutable_list().emplace_back(arguments[1].as_tensor());
  return std::move(arguments[0]);
}

Value finish_rows(std::span<Value> arguments) {
  if (arguments[0].is_list()) {
    Value stack_and_row[2];
    for (Value& row : arguments[0].mutable_list()) {
      stack_and_row[1] = std::move(row);
      stack_and_row[0] = push_row(stack_and_row);
    }
    arguments[0] = std::move(stack_and_row[0]);
  }
  return std::move(arguments[arguments[0].is_none() ? 1 : 0]);
}

}  // namespace

void add_builtins(FunctionRegistry& registry) {
  registry.add(std::string(kPushRowFunction), 2, push_row);
  registry.add(std::string(kCollectRowFunction), 2, collect_row);
  registry.add(std::string(kFinishRowsFunction), 2, finish_rows);
  add_sequence_builtins(registry);
}

}  // namespace oarlock

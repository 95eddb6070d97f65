#include "rpc/device_batch.h"

#include "base/error.h"
#include "base/protobuf.h"

namespace oarlock::rpc::device {
namespace {

using protobuf::Fields;
using protobuf::Message;

enum BatchTag : uint8_t { kFreed = 1, kTrims, kUpdate, kRun, kWrite, kRead };
enum UpdateTag : uint8_t { kKernel = 1, kOperation, kNode, kShapes, kOperands };
enum ShapesTag : uint8_t { kInput = 1, kOutput, kDims };

constexpr size_t kNumbersInPlace = 3;

[[noreturn]] void fail_malformed() { fail(ErrorKind::kInput, "a device's batch is malformed"); }

std::vector<int64_t> read_numbers(const Fields& field) {
  std::vector<int64_t> numbers;
  field.append_integers(numbers);
  return numbers;
}

size_t to_size(int64_t number) {
  if (number < 0) fail_malformed();
  return static_cast<size_t>(number);
}

void append_place(std::vector<int64_t>& numbers, const Place& place) {
  numbers.insert(numbers.end(), {place.buffer, static_cast<int64_t>(place.buffer_size),
                                 static_cast<int64_t>(place.offset)});
}

Place place_at(const std::vector<int64_t>& numbers, size_t first) {
  if (numbers.size() < first + kNumbersInPlace) fail_malformed();
  return {numbers[first], to_size(numbers[first + 1]), to_size(numbers[first + 2])};
}

std::vector<int64_t> copy_numbers(const Place& place, size_t bytes) {
  std::vector<int64_t> numbers{static_cast<int64_t>(bytes)};
  append_place(numbers, place);
  return numbers;
}

template <class Copy>
Copy read_copy(const Fields& field) {
  const std::vector<int64_t> numbers = read_numbers(field);
  if (numbers.size() != 1 + kNumbersInPlace) fail_malformed();
  return {place_at(numbers, 1), to_size(numbers[0])};
}

// The element type as ONNX numbers it, the shape, and the strides.
std::vector<int64_t> layout_numbers(const Layout& layout) {
  std::vector<int64_t> numbers{static_cast<int64_t>(layout.dtype)};
  numbers.insert(numbers.end(), layout.shape.begin(), layout.shape.end());
  numbers.insert(numbers.end(), layout.strides.begin(), layout.strides.end());
  return numbers;
}

Layout read_layout(const Fields& field) {
  const std::vector<int64_t> numbers = read_numbers(field);
  const std::optional<DType> dtype =
      numbers.size() % 2 == 1 ? dtype_from_onnx(numbers[0]) : std::nullopt;
  if (!dtype) fail_malformed();
  Layout layout{*dtype};
  const size_t rank = numbers.size() / 2;
  for (size_t axis = 0; axis < rank; ++axis) {
    layout.shape.push_back(numbers[1 + axis]);
    layout.strides.push_back(numbers[1 + rank + axis]);
  }
  return layout;
}

Message encode_update(const KernelUpdate& update) {
  Message message;
  message.integer(kKernel, update.kernel);
  if (update.definition) {
    message.bytes(kOperation, update.definition->operation).bytes(kNode, update.definition->node);
  }
  if (update.shapes) {
    Message shapes;
    for (const Layout& input : update.shapes->inputs)
      shapes.integers(kInput, layout_numbers(input));
    for (const Layout& out : update.shapes->outputs) shapes.integers(kOutput, layout_numbers(out));
    message.message(kShapes, shapes.integers(kDims, update.shapes->dims));
  }
  if (update.operands) {
    std::vector<int64_t> numbers;
    for (const Place& place : *update.operands) append_place(numbers, place);
    message.integers(kOperands, numbers);
  }
  return message;
}

KernelUpdate::Shapes decode_shapes(std::string_view bytes) {
  KernelUpdate::Shapes shapes;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      case kInput:
        shapes.inputs.push_back(read_layout(field));
        break;
      case kOutput:
        shapes.outputs.push_back(read_layout(field));
        break;
      case kDims:
        field.append_integers(shapes.dims);
        break;
      default:
        fail_malformed();
    }
  }
  return shapes;
}

std::vector<Place> read_places(const Fields& field) {
  const std::vector<int64_t> numbers = read_numbers(field);
  std::vector<Place> places;
  for (size_t first = 0; first < numbers.size(); first += kNumbersInPlace) {
    places.push_back(place_at(numbers, first));
  }
  return places;
}

KernelUpdate decode_update(std::string_view bytes) {
  KernelUpdate update;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      case kKernel:
        update.kernel = field.integer();
        break;
      case kOperation:
        update.definition = {std::string(field.bytes()), {}};
        break;
      case kNode:
        if (!update.definition) fail_malformed();
        update.definition->node = field.bytes();
        break;
      case kShapes:
        update.shapes = decode_shapes(field.bytes());
        break;
      case kOperands:
        update.operands = read_places(field);
        break;
      default:
        fail_malformed();
    }
  }
  return update;
}

}  // namespace

std::string encode_batch(const Batch& batch) {
  Message message;
  if (!batch.freed.empty()) message.integers(kFreed, batch.freed);
  if (batch.trims) message.integer(kTrims, 1);
  for (const KernelUpdate& update : batch.updates) message.message(kUpdate, encode_update(update));
  for (const Action& action : batch.actions) {
    if (const auto* run = std::get_if<Run>(&action)) {
      message.integers(kRun, run->kernels);
    } else if (const auto* write = std::get_if<Write>(&action)) {
      message.integers(kWrite, copy_numbers(write->target, write->bytes));
    } else {
      const auto& read = std::get<Read>(action);
      message.integers(kRead, copy_numbers(read.source, read.bytes));
    }
  }
  return message.encoded();
}

Batch decode_batch(std::string_view bytes) try {
  Batch batch;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      case kFreed:
        field.append_integers(batch.freed);
        break;
      case kTrims:
        batch.trims = field.integer() != 0;
        break;
      case kUpdate:
        batch.updates.push_back(decode_update(field.bytes()));
        break;
      case kRun:
        batch.actions.emplace_back(Run{read_numbers(field)});
        break;
      case kWrite:
        batch.actions.emplace_back(read_copy<Write>(field));
        break;
      case kRead:
        batch.actions.emplace_back(read_copy<Read>(field));
        break;
      default:
        fail_malformed();
    }
  }
  return batch;
} catch (const protobuf::Malformed&) {
  fail_malformed();
}

}  // namespace oarlock::rpc::device

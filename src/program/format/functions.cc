#include "program/format/functions.h"

#include "program/format/operation.h"

namespace oarlock::format {
namespace {

// Files keep these names for good. No default, so that a new enumerator gets a warning here.
std::string_view opcode_name(Opcode opcode) {
  switch (opcode) {
    // clang-format off
    case Opcode::kLoadConstant: return "load_constant";
    case Opcode::kLoadGlobal: return "load_global";
    case Opcode::kStoreGlobal: return "store_global";
    case Opcode::kStoreConstant: return "store_constant";
    case Opcode::kShare: return "share";
    case Opcode::kMove: return "move";
    case Opcode::kClear: return "clear";
    case Opcode::kSetSlot: return "set_slot";
    case Opcode::kIncrement: return "increment";
    case Opcode::kSizeOf: return "size_of";
    case Opcode::kReadElement: return "read_element";
    case Opcode::kReadScalar: return "read_scalar";
    case Opcode::kMakeScalar: return "make_scalar";
    case Opcode::kToDevice: return "to_device";
    case Opcode::kLaunch: return "launch";
    case Opcode::kCall: return "call";
    case Opcode::kInvoke: return "invoke";
    case Opcode::kJump: return "jump";
    case Opcode::kJumpIfZero: return "jump_if_zero";
    case Opcode::kJumpIfNotLess: return "jump_if_not_less";
    case Opcode::kFail: return "fail";
    case Opcode::kReturn: return "return";
      // clang-format on
  }
  return {};
}

std::string_view storage_name(Storage storage) {
  switch (storage) {
    // clang-format off
    case Storage::kRegister: return "register";
    case Storage::kGlobal: return "global";
    case Storage::kArena: return "arena";
    case Storage::kOwned: return "owned";
    case Storage::kView: return "view";
      // clang-format on
  }
  return {};
}

std::string_view dim_op_name(DimOp op) { return name_of(op); }

// Each message has a pair of functions: `encode` and `decode_field`, which tells whether it knows
// the field. An absent field keeps the default of its member.
template <class T>
T decode(const Fields& message, std::string_view name);

Message encode(const Instruction& i) {
  Message message;
  message.bytes(1, opcode_name(i.opcode)).integers(2, Indices{i.a, i.b, i.c});
  return i.source < 0 ? message : message.integer(3, i.source);
}

bool decode_field(const Fields& field, Instruction& i) {
  switch (field.tag()) {
    // clang-format off
    case 1: i.opcode = read_name(field, "opcode", Opcode::kReturn, opcode_name); return true;
    case 2: read_tuple(field, {&i.a, &i.b, &i.c}); return true;
    case 3: i.source = read_index(field); return true;
    default: return false;
      // clang-format on
  }
}

Message encode(const SizeInstruction& i) {
  return Message().bytes(1, dim_op_name(i.op)).integers(2, Indices{i.target, i.a, i.b, i.c});
}

bool decode_field(const Fields& field, SizeInstruction& i) {
  switch (field.tag()) {
    // clang-format off
    case 1: i.op = read_name(field, "operation on sizes", DimOp::kSelect, dim_op_name); return true;
    case 2: read_tuple(field, {&i.target, &i.a, &i.b, &i.c}); return true;
    default: return false;
      // clang-format on
  }
}

Message encode(const SizeCheck& check) {
  return Message()
      .integers(1, Indices{check.holds, check.a, check.b, check.source})
      .bytes(2, check.message);
}

bool decode_field(const Fields& field, SizeCheck& check) {
  switch (field.tag()) {
    // clang-format off
    case 1: read_tuple(field, {&check.holds, &check.a, &check.b, &check.source}); return true;
    case 2: check.message = field.bytes(); return true;
    default: return false;
      // clang-format on
  }
}

Message encode(const RegionTensor& tensor) {
  Message message;
  message.bytes(1, name_of(tensor.dtype)).integers(2, tensor.shape);
  message.bytes(3, storage_name(tensor.storage));
  message.integers(4, Indices{tensor.index, tensor.root, tensor.device});
  return tensor.source < 0 ? message : message.integer(5, tensor.source);
}

bool decode_field(const Fields& field, RegionTensor& tensor) {
  switch (field.tag()) {
    // clang-format off
    case 1: tensor.dtype = read_dtype(field); return true;
    case 2: tensor.shape = read_indices(field); return true;
    case 3: tensor.storage = read_name(field, "storage", Storage::kView, storage_name); return true;
    case 4: read_tuple(field, {&tensor.index, &tensor.root, &tensor.device}); return true;
    case 5: tensor.source = read_index(field); return true;
    default: return false;
      // clang-format on
  }
}

Message encode(const View& view) {
  return Message()
      .bytes(1, encode_operation(view.op))
      .integer(2, view.input)
      .integers(3, view.dims);
}

bool decode_field(const Fields& field, View& view) {
  switch (field.tag()) {
    // clang-format off
    case 1: view.op = decode_operation(field.bytes()); return true;
    case 2: view.input = read_index(field); return true;
    case 3: view.dims = read_indices(field); return true;
    default: return false;
      // clang-format on
  }
}

Message encode(const Step& step) {
  Message message;
  message.bytes(1, encode_operation(step.op)).integers(2, step.inputs).integers(3, step.outputs);
  return message.integers(4, step.dims).integers(5, step.sources).integer(6, step.device);
}

bool decode_field(const Fields& field, Step& step) {
  switch (field.tag()) {
    // clang-format off
    case 1: step.op = decode_operation(field.bytes()); return true;
    case 2: step.inputs = read_indices(field); return true;
    case 3: step.outputs = read_indices(field); return true;
    case 4: step.dims = read_indices(field); return true;
    case 5: step.sources = read_indices(field); return true;
    case 6: step.device = read_index(field); return true;
    default: return false;
      // clang-format on
  }
}

Message encode(const Chain& chain) {
  Message message;
  message.integers(1, chain.steps).integers(2, chain.successors);
  return message.integer(3, chain.predecessor_count);
}

bool decode_field(const Fields& field, Chain& chain) {
  switch (field.tag()) {
    // clang-format off
    case 1: chain.steps = read_indices(field); return true;
    case 2: chain.successors = read_indices(field); return true;
    case 3: chain.predecessor_count = read_index(field); return true;
    default: return false;
      // clang-format on
  }
}

Message encode(const Region& region) {
  Message message;
  message.integers(1, region.integers);
  for (const auto& [slot, integer] : region.symbols) message.integers(2, Indices{slot, integer});
  for (const SizeInstruction& i : region.size_code) message.message(3, encode(i));
  for (const SizeCheck& check : region.checks) message.message(4, encode(check));
  for (const RegionTensor& tensor : region.tensors) message.message(5, encode(tensor));
  for (const View& view : region.views) message.message(6, encode(view));
  for (const Step& step : region.steps) message.message(7, encode(step));
  for (const Chain& chain : region.chains) message.message(8, encode(chain));
  message.integers(9, region.block_devices);
  for (const auto& [tensor, target] : region.exports) message.integers(10, Indices{tensor, target});
  return message;
}

bool decode_field(const Fields& field, Region& region) {
  switch (field.tag()) {
    // clang-format off
    case 1: region.integers = read_integers(field); return true;
    case 2: {
      Region::Symbol& symbol = region.symbols.emplace_back();
      read_tuple(field, {&symbol.slot, &symbol.integer});
      return true;
    }
    case 3: region.size_code.push_back(decode<SizeInstruction>(field, "SizeInstruction")); return true;
    case 4: region.checks.push_back(decode<SizeCheck>(field, "SizeCheck")); return true;
    case 5: region.tensors.push_back(decode<RegionTensor>(field, "RegionTensor")); return true;
    case 6: region.views.push_back(decode<View>(field, "View")); return true;
    case 7: region.steps.push_back(decode<Step>(field, "Step")); return true;
    case 8: region.chains.push_back(decode<Chain>(field, "Chain")); return true;
    case 9: region.block_devices = read_indices(field); return true;
    case 10: {
      Region::Export& out = region.exports.emplace_back();
      read_tuple(field, {&out.tensor, &out.target});
      return true;
    }
    default: return false;
      // clang-format on
  }
}

bool decode_field(const Fields& field, Function& f) {
  switch (field.tag()) {
    // clang-format off
    case 1: read_tuple(field, {&f.parameter_count, &f.register_count, &f.slot_count}); return true;
    case 2: f.code.push_back(decode<Instruction>(field, "Instruction")); return true;
    case 3: f.lists.push_back(read_indices(field)); return true;
    case 4: f.regions.push_back(decode<Region>(field, "Region")); return true;
    default: return false;
      // clang-format on
  }
}

template <class T>
T decode(const Fields& message, std::string_view name) {
  T result{};
  for (Fields field(message.bytes()); field.next();) {
    if (!decode_field(field, result)) fail_unknown_field(field, name);
  }
  return result;
}

}  // namespace

Message encode_function(const Function& function) {
  Message message;
  message.integers(1,
                   Indices{function.parameter_count, function.register_count, function.slot_count});
  for (const Instruction& instruction : function.code) message.message(2, encode(instruction));
  for (const Indices& list : function.lists) message.integers(3, list);
  for (const Region& region : function.regions) message.message(4, encode(region));
  return message;
}

Function decode_function(const Fields& message) { return decode<Function>(message, "Function"); }

}  // namespace oarlock::format

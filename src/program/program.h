// A compiled model: bytecode, constants, and the source of what is compiled later. It holds no
// native code and no state of a run, and is immutable, so threads and sessions share it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/value.h"
#include "program/knowledge.h"
#include "program/placement.h"
#include "program/region.h"
#include "program/signature.h"
#include "program/target.h"

namespace oarlock {

// A frame has registers r[], which hold Values, and slots s[], which hold integers.
enum class Opcode : uint8_t {
  kLoadConstant,   // r[a] = constants[b], aligned
  kLoadGlobal,     // r[a] = globals[b]
  kStoreGlobal,    // globals[a] = r[b]; only in `prepare`
  kStoreConstant,  // globals[a] = constants[b]; only in `prepare`
  kShare,          // r[a] = r[b]
  kMove,           // r[a] = r[b], and r[b] = None
  kClear,          // r[a] = None
  kSetSlot,        // s[a] = b
  kIncrement,      // s[a] += 1
  kSizeOf,         // s[a] = the size of axis c of r[b]
  kReadElement,    // s[a] = element c of r[b]
  kReadScalar,     // s[a] = the only element of r[b]
  kMakeScalar,     // r[a] = s[b] as an int64 tensor
  kToDevice,       // r[a] = r[b], copied to devices[c] as far as it is not there
  kLaunch,         // run regions[a]
  kCall,        // r[a] = the registered function strings[b], moving its arguments from r[lists[c]]
  kInvoke,      // r[lists[a]] = deferred[b], moving its arguments from r[lists[c]]
  kJump,        // go to a
  kJumpIfZero,  // go to a if s[b] == 0
  kJumpIfNotLess,  // go to a if s[b] >= s[c]
  kFail,           // raise the model error strings[a]
  kReturn,         // give r[lists[a]]
};

struct Instruction {
  Opcode opcode;
  int32_t a = 0, b = 0, c = 0;
  int32_t source = -1;  // Index into Program::source_names, for errors.
};

// Its arguments arrive in the first registers.
struct Function {
  int32_t parameter_count = 0;
  int32_t register_count = 0;
  int32_t slot_count = 0;
  std::vector<Instruction> code;
  std::vector<Indices> lists;
  std::vector<Region> regions;
};

struct ProgramConstant {
  Tensor tensor;     // Without a buffer if it is kept apart from the program, to be bound by name.
  std::string name;  // Of the initializer, if it is one.
  bool baked = false;  // The code depends on its contents, so it cannot be swapped.
};

// What `prepare` leaves for the other functions. It is computed on the host, and kept on `device`.
struct Global {
  Layout layout;
  int32_t device = 0;
};

// Two axes that the file names alike, and that `main` takes to be equal.
struct AxisPair {
  int32_t input, axis, other_input, other_axis;
};

struct Program {
  Signature signature;
  bool optimized = false;
  std::vector<std::string> devices;  // The first is the host.
  Placement placement;

  // Computes the globals from the constants, once: all that depends on weights alone.
  Function prepare;
  // Takes the required inputs.
  Function main;
  // Takes all inputs, and compiles the model for them. It stands in for `main` when an assumption
  // fails or an input with a default is fed.
  Function general;
  std::vector<AxisPair> assumptions;

  std::vector<ProgramConstant> constants;
  std::vector<Global> globals;
  // The globals, as a saved file holds them. Unless this is empty, `prepare` does not run.
  std::vector<Tensor> prepared;
  Ref<Buffer> image;           // The .oar file that it was loaded from, if any.
  std::string weights_folder;  // Where the weights were put, if they are kept apart.
  std::vector<std::shared_ptr<const SourceGraph>> deferred;
  std::vector<std::shared_ptr<const MappedFile>> files;  // That constants lie in.
  std::vector<std::string> strings;
  std::vector<std::string> source_names;  // Of ONNX nodes.
  std::string text;                       // The final IR.
};

// The VM compiles a deferred graph by calling this registered function with a DeferredGraph and
// then the arguments. It gives a Specialization.
constexpr std::string_view kSpecializeFunction = "compiler.specialize";

struct DeferredGraph final : Object {
  std::shared_ptr<const SourceGraph> graph;
};

struct Specialization final : Object {
  std::shared_ptr<const Program> program;
  std::vector<Knowledge> knowledge;  // What it relies on, for each argument.
};

// Built-in functions that generated code calls. (stack or None, row) -> stack, and
// (stack or None, a tensor to give if there were no rows) -> tensor.
constexpr std::string_view kPushRowFunction = "vm.push_row";
// As kPushRowFunction, for rows on any device. Its stack is a list, to finish on the host.
constexpr std::string_view kCollectRowFunction = "vm.collect_row";
constexpr std::string_view kFinishRowsFunction = "vm.finish_rows";

std::string disassemble(const Program& program);

// Throws a model error unless every index in the program is in range, every jump lands on an
// instruction, and every chain can run.
void verify(const Program& program);

}  // namespace oarlock

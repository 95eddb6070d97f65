#include "program/format/program_file.h"

#include "program/format/functions.h"
#include "program/format/graphs.h"
#include "program/format/placement.h"
#include "program/verify/foreign.h"

namespace oarlock::format {
namespace {

Message encode_signature(const Signature& signature) {
  Message message;
  for (const Declaration& input : signature.inputs) message.message(1, encode_declaration(input));
  message.integer(2, static_cast<int64_t>(signature.required_inputs));
  for (const Declaration& out : signature.outputs) message.message(3, encode_declaration(out));
  for (const auto& [key, value] : signature.metadata)
    message.message(4, Message().bytes(1, key).bytes(2, value));
  return message;
}

Signature decode_signature(std::string_view bytes) {
  Signature signature;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: signature.inputs.push_back(decode_declaration(field.bytes())); break;
      case 2: signature.required_inputs = static_cast<size_t>(field.integer()); break;
      case 3: signature.outputs.push_back(decode_declaration(field.bytes())); break;
      // clang-format on
      case 4: {
        const auto [key, value] = read_named(field);
        signature.metadata[key] = value.bytes();
        break;
      }
      default:
        fail_unknown_field(field, "Signature");
    }
  }
  return signature;
}

ProgramConstant decode_constant(std::string_view bytes, const TensorReader& tensors) {
  ProgramConstant constant;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: constant.tensor = tensors.eager_at(field); break;
      case 2: constant.name = field.bytes(); break;
      case 3: constant.baked = field.integer() != 0; break;
      default: fail_unknown_field(field, "Constant");
        // clang-format on
    }
  }
  return constant;
}

void decode_global(std::string_view bytes, const TensorReader& tensors, Program& program) {
  Global& global = program.globals.emplace_back();
  Tensor tensor;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: tensor = tensors.eager_at(field); break;
      case 2: global.device = read_index(field); break;
      default: fail_unknown_field(field, "Global");
        // clang-format on
    }
  }
  global.layout = tensor.layout;
  if (tensor.buffer) program.prepared.push_back(std::move(tensor));
}

// Globals come first, so that whatever else has their bytes refers to them.
void encode_weights(const Program& program, TensorWriter& tensors, Message& message,
                    Progress* progress) {
  const bool is_prepared = !program.prepared.empty();
  for (size_t i = 0; i < program.globals.size(); ++i) {
    const Global& global = program.globals[i];
    const int32_t tensor = tensors.add(is_prepared ? program.prepared[i] : Tensor{global.layout});
    message.message(10, Message().integer(1, tensor).integer(2, global.device));
    if (progress) progress->advance(global.layout.bytes());
  }
  for (const auto& [tensor, name, baked] : program.constants) {
    const int32_t index = tensors.add(is_prepared ? Tensor{tensor.layout} : tensor);
    message.message(9, Message().integer(1, index).bytes(2, name).integer(3, baked ? 1 : 0));
  }
  if (is_prepared && !program.deferred.empty()) tensors.allow_recovery(program, program.prepared);
  // The graph of `general` is the last, and few runs need it.
  for (const auto& graph : program.deferred) {
    const bool is_rare = !program.general.code.empty() && &graph == &program.deferred.back();
    message.message(11, encode_graph(*graph, tensors, is_rare));
  }
}

Message encode_program(const Program& program, TensorWriter& tensors, Progress* progress) {
  Message message;
  message.message(1, encode_signature(program.signature)).integer(2, program.optimized ? 1 : 0);
  for (const std::string& device : program.devices) message.bytes(3, device);
  message.message(4, encode_placement(program.placement));
  message.message(5, encode_function(program.prepare));
  message.message(6, encode_function(program.main));
  message.message(7, encode_function(program.general));
  for (const AxisPair& pair : program.assumptions)
    message.integers(8, Indices{pair.input, pair.axis, pair.other_input, pair.other_axis});
  encode_weights(program, tensors, message, progress);
  for (const std::string& text : program.strings) message.bytes(12, text);
  for (const std::string& name : program.source_names) message.bytes(13, name);
  return message.bytes(14, program.text).bytes(15, program.weights_folder);
}

std::shared_ptr<Program> decode_program(std::string_view bytes, const TensorReader& tensors) {
  auto program = std::make_shared<Program>();
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: program->signature = decode_signature(field.bytes()); break;
      case 2: program->optimized = field.integer() != 0; break;
      case 3: program->devices.emplace_back(field.bytes()); break;
      case 4: program->placement = decode_placement(field.bytes()); break;
      case 5: program->prepare = decode_function(field); break;
      case 6: program->main = decode_function(field); break;
      case 7: program->general = decode_function(field); break;
      case 8: {
        AxisPair& pair = program->assumptions.emplace_back();
        read_tuple(field, {&pair.input, &pair.axis, &pair.other_input, &pair.other_axis});
        break;
      }
      case 9: program->constants.push_back(decode_constant(field.bytes(), tensors)); break;
      case 10: decode_global(field.bytes(), tensors, *program); break;
      case 11: program->deferred.push_back(decode_graph(field.bytes(), tensors)); break;
      case 12: program->strings.emplace_back(field.bytes()); break;
      case 13: program->source_names.emplace_back(field.bytes()); break;
      case 14: program->text = field.bytes(); break;
      case 15: program->weights_folder = field.bytes(); break;
      default: fail_unknown_field(field, "Program");
        // clang-format on
    }
  }
  return program;
}

std::shared_ptr<Program> decode_contents(const std::shared_ptr<const Container>& container,
                                         const ReadOptions& options) {
  std::string_view table;
  std::string_view program;
  for (Fields field(container->contents()); field.next();) {
    if (field.tag() > 2) fail_unknown_field(field, "Contents");
    (field.tag() == 1 ? table : program) = field.bytes();
  }
  return decode_program(program, {container, table, options.checks_weights, options.evaluator});
}

}  // namespace

void write_program(const Program& program, Evaluator evaluator, AtomicFile& file,
                   Progress* progress) {
  ContainerWriter container(file);
  TensorWriter tensors(container, evaluator);
  const Message encoded = encode_program(program, tensors, progress);
  container.finish(Message().message(1, tensors.table()).message(2, encoded));
}

std::shared_ptr<Program> read_program(Ref<Buffer> image, const ReadOptions& options) try {
  const auto container = std::make_shared<const Container>(image);
  std::shared_ptr<Program> program = decode_contents(container, options);
  verify_foreign(*program);
  if (options.checks_weights) container->check_all_but_rare(options.threads);
  program->image = std::move(image);
  return program;
} catch (const protobuf::Malformed&) {
  fail_malformed("its description cannot be read");
} catch (const Error& error) {
  // A size that makes no sense is the file's fault here, whoever found it.
  if (error.kind() != ErrorKind::kInput) throw;
  fail_malformed(error.what());
}

}  // namespace oarlock::format

#include "runtime/vm/executable.h"

#include <algorithm>

#include "base/mapped_file.h"
#include "program/lazy_buffer.h"
#include "runtime/vm/execution.h"
#include "runtime/weights/prepare_slice.h"

namespace oarlock {
namespace {

const Weight* bound_for(const ProgramConstant& constant, const BoundWeights* weights) {
  return weights ? weights->find(constant.name) : nullptr;
}

// Such a weight is usually an embedding table, of which runs touch little.
bool is_large_external(const Tensor& tensor, const Program& program) {
  constexpr size_t kLarge = size_t{16} << 20;
  const MappedFile* file = tensor.buffer->mapped_file();
  return file && !program.files.empty() && file != program.files[0].get() &&
         tensor.layout.bytes() >= kLarge;
}

}  // namespace

Executable::Executable(std::shared_ptr<const Program> program, const Environment& environment,
                       std::shared_ptr<const BoundWeights> weights)
    : program_(std::move(program)),
      environment_(environment),
      weights_(std::move(weights)),
      growth_(program_->main),
      globals_(program_->globals, environment.devices),
      functions_(program_->strings.size()) {
  for (const Function* function : {&program_->prepare, &program_->main, &program_->general}) {
    for (const Instruction& instruction : function->code) {
      if (instruction.opcode != Opcode::kCall) continue;
      functions_[instruction.b] = &environment.functions.find(program_->strings[instruction.b]);
    }
  }
  for (const auto& graph : program_->deferred)
    deferred_.push_back(std::make_unique<DeferredFunction>(graph, environment, weights_));
}

std::shared_ptr<Executable> Executable::load(std::shared_ptr<const Program> program,
                                             const Environment& environment,
                                             std::shared_ptr<const BoundWeights> weights) {
  verify(*program);
  auto executable =
      std::make_shared<Executable>(std::move(program), environment, std::move(weights));
  const std::vector<Tensor>& prepared = executable->program().prepared;
  for (int32_t i = 0; i < std::ssize(prepared); ++i) executable->globals().adopt(i, prepared[i]);
  if (prepared.empty())
    Execution(environment).run(executable, executable->program().prepare, {}, {}, {});
  return executable;
}

std::shared_ptr<Executable> Executable::updated(WeightChange& change) const {
  const auto is_in_the_way = [&](const ProgramConstant& constant) {
    return constant.baked && change.changed.contains(constant.name);
  };
  if (std::ranges::any_of(program_->constants, is_in_the_way)) return nullptr;
  auto result = std::make_shared<Executable>(program_, environment_, change.weights);
  const PrepareSlice slice = slice_prepare(*program_, change.changed);
  result->files_in_use_ = files_in_use_;
  result->globals_.inherit(globals_, slice.globals);
  if (!slice.globals.empty()) Execution(environment_).run(result, slice.function, {}, {}, {});
  change.globals_prepared += slice.globals.size();
  for (size_t i = 0; i < deferred_.size(); ++i)
    result->deferred_[i]->inherit(*deferred_[i], change);
  return result;
}

Tensor Executable::constant(int32_t index) const {
  const ProgramConstant& constant = program_->constants[index];
  if (const Weight* weight = bound_for(constant, weights_.get())) return weight->on_host();
  if (!constant.tensor.buffer) fail(ErrorKind::kInput, "the weight '{}' is missing", constant.name);
  return contents_of(constant.tensor);
}

void Executable::store_constant(int32_t global, int32_t index, Parallel& parallel) {
  const Tensor tensor = constant(index);
  // A bound weight is held anyway, and never changes. The model's own files may.
  const bool is_bound = bound_for(program_->constants[index], weights_.get()) != nullptr;
  if (!is_aligned(tensor) || !(is_bound || is_large_external(tensor, *program_)))
    return globals_.store(global, tensor, parallel);
  globals_.adopt(global, tensor);
  const MappedFile* file = globals_[global].buffer->mapped_file();
  if (file && !is_bound && std::ranges::count(files_in_use_, file) == 0)
    files_in_use_.push_back(file);
}

void Executable::check_files() const {
  for (const MappedFile* file : files_in_use_) file->check_unchanged();
}

}  // namespace oarlock

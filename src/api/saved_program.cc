#include "api/saved_program.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "api/custom_operators.h"
#include "api/devices.h"
#include "backends/reference/reference.h"
#include "base/atomic_file.h"
#include "base/mapped_file.h"
#include "base/progress.h"
#include "program/format/container.h"
#include "program/format/program_file.h"
#include "program/format/recovery.h"
#include "program/graph_tensors.h"
#include "program/lazy_buffer.h"
#include "program/quantization.h"
#include "runtime/sched/cpu_count.h"
#include "runtime/sched/thread_pool.h"
#include "runtime/vm/executable.h"
#include "runtime/weights/cache_writer.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

// A smaller file is copied: sharing it would save little, and its runs may be too short to look
// each time whether it has changed.
constexpr size_t kLeastMappedBytes = size_t{1} << 20;

// Tensors that were one stay one.
std::shared_ptr<Program> without_lazy_weights(const Program& program) {
  std::map<format::TensorKey, Tensor> fetched;
  const auto fetch = [&](const std::string&, const Tensor& tensor) {
    Tensor& contents = fetched[format::key_of(tensor)];
    if (!contents.buffer) contents = contents_of(tensor);
    return contents;
  };
  auto result = std::make_shared<Program>(program);
  for (ProgramConstant& constant : result->constants)
    constant.tensor = fetch(constant.name, constant.tensor);
  for (auto& graph : result->deferred) graph = replace_tensors(graph, fetch);
  return result;
}

// On the host, since the program's devices need not be present, and on one thread, so that the
// results do not depend on how many there are.
std::vector<Tensor> prepare_weights(const std::shared_ptr<const Program>& program) {
  const Progress progress("preparing weights");
  Environment environment;
  environment.devices.assign(program->devices.size(), open_device(program->devices[kHost]));
  environment.pool = create_pool("inline", "cpu", 1);
  add_builtins(environment.functions);
  bind_custom_operators(*program, environment.functions);
  const std::shared_ptr<Executable> executable = Executable::load(program, environment);
  std::vector<Tensor> globals;
  globals.reserve(program->globals.size());
  for (int32_t i = 0; i < std::ssize(program->globals); ++i)
    globals.push_back(executable->globals()[i]);
  return globals;
}

// The weights that a cache can hold: not strings, nor those that share their name with another.
std::map<std::string, Tensor> named_weights(const Program& program) {
  std::map<std::string, Tensor> weights;
  const auto note = [&](const std::string& name, const Tensor& tensor) {
    Tensor& first = weights.try_emplace(name, tensor).first->second;
    if (format::key_of(first) != format::key_of(tensor)) first = {};
    return tensor;
  };
  for (const ProgramConstant& constant : program.constants) note(constant.name, constant.tensor);
  for (const auto& graph : program.deferred) replace_tensors(graph, note);
  std::erase_if(weights, [](const auto& entry) {
    return entry.first.empty() || !entry.second.buffer || entry.second.dtype() == DType::kString;
  });
  return weights;
}

// Those that are baked in stay, since the code is of no use with others.
void take_out_weights(Program& program, std::map<std::string, Tensor> weights) {
  for (const ProgramConstant& constant : program.constants) {
    if (constant.baked) weights.erase(constant.name);
  }
  std::erase_if(weights,
                [](const auto& entry) { return entry.first.ends_with(kQuantizationSuffix); });
  const auto unbound = [&](const std::string& name, const Tensor& tensor) {
    return weights.contains(name) ? Tensor{tensor.layout} : tensor;
  };
  for (ProgramConstant& constant : program.constants)
    constant.tensor = unbound(constant.name, constant.tensor);
  for (auto& graph : program.deferred) graph = replace_tensors(graph, unbound);
}

// With links resolved, so that ".." means the same from wherever the file is opened.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path result = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? path : result;
}

void save_with_weights_apart(Program program, const std::string& path, const std::string& folder) {
  const std::map<std::string, Tensor> weights = named_weights(program);
  take_out_weights(program, weights);
  uint64_t total = 0;
  for (const auto& entry : weights) total += entry.second.layout.bytes();
  Progress progress("saving " + folder, total);
  CacheWriter cache(folder, {.on_progress = [&](uint64_t bytes) { progress.advance(bytes); }});
  program.weights_folder = resolved(folder).lexically_relative(resolved(path).parent_path());
  // Nothing is replaced until both have been written.
  AtomicFile file(path);
  format::write_program(program, reference::evaluate, file);
  for (const auto& [name, tensor] : weights) cache.add(name, tensor);
  cache.commit();
  file.commit();
}

void save_copy(const Program& program, const std::string& path, const std::string& folder) {
  if (!folder.empty()) {
    fail(ErrorKind::kInput,
         "a program from a .oar file can only be saved as it is; to keep its weights in '{}', "
         "compile the ONNX model again",
         folder);
  }
  check_file_unchanged(program);
  const Progress progress("saving " + path);
  AtomicFile file(path);
  file.append({program.image->host(), program.image->size()});
  file.commit();
}

Ref<Buffer> copy_of(std::span<const std::byte> contents) {
  Ref<Buffer> copy = Buffer::allocate(contents.size());
  std::ranges::copy(contents, copy->host());
  return copy;
}

std::shared_ptr<Program> read(Ref<Buffer> image, const LoadOptions& options,
                              const std::string& origin, const fs::path& folder) try {
  const bool may_use_threads = options.verify && image->size() >= kLeastMappedBytes;
  std::shared_ptr<Program> program =
      format::read_program(std::move(image), {.evaluator = reference::evaluate,
                                              .checks_weights = options.verify,
                                              .threads = may_use_threads ? usable_cpu_count() : 1});
  if (!is_host(program->devices[kHost])) format::fail_malformed("its first device is no CPU");
  std::string& weights = program->weights_folder;
  const bool is_found = !weights.empty() && !folder.empty() && fs::path(weights).is_relative();
  weights = is_found ? (folder / weights).lexically_normal().string() : "";
  return program;
} catch (const Error& error) {
  throw error.within(origin);
}

}  // namespace

void save_program(const std::shared_ptr<const Program>& program, const std::string& path,
                  const std::string& weights_folder) {
  if (program->image) return save_copy(*program, path, weights_folder);
  for (const auto& file : program->files) {
    file->check_unchanged();
    if (std::error_code absent; file->is_in_place() && fs::equivalent(file->path(), path, absent))
      fail(ErrorKind::kInput, "'{}' holds the model itself; give another path", path);
  }
  const std::shared_ptr<Program> whole = without_lazy_weights(*program);
  if (!weights_folder.empty()) return save_with_weights_apart(*whole, path, weights_folder);
  AtomicFile file(path);
  whole->prepared = prepare_weights(whole);
  if (whole->globals.empty()) whole->constants.clear();  // Nothing refers to them.
  uint64_t total = 0;
  for (const Global& global : whole->globals) total += global.layout.bytes();
  Progress progress("saving " + path, total);
  format::write_program(*whole, reference::evaluate, file, &progress);
  file.commit();
}

bool is_saved_program(std::span<const std::byte> contents) {
  return format::starts_as_oar(contents);
}

bool is_saved_program(const std::string& path) {
  const MappedFile file(path);
  // One that is damaged at its start should not be blamed for not being ONNX.
  const bool starts_as_onnx = !file.bytes().empty() && file.bytes()[0] == std::byte{8};
  return is_saved_program(file.bytes()) || (path.ends_with(".oar") && !starts_as_onnx);
}

std::shared_ptr<const Program> load_program(const std::string& path, const LoadOptions& options) {
  const auto file = std::make_shared<const MappedFile>(path);
  const bool stays_mapped = file->bytes().size() >= kLeastMappedBytes;
  std::shared_ptr<Program> program = read(stays_mapped ? Buffer::map(file) : copy_of(file->bytes()),
                                          options, path, resolved(path).parent_path());
  if (stays_mapped) program->files = {file};
  return program;
}

std::shared_ptr<const Program> load_program(std::span<const std::byte> contents,
                                            const LoadOptions& options, const std::string& folder) {
  return read(copy_of(contents), options, "the model", folder);
}

void check_file_unchanged(const Program& program) {
  if (program.image && !program.files.empty()) program.files[0]->check_unchanged();
}

}  // namespace oarlock

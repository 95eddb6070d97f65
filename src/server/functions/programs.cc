#include "server/functions/programs.h"

#include "api/model.h"
#include "api/saved_options.h"
#include "api/saved_program.h"
#include "base/mapped_file.h"
#include "program/program.h"

namespace oarlock::server {
namespace {

void refuse_native_code(const std::filesystem::path& path) {
  const MappedFile file(path);
  if (!rpc::chars_of(file.bytes()).starts_with("\177ELF") && path.extension() != ".tar") return;
  fail(ErrorKind::kModel, "'{}' is native code, which this server never loads; send ONNX or .oar",
       path.string());
}

}  // namespace

std::shared_ptr<const Program> open_program(const Context& context,
                                            const std::filesystem::path& path,
                                            const CompileOptions& options, bool verify) {
  refuse_native_code(path);
  if (!is_saved_program(path.string())) return compile(onnx::read_model_file(path), options);
  std::shared_ptr<const Program> program = load_program(path.string(), {verify});
  check_options(*program, options, path.string());
  const std::string inside = context.folder.string() + "/";
  const std::string& weights = program->weights_folder;
  if (weights.empty() || (weights + "/").starts_with(inside)) return program;
  auto confined = std::make_shared<Program>(*program);
  confined->weights_folder.clear();
  return confined;
}

}  // namespace oarlock::server

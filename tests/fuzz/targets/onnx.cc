// An ONNX file, through reading, compiling and running.
#include "api/compile.h"
#include "compiler/onnx/reader.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/protobuf_mutator.h"

void oarlock::fuzz::try_input(std::string_view input) {
  const CompileOptions options{.optimize = input.size() % 4 != 0};
  std::shared_ptr<const Program> program;
  const bool has_compiled = expect_clean([&] {
    program = compile(onnx::read_model_bytes(Buffer::borrow(input.data(), input.size())), options);
  });
  if (has_compiled) run_briefly(program);
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  return oarlock::fuzz::mutate_protobuf(data, size, most, seed);
}

// NVRTC, whose "cubin" is a size and a shared library for the host.
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>

#include "tests/cuda_double/machine.h"

namespace cuda_double {
namespace {

namespace fs = std::filesystem;

constexpr int kCompilationFailed = 6;

struct Program : Object {
  static constexpr const char* kKind = "program";
  std::string source, log, binary;
};

std::string contents_of(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

bool compile_for_host(Program& program, const std::string& definitions) {
  std::string folder = fs::temp_directory_path() / "cuda-double-XXXXXX";
  require(mkdtemp(folder.data()) != nullptr, "the double has no temporary folder");
  std::ofstream(folder + "/kernel.cc")
      << program.source << "\nstatic int double_exported = double_export<run>(run);\n";
  // Without the standard libraries, the sanitizer's is left out too.
  const std::string command =
      "cd '" + folder +
      "' && env -u LD_PRELOAD '" HOST_COMPILER
      "' -std=c++17 -O1 -w -fPIC -shared -fvisibility=hidden -fsigned-char -ffp-contract=off "
      "-fno-exceptions -fsanitize=thread -nostdlib -include '" PRELUDE "'" +
      definitions + " kernel.cc -lm -lc -lgcc -o kernel.so 2>log";
  const bool is_built = std::system(command.c_str()) ==
                        0;  // NOLINT(concurrency-mt-unsafe, bugprone-command-processor)
  program.log = contents_of(folder + "/log");
  const std::string library = contents_of(folder + "/kernel.so");
  const uint64_t size = library.size();
  program.binary = std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + library;
  fs::remove_all(folder);
  return is_built;
}

Program& program_of(void* id) { return machine().find<Program>(id); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
EXPORTED int nvrtcVersion(int* major, int* minor) { CALL(kInfallible, *major = 13; *minor = 0); }
EXPORTED const char* nvrtcGetErrorString(int) { return "NVRTC_ERROR"; }
EXPORTED int nvrtcGetNumSupportedArchs(int* count) { CALL(kNothing, *count = 2); }
EXPORTED int nvrtcGetSupportedArchs(int* list) { CALL(kNothing, list[0] = 80; list[1] = 90); }

EXPORTED int nvrtcCreateProgram(void** id, const char* source, const char*, int, const char* const*,
                                const char* const*) {
  CALL(kNothing, *id = machine().add<void*>(std::make_shared<Program>());
       program_of(*id).source = source);
}

EXPORTED int nvrtcDestroyProgram(void** id) {
  CALL(kInfallible, machine().remove<Program>(*id); *id = nullptr);
}

EXPORTED int nvrtcCompileProgram(void* id, int count, const char* const* options) {
  CALL(kNothing, {
    require(count > 0 && std::strcmp(options[0], "--gpu-architecture=sm_80") == 0,
            "it is not compiled for the device");
    std::string definitions;
    for (const std::string option : std::span(options, count)) {
      if (option.starts_with("-D")) definitions += " '" + option + "'";
    }
    if (!compile_for_host(program_of(id), definitions)) return kCompilationFailed;
  });
}

EXPORTED int nvrtcGetProgramLogSize(void* id, size_t* size) {
  CALL(kNothing, *size = program_of(id).log.size() + 1);
}
EXPORTED int nvrtcGetProgramLog(void* id, char* log) {
  CALL(kNothing, const std::string& text = program_of(id).log;
       std::memcpy(log, text.c_str(), text.size() + 1));
}
EXPORTED int nvrtcGetCUBINSize(void* id, size_t* size) {
  CALL(kNothing, *size = program_of(id).binary.size());
}
EXPORTED int nvrtcGetCUBIN(void* id, char* bytes) {
  CALL(kNothing, program_of(id).binary.copy(bytes, std::string::npos));
}
EXPORTED int nvrtcGetPTXSize(void*, size_t*) { CALL(kNothing, require(false, "it has no PTX")); }
EXPORTED int nvrtcGetPTX(void*, char*) { CALL(kNothing, require(false, "it has no PTX")); }
// NOLINTEND(readability-identifier-naming)

}  // namespace cuda_double

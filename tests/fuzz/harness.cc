#include "tests/fuzz/harness.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "api/session.h"
#include "cli/generate.h"
#include "runtime/weights/weight_cache.h"
#include "tests/refusals.h"

namespace oarlock::fuzz {
namespace {

// A valid model may ask for any amount of memory and time. With little of both, a finding stands
// out.
constexpr size_t kLargestAllocation = size_t{1} << 20;
constexpr double kRunSeconds = 0.02;

struct ScratchFolder {
  ScratchFolder() { std::filesystem::create_directories(path); }
  ~ScratchFolder() { std::filesystem::remove_all(path); }

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / fmt::format("oarlock-fuzz-{}", getpid());
};

// Open sizes are all `size`.
std::map<size_t, Shape> shapes_for(const Signature& signature, int64_t size) {
  std::map<size_t, Shape> shapes;
  for (size_t i = 0; i < signature.required_inputs; ++i) {
    Shape& shape = shapes[i];
    for (const DeclaredDim& dim : signature.inputs[i].type.shape)
      shape.push_back(dim.size >= 0 ? dim.size : size);
  }
  return shapes;
}

}  // namespace

bool expect_clean(FunctionRef<void()> action) {
  try {
    const testing::Refusals refusals([](size_t bytes) { return bytes > kLargestAllocation; });
    action();
    return true;
  } catch (...) {
    const Error error = current_error();
    if (error.kind() == ErrorKind::kInternal) report_finding(error.what());
    return false;
  }
}

void report_finding(std::string_view what) {
  fmt::print(stderr, "FINDING: {}\n", what);
  std::abort();
}

void run_briefly(const std::shared_ptr<const Program>& program) {
  std::optional<Session> session;
  if (!expect_clean([&] { session.emplace(program, SessionOptions{.threads = 1}); })) return;
  const Signature& signature = session->signature();
  for (const int64_t open_size : {3, 0}) {
    expect_clean([&] {
      std::vector<Value> inputs(signature.inputs.size());
      std::vector<Value> outputs(signature.outputs.size());
      cli::generate_inputs(signature, shapes_for(signature, open_size), 0, inputs);
      session->run(inputs, outputs, {.timeout_seconds = kRunSeconds});
    });
  }
}

const std::string& scratch_folder() {
  static const ScratchFolder folder;
  return folder.path.native();
}

std::string scratch_file(std::string_view name, std::string_view contents) {
  std::string path = std::filesystem::path(scratch_folder()) / name;
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

void read_weights(const std::string& path) {
  for (const bool verify : {false, true}) {
    WeightCache cache;
    if (!expect_clean([&] { cache.load(path, verify); })) return;
    for (const NamedWeight& entry : cache.entries())
      expect_clean([&] { entry.second->get().clone(); });
  }
}

}  // namespace oarlock::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  oarlock::fuzz::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}

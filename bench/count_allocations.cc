// count_allocations MODEL THREADS INPUT.pb...
// Prints how many allocations a steady-state run makes, on average, and how many results it gives.
#include <cstdio>

#include "api/session.h"
#include "bench/allocation_counter.h"
#include "compiler/onnx/reader.h"

int main(int argc, char** argv) try {
  using namespace oarlock;
  if (argc < 3) fail(ErrorKind::kInput, "usage: count_allocations MODEL THREADS INPUT.pb...");
  const Session session(compile(onnx::read_model_file(argv[1]), {}),
                        {"cpu", std::stoi(argv[2]), nullptr});
  std::vector<Value> inputs;
  for (int i = 3; i < argc; ++i) inputs.emplace_back(onnx::read_tensor_file(argv[i]).tensor);
  std::vector<Value> outputs(session.signature().outputs.size());

  constexpr int kRuns = 10;
  for (int run = 0; run < kRuns; ++run) session.run(inputs, outputs);
  const int64_t before = bench::allocation_count();
  for (int run = 0; run < kRuns; ++run) session.run(inputs, outputs);
  const auto allocations = static_cast<double>(bench::allocation_count() - before);
  fmt::print("{} {}\n", allocations / kRuns, outputs.size());
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "count_allocations: {}\n", error.what());
  return 1;
}

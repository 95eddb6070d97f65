// tbb_pool MODEL INPUT.pb...
// Runs a model from an application's own parallel loop. The requests and their kernels share
// oneTBB's threads.
#include <oneapi/tbb/parallel_for.h>

#include <cstdio>

#include "api/session.h"
#include "compiler/onnx/reader.h"
#include "tbb_pool.h"

int main(int argc, char** argv) try {
  using namespace oarlock;
  if (argc < 2) fail(ErrorKind::kInput, "usage: tbb_pool MODEL INPUT.pb...");
  register_pool("tbb", "cpu", [](int threads) { return std::make_shared<TbbPool>(threads); });
  const Session session(compile(onnx::read_model_file(argv[1]), {}),
                        {.pool = create_pool("tbb", "cpu", 0)});
  std::vector<Value> inputs;
  for (int i = 2; i < argc; ++i) inputs.emplace_back(onnx::read_tensor_file(argv[i]).tensor);

  tbb::parallel_for(0, 8, [&](int request) {
    std::vector<Value> outputs(session.signature().outputs.size());
    session.run(inputs, outputs);
    fmt::print("request {}: {}\n", request, outputs.at(0).as_tensor().to_doubles().at(0));
  });
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "tbb_pool: {}\n", error.what());
  return 1;
}

// tbb_pool MODEL
// Runs a model from an application's own parallel loop. The requests and their kernels share
// oneTBB's threads, and Oarlock starts none. The model takes one float32 input.
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <cstdio>
#include <oarlock/oarlock.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: tbb_pool MODEL");
  tbb::task_arena arena;
  oarlock::Options options;
  options.pool = oarlock::Pool(arena.max_concurrency(),
                               [&](oarlock::Pool::Task task) { arena.enqueue(std::move(task)); });
  const oarlock::Session session(argv[1], options);

  const oarlock_signature& signature = session.signature();
  if (signature.required_input_count != 1 || signature.inputs[0]->rank < 0)
    throw std::invalid_argument("the model must take one tensor");
  oarlock::Shape shape;
  size_t count = 1;
  for (int axis = 0; axis < signature.inputs[0]->rank; ++axis) {
    const int64_t size = signature.inputs[0]->shape[axis];
    count *= shape.emplace_back(size < 0 ? 1 : size);
  }

  arena.execute([&] {
    tbb::parallel_for(0, 8, [&](int request) {
      const std::vector<float> input(count, static_cast<float>(request));
      const auto outputs = session.run({oarlock::Value::borrow(input.data(), shape)});
      std::printf("request %d: %g\n", request, outputs.at(0).to_vector<float>().at(0));
    });
  });
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tbb_pool: %s\n", error.what());
  return 1;
}

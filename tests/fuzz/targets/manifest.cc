// A weight cache's manifest, or an index of safetensors files, and after a zero byte its one shard.
#include "tests/fuzz/harness.h"

void oarlock::fuzz::try_input(std::string_view input) {
  const size_t end = std::min(input.find('\0'), input.size());
  const std::string_view shard = input.substr(std::min(end + 1, input.size()));
  scratch_file("params_shard_0.bin", shard);
  read_weights(scratch_file("tensor-cache.json", input.substr(0, end)));
}

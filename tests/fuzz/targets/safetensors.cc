// A safetensors file.
#include "tests/fuzz/harness.h"

void oarlock::fuzz::try_input(std::string_view input) {
  read_weights(scratch_file("model.safetensors", input));
}

// A Program as a .oar file. docs/formats.md describes the format. Thread-safe.
#pragma once

#include <memory>
#include <span>

#include "base/atomic_file.h"
#include "base/progress.h"
#include "program/program.h"

namespace oarlock::format {

// With `Program::prepared`, it stores those and only the types of the constants. The caller
// commits. `progress`, if given, advances by the bytes of each prepared weight.
void write_program(const Program& program, Evaluator evaluator, AtomicFile& file,
                   Progress* progress = nullptr);

struct ReadOptions {
  Evaluator evaluator = nullptr;
  bool checks_weights = true;  // All else is checked in any case.
  int threads = 1;
};

// Takes any bytes that are aligned to kBufferAlignment, and gives a verified program whose tensors
// lie in them. Otherwise it throws a model error.
std::shared_ptr<Program> read_program(Ref<Buffer> image, const ReadOptions& options);

}  // namespace oarlock::format

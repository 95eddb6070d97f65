// Programs as .oar files. Thread-safe.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "core/buffer.h"

namespace oarlock {

struct Program;

// The path holds the old file or the new one, whole, whatever happens. With a `weights_folder`, the
// weights go to a cache there under their ONNX names, and a session prepares them when it opens.
void save_program(const std::shared_ptr<const Program>& program, const std::string& path,
                  const std::string& weights_folder = {});

// By the first bytes, or else by a name that ends in ".oar".
bool is_saved_program(const std::string& path);
bool is_saved_program(std::span<const std::byte> contents);

struct LoadOptions {
  bool verify = true;  // Whether to check the weights' checksums. All else is checked in any case.
};

// Whatever is wrong with the file is a model error that names it. A large file stays mapped.
std::shared_ptr<const Program> load_program(const std::string& path, const LoadOptions& options);
// Keeps a copy. `folder` stands for the one that the file was in, to find weights that are kept
// apart.
std::shared_ptr<const Program> load_program(std::span<const std::byte> contents,
                                            const LoadOptions& options,
                                            const std::string& folder = {});

// Throws if the program's weights lie in a file that has been written to since it was loaded.
void check_file_unchanged(const Program& program);

}  // namespace oarlock

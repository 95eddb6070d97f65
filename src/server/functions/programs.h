// Programs from a client's files.
#pragma once

#include "api/compile.h"
#include "server/worker/context.h"

namespace oarlock::server {

// Compiles an ONNX file, or loads a .oar file. Nothing outside the connection's folder is read.
std::shared_ptr<const Program> open_program(const Context& context,
                                            const std::filesystem::path& path,
                                            const CompileOptions& options, bool verify = true);

}  // namespace oarlock::server

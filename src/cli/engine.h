// Sessions and runs as the command line asks for them.
#pragma once

#include "api/session.h"
#include "cli/commands.h"

namespace oarlock::cli {

std::shared_ptr<const Program> compile_file(const Options& options);

Session open_session(std::shared_ptr<const Program> program, const Options& options);

RunOptions run_options(const Options& options);

std::vector<Value> run_once(const Session& session, std::span<const Value> inputs,
                            const Options& options);

}  // namespace oarlock::cli

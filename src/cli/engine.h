// Sessions and runs as the command line asks for them.
#pragma once

#include "api/session.h"
#include "cli/commands.h"

namespace oarlock::cli {

// Without `shapes`, which most commands use only to generate inputs.
CompileOptions compile_options(const Options& options);

// On standard error, once for the model, if some nodes fall back to the CPU.
void warn_of_fallbacks(const PlacementReport& report);

// A .oar file is loaded. `shapes` fixes the sizes of inputs.
std::shared_ptr<const Program> compile_file(const Options& options,
                                            const std::map<std::string, Ints>& shapes = {});

Session open_session(std::shared_ptr<const Program> program, const Options& options);

// Of the model's file: on the server of --remote or --tracker, or else here.
struct OpenModel {
  std::unique_ptr<AnySession> session;
  std::string device;  // The default one, in full.
};
OpenModel open_model(const Options& options);

RunOptions run_options(const Options& options);

std::vector<Value> run_once(const AnySession& session, std::span<const Value> inputs,
                            const Options& options);

}  // namespace oarlock::cli

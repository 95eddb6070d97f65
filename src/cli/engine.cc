#include "cli/engine.h"

#include <functional>
#include <set>
#include <utility>

#include "api/model.h"
#include "api/remote_devices.h"
#include "api/remote_session.h"
#include "api/saved_options.h"
#include "api/saved_program.h"
#include "api/session_devices.h"
#include "base/mapped_file.h"
#include "base/progress.h"
#include "base/wording.h"
#include "program/program.h"
#include "rpc/client.h"
#include "rpc/tracker/client.h"
#include "runtime/weights/weight_cache.h"

namespace oarlock::cli {
namespace {

std::shared_ptr<const WeightCache> weights_for(const Options& options) {
  if (options.weights.empty()) return nullptr;
  const auto cache = std::make_shared<WeightCache>();
  cache->load(options.weights);
  return cache;
}

SessionOptions session_options(const Options& options) {
  std::set<std::string> servers_devices{options.device};
  for (const PlacementRule& rule : options.place) servers_devices.insert(rule.device);
  std::erase_if(servers_devices, std::not_fn(is_remote));
  return {.device = options.device,
          .threads = options.threads,
          .open_devices = open_remotes(servers_devices, options.token_file),
          .weights = weights_for(options)};
}

// A .oar file has its own, unless the options name another.
std::string default_device(const AnySession& session, const Options& options) {
  if (options.device != "cpu") return options.device;
  const PlacementReport report = session.placement();
  return report.devices.at(report.placement.default_device);
}

std::shared_ptr<rpc::Client> connect(const Options& options) {
  const rpc::Security security = rpc::Security::from_environment(options.token_file);
  if (options.tracker.empty())
    return rpc::Client::connect(
        {rpc::Address::parse(options.remote), options.key, security, options.lease});
  const rpc::LeaseRequest request{.tracker = rpc::Address::parse(options.tracker),
                                  .key = options.key,
                                  .timeout = options.wait,
                                  .security = security};
  const Progress progress(fmt::format("waiting for a server with the key '{}'", options.key));
  std::shared_ptr<rpc::Client> client;
  rpc::lease_server(request, [&](const rpc::Ticket& ticket) {
    client = rpc::Client::connect({ticket.address, ticket.match_key, security, options.lease});
  });
  return client;
}

}  // namespace

CompileOptions compile_options(const Options& options) {
  return {.device = options.device,
          .optimize = options.optimize,
          .place = options.place,
          .strict = options.strict,
          .quantize = options.quantize};
}

void warn_of_fallbacks(const PlacementReport& report) {
  static bool has_warned = false;
  const std::optional<std::string> warning = fallback_warning(report);
  if (warning && !std::exchange(has_warned, true))
    fmt::print(stderr, "oarlock: warning: {}\n", printable(*warning));
}

std::shared_ptr<const Program> compile_file(const Options& options,
                                            const std::map<std::string, Ints>& shapes) {
  CompileOptions compiling = compile_options(options);
  compiling.shapes = shapes;
  if (!is_saved_program(options.model))
    return compile(onnx::read_model_file(options.model), compiling);
  std::shared_ptr<const Program> program = load_program(options.model, {});
  check_options(*program, compiling, options.model);
  return program;
}

Session open_session(std::shared_ptr<const Program> program, const Options& options) {
  if (has_fallbacks(*program)) warn_of_fallbacks(placement_of(*program));
  return {std::move(program), session_options(options)};
}

OpenModel open_model(const Options& options) {
  if (options.remote.empty() && options.tracker.empty()) {
    std::shared_ptr<const Program> program = compile_file(options);
    if (has_fallbacks(*program)) warn_of_fallbacks(placement_of(*program));
    auto session = std::make_unique<Session>(std::move(program), session_options(options));
    std::string device = default_device(*session, options);
    return {std::move(session), std::move(device)};
  }
  const MappedFile readable(options.model);  // A mistyped path should not wait for a lease.
  const std::shared_ptr<const WeightCache> weights = weights_for(options);
  const std::shared_ptr<rpc::Client> client = connect(options);
  const RemoteOptions remote{compile_options(options), options.threads};
  auto session = std::make_unique<RemoteSession>(client, options.model, remote, weights.get());
  if (session->take_warning()) warn_of_fallbacks(session->placement());
  std::string device(client->space(default_device(*session, options)).name());
  return {std::move(session), std::move(device)};
}

RunOptions run_options(const Options& options) { return {.timeout_seconds = options.timeout}; }

std::vector<Value> run_once(const AnySession& session, std::span<const Value> inputs,
                            const Options& options) {
  std::vector<Value> outputs(session.signature().outputs.size());
  session.run(inputs, outputs, run_options(options));
  if (session.take_warning()) warn_of_fallbacks(session.placement());
  return outputs;
}

}  // namespace oarlock::cli

// The server's half of api/remote_session.h.
#include <limits>

#include "api/remote_messages.h"
#include "api/session.h"
#include "server/functions/functions.h"
#include "server/functions/programs.h"

namespace oarlock::server {
namespace {

// A message has room for a million values, and a span takes six.
constexpr size_t kMostSpans = 100'000;

struct ServedSession final : Object {
  ServedSession(std::shared_ptr<const Program> program, const SessionOptions& options)
      : session(std::move(program), options) {}

  Value::List folders;  // They keep its files in the store.
  Session session;
};

const Session& session_of(const Value& value) {
  return expect_object<ServedSession>(value, "a session").session;
}

const std::filesystem::path& path_of(const Value& folder) {
  return expect_object<UploadFolder>(folder, "a folder").path;
}

Value::List& pair_in(Value& value) {
  if (value.as_list().size() != 2) fail(ErrorKind::kInput, "expected a list of two");
  return value.mutable_list();
}

// From what send_weights() gives. The store has checked the files against their hashes.
std::shared_ptr<WeightCache> receive_weights(Value& sent) {
  auto cache = std::make_shared<WeightCache>();
  Value::List& parts = pair_in(sent);
  if (!parts[0].is_none()) cache->load(path_of(parts[0]), false);
  for (Value& entry : parts[1].mutable_list()) {
    const Value::List& pair = pair_in(entry);
    cache->update(pair[0].as_string(), pair[1].as_tensor(), true);
  }
  return cache;
}

Value open_session(const Context& context, Arguments arguments) {
  const auto wanted = unpack<RemoteOptions>(arguments[2]);
  const auto path = Context::resolve(path_of(arguments[0]), arguments[1].as_string());
  const auto program = open_program(context, path, wanted.compile, wanted.verify);
  SessionOptions options{.device = wanted.compile.device, .threads = wanted.threads};
  if (!wanted.pool.empty()) options.pool = create_pool(wanted.pool, "cpu", wanted.threads);
  if (!arguments[3].is_none()) options.weights = receive_weights(arguments[3]);
  options.weights_are_partial = wanted.weights_are_partial;

  const auto served = std::make_shared<ServedSession>(program, options);
  served->folders = {arguments[0], options.weights ? arguments[3].as_list()[0] : Value()};
  const Session& session = served->session;
  return Value::List{Value(served), pack(RemoteSummary{session.signature(), session.threads(),
                                                       fallback_warning(session.placement())})};
}

RunOptions run_options(const Context& context, const Session& session, const Value& message) {
  auto wanted = unpack<RemoteRun>(message);
  RunOptions options = context.run_options(wanted.timeout_seconds);
  options.resident = std::move(wanted.resident);
  if (!options.resident.empty()) options.resident.resize(session.signature().outputs.size());
  return options;
}

Value run(const Context& context, Arguments arguments) {
  const Session& session = session_of(arguments[0]);
  const RunOptions options = run_options(context, session, arguments[2]);
  Value::List outputs(session.signature().outputs.size());
  session.run(arguments[1].as_list(), outputs, options);
  for (size_t i = 0; i < options.resident.size(); ++i) {
    if (options.resident[i]) outputs[i] = Resident::wrap(outputs[i]);
  }
  std::optional<std::string> warning = session.take_warning();
  outputs.push_back(warning ? Value(std::move(*warning)) : Value());
  return outputs;
}

Value profile(const Context& context, Arguments arguments) {
  const Session& session = session_of(arguments[0]);
  const auto runs = int_between(arguments[3], 1, std::numeric_limits<int>::max(), "runs");
  Profile result = session.profile(arguments[1].as_list(), static_cast<int>(runs),
                                   run_options(context, session, arguments[2]));
  if (result.spans.size() > kMostSpans) result.spans.resize(kMostSpans);
  return pack(result);
}

}  // namespace

void add_session_functions(Context& context) {
  FunctionRegistry& functions = context.functions;
  functions.add("oarlock.session.open", 4, [&context](Arguments arguments) {
    try {
      return open_session(context, arguments);
    } catch (const Error& error) {
      throw without_folder(error, path_of(arguments[0]));
    }
  });
  functions.add("oarlock.session.run", 3,
                [&context](Arguments arguments) { return run(context, arguments); });
  functions.add("oarlock.session.profile", 4,
                [&context](Arguments arguments) { return profile(context, arguments); });
  functions.add("oarlock.session.update_weights", 2, [](Arguments arguments) {
    return static_cast<int64_t>(
        session_of(arguments[0]).update_weights(*receive_weights(arguments[1])));
  });
  functions.add("oarlock.session.placement", 1,
                [](Arguments arguments) { return pack(session_of(arguments[0]).placement()); });
  functions.add("oarlock.session.memory_use", 1,
                [](Arguments arguments) { return pack(session_of(arguments[0]).memory_use()); });
  functions.add("oarlock.session.trim", 1, [](Arguments arguments) {
    session_of(arguments[0]).trim();
    return Value();
  });
}

}  // namespace oarlock::server

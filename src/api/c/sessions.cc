// Opening programs and sessions, and all that a session does but run.
#include "api/c/sessions.h"

#include <algorithm>
#include <map>
#include <set>

#include "api/c/values.h"
#include "api/model.h"
#include "api/remote_devices.h"
#include "api/saved_options.h"
#include "api/saved_program.h"
#include "api/session_devices.h"
#include "core/strings.h"
#include "program/program.h"

using namespace oarlock;
using namespace oarlock::c;

using ProgramPtr = std::shared_ptr<const Program>;

struct oarlock_program {
  explicit oarlock_program(ProgramPtr compiled)
      : program(std::move(compiled)), signature(program->signature) {}

  const ProgramPtr program;
  const SignatureView signature;
};

namespace {

constexpr uint32_t kKnownFlags =
    OARLOCK_STRICT | OARLOCK_NO_OPTIMIZE | OARLOCK_NO_VERIFY | OARLOCK_PARTIAL_WEIGHTS;

struct Options {
  CompileOptions compile;
  SessionOptions session;
};

Options read_options(const oarlock_options* given) {
  const oarlock_options raw =
      read_versioned(given, OARLOCK_END_OF(oarlock_options, quantize), "oarlock_options");
  if ((raw.flags & ~kKnownFlags) != 0)
    fail(ErrorKind::kInput, "this release has no flag {:#x}", raw.flags & ~kKnownFlags);
  const auto has = [&](uint32_t flag) { return (raw.flags & flag) != 0; };
  const std::string device = raw.device ? raw.device : "cpu";
  CompileOptions compile{
      .device = device, .optimize = !has(OARLOCK_NO_OPTIMIZE), .strict = has(OARLOCK_STRICT)};
  if (raw.quantize) compile.quantize = raw.quantize;
  for (const oarlock_place& rule : required_array(raw.place, raw.place_count, "place")) {
    compile.place.push_back({required_text(rule.pattern, "a placement's pattern"),
                             required_text(rule.device, "a placement's device")});
  }
  for (const oarlock_input_shape& input : required_array(raw.shapes, raw.shape_count, "shapes")) {
    const Shape shape = to_shape(input.rank, input.shape);
    compile.shapes[required_text(input.name, "a shape's name")] = {shape.begin(), shape.end()};
  }
  for (const char* name : required_array(raw.keep, raw.keep_count, "keep"))
    compile.keep.push_back(required_text(name, "a name in keep"));
  return {std::move(compile),
          {.device = device,
           .threads = raw.threads,
           .pool = raw.pool ? raw.pool->pool : nullptr,
           .weights = raw.weights ? raw.weights->cache : nullptr,
           .weights_are_partial = has(OARLOCK_PARTIAL_WEIGHTS),
           .verify = !has(OARLOCK_NO_VERIFY)}};
}

ProgramPtr open_file(const char* path, const Options& options) {
  const std::string file = required_text(path, "the path");
  if (!is_saved_program(file)) return compile(onnx::read_model_file(file), options.compile);
  ProgramPtr saved = load_program(file, {options.session.verify});
  check_options(*saved, options.compile, file);
  return saved;
}

ProgramPtr open_memory(const void* data, size_t size, const Options& options) {
  const std::span bytes = required_array(static_cast<const std::byte*>(data), size, "the data");
  if (is_saved_program(bytes)) {
    ProgramPtr saved = load_program(bytes, {options.session.verify});
    check_options(*saved, options.compile, "the data");
    return saved;
  }
  const Ref<Buffer> copy = Buffer::allocate(size);
  std::ranges::copy(bytes, copy->host());
  return compile(onnx::read_model_bytes(copy), options.compile);
}

oarlock_session* new_session(ProgramPtr program, const Options& options) {
  if (options.compile.strict) refuse_fallbacks(*program);
  // A .oar file reaches only the servers that the caller names.
  std::set<std::string> named;
  if (is_remote(options.compile.device)) named.insert(options.compile.device);
  for (const PlacementRule& rule : options.compile.place) {
    if (is_remote(rule.device)) named.insert(rule.device);
  }
  SessionOptions session = options.session;
  session.open_devices = open_remotes(named, {});
  return new oarlock_session(std::move(program), session);
}

const Session& session_of(const oarlock_session* handle) {
  return required(handle, "the session").session;
}

}  // namespace

oarlock_status oarlock_program_open(const char* path, const oarlock_options* options,
                                    oarlock_program** program) {
  return give(program, [&] { return new oarlock_program(open_file(path, read_options(options))); });
}

oarlock_status oarlock_program_open_memory(const void* data, size_t size,
                                           const oarlock_options* options,
                                           oarlock_program** program) {
  return give(program,
              [&] { return new oarlock_program(open_memory(data, size, read_options(options))); });
}

void oarlock_program_release(oarlock_program* program) { delete program; }

oarlock_status oarlock_program_signature(const oarlock_program* program,
                                         const oarlock_signature** signature) {
  return give(signature, [&] { return required(program, "the program").signature.get(); });
}

oarlock_status oarlock_program_save(const oarlock_program* program, const char* path,
                                    const char* weights_folder) {
  return guard([&] {
    save_program(required(program, "the program").program, required_text(path, "the path"),
                 weights_folder ? weights_folder : "");
  });
}

oarlock_status oarlock_session_create(const oarlock_program* program,
                                      const oarlock_options* options, oarlock_session** session) {
  return give(session, [&] {
    return new_session(required(program, "the program").program, read_options(options));
  });
}

oarlock_status oarlock_session_open(const char* path, const oarlock_options* options,
                                    oarlock_session** session) {
  return give(session, [&] {
    const Options read = read_options(options);
    return new_session(open_file(path, read), read);
  });
}

oarlock_status oarlock_session_open_memory(const void* data, size_t size,
                                           const oarlock_options* options,
                                           oarlock_session** session) {
  return give(session, [&] {
    const Options read = read_options(options);
    return new_session(open_memory(data, size, read), read);
  });
}

void oarlock_session_release(oarlock_session* session) { delete session; }

oarlock_status oarlock_session_signature(const oarlock_session* session,
                                         const oarlock_signature** signature) {
  return give(signature, [&] { return required(session, "the session").signature.get(); });
}

oarlock_status oarlock_session_placement(const oarlock_session* session, oarlock_value** table) {
  return give(table, [&] {
    const PlacementReport report = session_of(session).placement();
    std::map<std::string_view, std::string> lacking;
    for (const Placement::Fallback& fallback : report.placement.fallbacks)
      lacking[fallback.node] = report.devices.at(fallback.device);
    std::vector<std::string> cells;
    for (const Placement::Node& node : report.placement.nodes)
      cells.insert(cells.end(), {node.name, report.devices.at(node.device), lacking[node.name]});
    return new_handle(
        make_string_tensor({std::ssize(report.placement.nodes), 3}, std::move(cells)));
  });
}

oarlock_status oarlock_session_update_weights(oarlock_session* session,
                                              const oarlock_weights* changes) {
  return guard(
      [&] { session_of(session).update_weights(*required(changes, "the changes").cache); });
}

oarlock_status oarlock_session_trim(oarlock_session* session) {
  return guard([&] { session_of(session).trim(); });
}

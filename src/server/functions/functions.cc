#include "server/functions/functions.h"

#include <limits>

#include "api/compile.h"
#include "runtime/weights/cache_functions.h"

namespace oarlock::server {
namespace {

constexpr int kVariadic = FunctionRegistry::kVariadic;

void add_basics(FunctionRegistry& functions) {
  functions.add("oarlock.nothing", kVariadic, [](Arguments) { return Value(); });
  functions.add("oarlock.echo", 1, [](Arguments arguments) { return arguments[0]; });
  functions.add("oarlock.devices", 0, [](Arguments) {
    const std::vector<std::string> names = available_devices();
    return Value::List(names.begin(), names.end());
  });
  // TVM's client cuts its copies to this size, and otherwise asks for it before each of them.
  functions.add("tvm.rpc.server.GetCRTMaxPacketSize", 0,
                [](Arguments) { return int64_t{1} << 20; });
}

// TVM's client can make and read a list only through these.
void add_arrays(FunctionRegistry& functions) {
  functions.add("ffi.Array", kVariadic, [](Arguments arguments) {
    Value::List items;
    for (const Value& item : arguments) {
      // Freeing lists that are nested without end would overflow the stack.
      if (item.is_list()) fail(ErrorKind::kInput, "an array cannot hold another");
      items.push_back(item.is_tensor() ? copy_to(item.as_tensor(), item.as_tensor().buffer->space())
                                       : item);
    }
    return items;
  });
  functions.add("ffi.ArraySize", 1, [](Arguments arguments) {
    return static_cast<int64_t>(arguments[0].as_list().size());
  });
  functions.add("ffi.ArrayGetItem", 2, [](Arguments arguments) {
    const Value::List& items = arguments[0].as_list();
    return items[int_between(arguments[1], 0, std::ssize(items) - 1, "the index")];
  });
}

}  // namespace

void add_weight_functions(Context& context) {
  const auto space_of = [&context](int64_t type, int64_t index) {
    constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
    // Python's devices carry the number of their session in the higher bits of the type.
    constexpr int64_t kSessionStep = 128;
    return context.space_of(
        {static_cast<int32_t>(type % kSessionStep),
         static_cast<int32_t>(int_between(index, 0, kMost, "a device's index"))});
  };
  const auto resolve = [&context](const std::string& path) {
    return context.resolve(path).string();
  };
  add_cache_functions(context.functions, context.weights, {space_of, resolve});
}

void add_functions(Context& context) {
  add_basics(context.functions);
  add_arrays(context.functions);
  add_device_functions(context);
  add_file_functions(context);
  add_module_functions(context);
  add_session_functions(context);
  add_timing_functions(context);
  add_weight_functions(context);
}

Error without_folder(const Error& error, const std::filesystem::path& folder) {
  const std::string prefix = folder.string() + "/";
  std::string text = error.what();
  for (size_t at = text.find(prefix); at != std::string::npos; at = text.find(prefix, at))
    text.erase(at, prefix.size());
  return {error.kind(), text};
}

Error error_for_client(const Context& context) {
  try {
    throw;
  } catch (const std::filesystem::filesystem_error& error) {
    const std::string text =
        fmt::format("cannot use the file '{}': {}", error.path1().string(), error.code().message());
    return without_folder({ErrorKind::kRpc, text}, context.folder);
  } catch (...) {
    return without_folder(current_error(), context.folder);
  }
}

int64_t int_between(const Value& value, int64_t least, int64_t most, std::string_view what) {
  const int64_t number = value.as_int();
  if (number >= least && number <= most) return number;
  fail(ErrorKind::kInput, "{} must be from {} to {}, not {}", what, least, most, number);
}

}  // namespace oarlock::server

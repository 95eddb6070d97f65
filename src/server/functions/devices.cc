// Lets a client's VM use this machine's devices. rpc/device_batch.h describes the functions.
#include "base/mapped_file.h"
#include "server/device/served_device.h"
#include "server/functions/functions.h"

namespace oarlock::server {

void add_device_functions(Context& context) {
  using namespace rpc::device;
  FunctionRegistry& functions = context.functions;

  functions.add(kOpenFunction, 1, [](Arguments arguments) {
    return Value(std::make_shared<ServedDevice>(arguments[0].as_string()));
  });

  functions.add(kExecuteFunction, 3, [&context](Arguments arguments) {
    auto& device = expect_object<ServedDevice>(arguments[0], "a device");
    const auto [read, kernel_seconds] =
        device.execute(decode_batch(rpc::chars_of(rpc::Bytes::of(arguments[1]).view)),
                       rpc::Bytes::of(arguments[2]).view, context.run_options());
    return Value(Value::List{kernel_seconds, rpc::Bytes::wrap({read->host(), read->size()}, read)});
  });

  functions.add(kConstantFunction, 4, [](Arguments arguments) {
    auto& device = expect_object<ServedDevice>(arguments[0], "a device");
    const auto& folder = expect_object<UploadFolder>(arguments[2], "a folder");
    const std::string path = Context::resolve(folder.path, arguments[3].as_string());
    device.add_constant(arguments[1].as_int(), Buffer::map(std::make_shared<MappedFile>(path)));
    return Value();
  });
}

}  // namespace oarlock::server

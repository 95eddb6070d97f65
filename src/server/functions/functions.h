// The functions that a server offers, by family. docs/rpc-protocol.md lists them.
//
// A new family is a file here, a line below, and a line in add_functions(). Its functions take and
// give Values, and may keep a reference to the context.
#pragma once

#include "server/worker/context.h"

namespace oarlock::server {

void add_functions(Context& context);

void add_device_functions(Context& context);
void add_file_functions(Context& context);
void add_module_functions(Context& context);
void add_session_functions(Context& context);
void add_timing_functions(Context& context);
void add_weight_functions(Context& context);

// A folder of uploads, which goes with its last reference.
struct UploadFolder final : Object {
  explicit UploadFolder(std::filesystem::path path) : path(std::move(path)) {}
  ~UploadFolder() override;
  UploadFolder(const UploadFolder&) = delete;
  UploadFolder& operator=(const UploadFolder&) = delete;

  const std::filesystem::path path;
};

// The error, with the paths in it relative to `folder`.
Error without_folder(const Error& error, const std::filesystem::path& folder);

// The exception being handled, with the client's files under the names that it knows them by. Call
// only inside a catch block.
Error error_for_client(const Context& context);

// An integer argument that must lie in a range.
int64_t int_between(const Value& value, int64_t least, int64_t most, std::string_view what);

}  // namespace oarlock::server

// Files in the connection's folder: TVM's whole ones, and Oarlock's by way of the store.
#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <set>

#include "base/mapped_file.h"
#include "base/math.h"
#include "server/functions/functions.h"

namespace oarlock::server {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kBlockSize = 4096;  // What a name costs at least.

fs::path file_path(const fs::path& folder, const Value& name) {
  fs::path path = Context::resolve(folder, name.as_string());
  if (!path.has_filename() || fs::is_directory(path))
    fail(ErrorKind::kInput, "'{}' is not a name for a file", name.as_string());
  return path;
}

// Of what is not in the store.
uint64_t bytes_in(const fs::path& folder) {
  uint64_t total = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const bool is_own = entry.is_regular_file() && entry.hard_link_count() == 1;
    total += std::max(is_own ? entry.file_size() : 0, kBlockSize);
  }
  return total;
}

void require_room(const Context& context, uint64_t bytes) {
  if (bytes_in(context.folder) + bytes <= context.store.capacity()) return;
  fail(ErrorKind::kRpc, "a client's files may take {} MiB; remove some, or raise --max-store-mb",
       context.store.capacity() >> 20);
}

// Folders, and links into the store, take room too. Measuring for each would be quadratic.
class NameBudget {
 public:
  explicit NameBudget(const Context& context) : context_(context) {}

  void spend(const fs::path& relative) {
    constexpr uint64_t kMeasurementsToFill = 16;
    const uint64_t bytes = kBlockSize * std::distance(relative.begin(), relative.end());
    unmeasured_ += bytes;
    if (unmeasured_ <= context_.store.capacity() / kMeasurementsToFill) return;
    require_room(context_, bytes);
    unmeasured_ = 0;
  }

 private:
  const Context& context_;
  uint64_t unmeasured_ = 0;
};

void upload(const Context& context, const Value& name, rpc::ByteSpan bytes) {
  const fs::path path = file_path(context.folder, name);
  // A file that is there may be mapped, or be a link into the store: it is never written to.
  fs::remove(path);
  require_room(context, bytes.size());
  fs::create_directories(path.parent_path());
  std::ofstream file(path, std::ios::binary);
  if (file.write(rpc::chars_of(bytes).data(), std::ssize(bytes)).flush()) return;
  const std::string reason = std::strerror(errno);
  fs::remove(path);
  fail(ErrorKind::kRpc, "cannot write '{}': {}", name.as_string(), reason);
}

std::string list_folder(const fs::path& folder) {
  std::set<std::string> names;
  for (const fs::path& path : fs::directory_iterator(folder)) names.insert(path.filename());
  std::string text;
  for (const std::string& name : names) text += name + ",";
  return text;
}

void add_whole_files(Context& context) {
  FunctionRegistry& functions = context.functions;
  functions.add("tvm.rpc.server.upload", 2, [&context](Arguments arguments) {
    upload(context, arguments[0], rpc::Bytes::of(arguments[1]).view);
    return Value();
  });
  functions.add("tvm.rpc.server.download", 1, [&context](Arguments arguments) {
    const Ref<Buffer> contents =
        Buffer::map(std::make_shared<const MappedFile>(file_path(context.folder, arguments[0])));
    return rpc::Bytes::wrap({contents->host(), contents->size()}, contents);
  });
  functions.add("tvm.rpc.server.remove", 1, [&context](Arguments arguments) {
    fs::remove(file_path(context.folder, arguments[0]));
    return Value();
  });
  functions.add("tvm.rpc.server.listdir", 1, [&context](Arguments arguments) {
    return list_folder(context.resolve(arguments[0].as_string()));
  });
}

void add_uploads(Context& context) {
  FunctionRegistry& functions = context.functions;
  const auto budget = std::make_shared<NameBudget>(context);
  functions.add("oarlock.upload.folder", 0,
                [&context, budget, count = uint64_t{0}](Arguments) mutable {
                  const std::string name = fmt::format(".{}", ++count);
                  budget->spend(name);
                  auto folder = std::make_shared<UploadFolder>(context.resolve(name));
                  fs::create_directory(folder->path);
                  return Value(std::move(folder));
                });
  functions.add("oarlock.upload.begin", 4, [&context, budget](Arguments arguments) {
    const fs::path& folder = expect_object<UploadFolder>(arguments[0], "a folder").path;
    const int64_t size = int_between(arguments[3], 0, kInt64Max / 2, "a file's size");
    const fs::path path = file_path(folder, arguments[1]);
    budget->spend(path.lexically_relative(folder));
    const std::shared_ptr<Upload> upload =
        context.store.fetch(arguments[2].as_string(), size, path);
    if (!upload) return Value();
    return Value(Value::List{Value(upload), static_cast<int64_t>(upload->received())});
  });
  functions.add("oarlock.upload.append", 2, [](Arguments arguments) {
    expect_object<Upload>(arguments[0], "an upload").append(rpc::Bytes::of(arguments[1]).view);
    return Value();
  });
  functions.add("oarlock.upload.finish", 1, [](Arguments arguments) {
    return int64_t{expect_object<Upload>(arguments[0], "an upload").finish()};
  });
}

}  // namespace

UploadFolder::~UploadFolder() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

void add_file_functions(Context& context) {
  add_whole_files(context);
  add_uploads(context);
}

}  // namespace oarlock::server

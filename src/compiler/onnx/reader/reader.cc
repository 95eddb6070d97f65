#include "compiler/onnx/reader.h"

#include "compiler/onnx/reader/foreign.h"
#include "compiler/onnx/reader/graph.h"
#include "compiler/onnx/reader/tensors.h"
#include "compiler/onnx/reader/wire.h"

namespace oarlock::onnx {
namespace {

constexpr std::string_view kFetchAgain = "download or export it again";

ModelMessage parse_outermost(std::string_view bytes, const std::string& subject) {
  // Every writer puts the IR version first.
  const bool starts_as_model = bytes.starts_with('\x08');
  bool ends_early = true;
  try {
    ModelMessage model = parse_model(bytes);
    if (model.graph) return model;
  } catch (const Malformed& malformed) {
    ends_early = malformed.ends_early && malformed.message_start == bytes.data();
  }
  const std::string_view foreign = describe_foreign_file(bytes);
  if (!foreign.empty()) fail(ErrorKind::kModel, "{} {}", subject, foreign);
  if (starts_as_model && ends_early) {
    fail(ErrorKind::kModel, "{} is cut off after {} bytes; {}", subject, bytes.size(), kFetchAgain);
  }
  fail(ErrorKind::kModel, "{} is not an ONNX model, or is damaged; check the path, or {}", subject,
       kFetchAgain);
}

// A size that makes no sense is the file's fault here, whoever found it.
[[noreturn]] void blame_file(const Error& error, const std::string& origin) {
  const ErrorKind kind = error.kind() == ErrorKind::kInput ? ErrorKind::kModel : error.kind();
  throw Error(kind, error.what()).within(origin);
}

// `subject` is the origin as it stands in a sentence.
SourceModel read_model(Storage& storage, const std::string& origin, const std::string& subject) {
  ModelMessage message = parse_outermost(storage.bytes(), subject);
  NamedGraph main;
  try {
    main = read_main_graph(message, storage);
  } catch (const Malformed& malformed) {
    fail(ErrorKind::kModel, "{} is damaged near byte {}; {}", subject,
         storage.locate({malformed.message_start, 1}).offset, kFetchAgain);
  } catch (const Error& error) {
    blame_file(error, origin);
  }
  if (!main.name.empty()) message.metadata.emplace("graph_name", main.name);
  for (const auto& file : storage.files()) file->evict(0, file->bytes().size());
  return {origin, main.graph, std::move(message.opsets), std::move(message.metadata),
          storage.files()};
}

}  // namespace

SourceModel read_model_file(const std::string& path) {
  Storage storage(path);
  return read_model(storage, path, fmt::format("'{}'", path));
}

SourceModel read_model_bytes(const Ref<Buffer>& bytes) {
  Storage storage(bytes);
  return read_model(storage, "the model", "the model");
}

std::map<std::string, Ref<Buffer>> map_external_data(const std::string& path) {
  Storage storage(path);
  read_model(storage, path, fmt::format("'{}'", path));
  return storage.external_files();
}

Initializer read_tensor_file(const std::string& path) {
  Storage storage(path);
  try {
    Initializer result = read_tensor(storage.bytes(), storage);
    if (result.tensor.buffer->is_borrowed()) result.tensor = result.tensor.clone();
    return result;
  } catch (const Malformed&) {
    fail(ErrorKind::kModel, "'{}' is not a serialised ONNX tensor, or is cut off", path);
  } catch (const Error& error) {
    blame_file(error, path);
  }
}

}  // namespace oarlock::onnx

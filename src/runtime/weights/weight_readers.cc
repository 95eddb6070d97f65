// Reads what lists weights: TVM's manifest, a safetensors header, and an index of safetensors
// files.
#include <algorithm>
#include <cctype>
#include <cstring>
#include <filesystem>
#include <map>
#include <unordered_set>

#include "base/mapped_file.h"
#include "base/math.h"
#include "base/paths.h"
#include "base/text.h"
#include "runtime/weights/json_fields.h"
#include "runtime/weights/shard_checksum.h"
#include "runtime/weights/weight_files.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;
using namespace json_fields;

std::string_view text_of(const Buffer& buffer) {
  return {reinterpret_cast<const char*>(buffer.host()), buffer.size()};
}

Ref<Buffer> map_file(const std::string& path) {
  Ref<Buffer> contents = Buffer::map(std::make_shared<const MappedFile>(path));
  if (contents->size() < 1024 && text_of(*contents).starts_with("version https://git-lfs")) {
    fail(ErrorKind::kModel,
         "'{}' is a Git LFS pointer, not the file that it stands for; run 'git lfs pull'", path);
  }
  return contents;
}

// Whatever `read` throws is about this file, and so is a model error.
template <class Read>
auto reading(std::string_view context, Read read) {
  try {
    return read();
  } catch (const Error& error) {
    throw Error(ErrorKind::kModel, error.within(context).what());
  }
}

// Checks that hold for every format

void check_extent(const StoredWeight& weight) {
  const int64_t bits = info_of(weight.layout.dtype).bits;
  const size_t needed = weight.layout.bytes() / (weight.encoding == WeightEncoding::kRaw ? 1 : 2);
  // TVM's Python writer gives each narrow element a byte, and others pack them.
  const bool is_packed = (bits == 2 || bits == 4) &&
                         std::cmp_equal(weight.bytes, ceil_div(weight.layout.count(), 8 / bits));
  if (weight.bytes != needed && !is_packed) {
    fail(ErrorKind::kModel, "it is said to have {} bytes, but {}{} takes {}", weight.bytes,
         name_of(weight.layout.dtype), to_string(weight.layout.shape), needed);
  }
  const uint64_t available = weight.shard->expected().bytes;
  if (weight.offset > available || weight.bytes > available - weight.offset) {
    fail(ErrorKind::kModel, "its {} bytes at offset {} are out of range: '{}' has {} bytes",
         weight.bytes, weight.offset, weight.shard->path(), available);
  }
}

void check_names_differ(const WeightFiles& files) {
  std::unordered_set<std::string_view> names;
  for (const StoredWeight& weight : files.weights) {
    if (!names.insert(weight.name).second)
      fail(ErrorKind::kModel, "{}: two weights are named '{}'", files.origin, weight.name);
  }
}

// The file that a list names. Throws if it is missing, or lies outside the list's folder.
std::string locate(const std::string& list, const std::string& name) {
  const Neighbour found = find_neighbour(list, name);
  switch (found.outcome) {
    case Neighbour::kFound:
      break;
    case Neighbour::kInvalid:
      fail(ErrorKind::kModel, "{}: a shard has no valid path", list);
    case Neighbour::kOutside:
      fail(ErrorKind::kModel,
           "{}: the path '{}' leaves the folder; keep the shards in it, under relative paths", list,
           name);
    case Neighbour::kLinkedOutside:
      fail(ErrorKind::kModel,
           "{}: the path '{}' leaves the folder through a link to '{}'; copy the shard into it",
           list, name, found.path);
    case Neighbour::kMissing:
      fail(ErrorKind::kModel, "the shard '{}' is missing; put it in '{}'", name, found.path);
  }
  return found.path;
}

std::string beside(const std::string& list, const std::string& name) {
  return fs::path(list).parent_path() / name;
}

// TVM's manifest

std::shared_ptr<const Shard> open_shard(const std::string& manifest, const std::string& name,
                                        const Shard::Expected& expected) {
  const std::string path = beside(manifest, name);
  try {
    Ref<Buffer> contents = map_file(locate(manifest, name));
    if (contents->size() != expected.bytes) {
      fail(ErrorKind::kModel,
           "the shard '{}' is too {}: it has {} bytes, but the manifest says {}; download or pack "
           "it again",
           path, contents->size() < expected.bytes ? "short" : "long", contents->size(),
           expected.bytes);
    }
    return std::make_shared<const Shard>(path, std::move(contents), expected);
  } catch (const Error& fault) {
    return std::make_shared<const Shard>(path, fault, expected);
  }
}

StoredWeight read_record(const Json& record, const std::shared_ptr<const Shard>& shard) {
  const std::string name = text_in(record, "name");
  return reading(fmt::format("weight '{}'", name), [&] {
    const std::string type = text_in(record, "dtype");
    const std::optional<DType> dtype = dtype_from_name(type);
    if (!dtype || dtype == DType::kString)
      fail(ErrorKind::kModel, "the type '{}' is not supported", type);
    const std::string format = text_in(record, "format");
    const std::optional<WeightEncoding> encoding = encoding_from_name(format);
    if (!encoding) fail(ErrorKind::kModel, "the format '{}' is not 'raw' or 'f32-to-bf16'", format);
    // TVM labels every tensor of a dump alike, but narrows only float32.
    StoredWeight weight{name,
                        Layout::dense(*dtype, sizes_in(record, "shape")),
                        dtype == DType::kFloat32 ? *encoding : WeightEncoding::kRaw,
                        shard,
                        static_cast<size_t>(size_in(record, "byteOffset")),
                        static_cast<size_t>(size_in(record, "nbytes"))};
    check_extent(weight);
    return weight;
  });
}

void read_manifest(const Json& manifest, WeightFiles& files) {
  for (const Json& entry : member(manifest, "records", Json::value_t::array)) {
    const std::string name = reading(fmt::format("shard {}", files.shards.size()),
                                     [&] { return text_in(entry, "dataPath"); });
    reading(fmt::format("shard '{}'", name), [&] {
      if (const std::string format = text_in(entry, "format"); format != kShardFormat)
        fail(ErrorKind::kModel, "the format '{}' is not '{}'", format, kShardFormat);
      Shard::Expected expected{static_cast<uint64_t>(size_in(entry, "nbytes")),
                               optional_text_in(entry, "md5sum"),
                               optional_text_in(entry, QuickChecksum::kMember)};
      for (char& digit : expected.md5)
        digit = static_cast<char>(std::tolower(static_cast<unsigned char>(digit)));
      const auto& shard = files.shards.emplace_back(open_shard(files.origin, name, expected));
      for (const Json& record : member(entry, "records", Json::value_t::array))
        files.weights.push_back(read_record(record, shard));
    });
  }
  if (manifest.contains("metadata")) files.metadata = manifest["metadata"].dump();
}

// safetensors

DType safetensors_dtype(const std::string& name) {
  constexpr std::pair<std::string_view, DType> kTypes[] = {
      {"BOOL", DType::kBool},
      {"U8", DType::kUInt8},
      {"I8", DType::kInt8},
      {"U16", DType::kUInt16},
      {"I16", DType::kInt16},
      {"U32", DType::kUInt32},
      {"I32", DType::kInt32},
      {"U64", DType::kUInt64},
      {"I64", DType::kInt64},
      {"F16", DType::kFloat16},
      {"BF16", DType::kBFloat16},
      {"F32", DType::kFloat32},
      {"F64", DType::kFloat64},
      {"F8_E4M3", DType::kFloat8E4M3FN},
      {"F8_E5M2", DType::kFloat8E5M2},
      {"F8_E4M3FNUZ", DType::kFloat8E4M3FNUZ},
      {"F8_E8M0", DType::kFloat8E8M0},
      {"F8_E5M2FNUZ", DType::kFloat8E5M2FNUZ},
      {"F4", DType::kFloat4E2M1},
  };
  for (const auto& [text, dtype] : kTypes) {
    if (text == name) return dtype;
  }
  fail(ErrorKind::kModel, "the type '{}' is not supported", name);
}

constexpr size_t kLengthBytes = sizeof(uint64_t);

void read_safetensors(const std::string& path, const Ref<Buffer>& contents, WeightFiles& files) {
  const std::string_view bytes = text_of(*contents);
  if (!is_safetensors(bytes)) fail(ErrorKind::kModel, "it is not a safetensors file");
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length > bytes.size() - kLengthBytes)
    fail(ErrorKind::kModel, "it is cut off inside its header; download it again");
  const Document document = parse_json(bytes.substr(kLengthBytes, length));
  const Json& header = document.root;
  if (!header.is_object()) fail(ErrorKind::kModel, "its header is not a JSON object");

  const auto& shard = files.shards.emplace_back(
      std::make_shared<const Shard>(path, contents, Shard::Expected{bytes.size()}));
  const auto first = std::ssize(files.weights);
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") {
      files.metadata = item.value().dump();
      continue;
    }
    reading(fmt::format("weight '{}'", item.key()), [&] {
      const Json& entry = item.value();
      const Shape span = sizes_in(entry, "data_offsets");
      if (span.size() != 2 || span[0] > span[1])
        fail(ErrorKind::kModel, "'data_offsets' must be a start and an end, not {}",
             to_string(span));
      check_extent(files.weights.emplace_back(StoredWeight{
          item.key(),
          Layout::dense(safetensors_dtype(text_in(entry, "dtype")), sizes_in(entry, "shape")),
          WeightEncoding::kRaw, shard, kLengthBytes + length + span[0],
          static_cast<size_t>(span[1] - span[0])}));
    });
  }
  std::ranges::stable_sort(files.weights.begin() + first, files.weights.end(), {},
                           &StoredWeight::offset);
}

void read_safetensors_index(const Json& index, WeightFiles& files) {
  const Json& places = member(index, "weight_map", Json::value_t::object);
  std::map<std::string, std::unordered_set<std::string>> names_by_file;
  for (const auto& item : places.items())
    names_by_file[text_in(places, item.key())].insert(item.key());
  for (auto& [name, wanted] : names_by_file) {
    const std::string path = beside(files.origin, name);
    const Ref<Buffer> contents = map_file(locate(files.origin, name));
    WeightFiles part;
    reading(path, [&] { read_safetensors(path, contents, part); });
    files.shards.push_back(part.shards[0]);
    for (StoredWeight& weight : part.weights) {
      if (wanted.erase(weight.name) != 0) files.weights.push_back(std::move(weight));
    }
    if (!wanted.empty()) fail(ErrorKind::kModel, "'{}' has no weight '{}'", path, *wanted.begin());
  }
  if (index.contains("metadata")) files.metadata = index["metadata"].dump();
}

// Finding the list

std::string find_list(const std::string& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return path;
  for (const std::string_view name : {kManifestName, kOldManifestName}) {
    if (fs::exists(fs::path(path) / name, error)) return fs::path(path) / name;
  }
  const std::vector<std::string> names = names_in_folder(path, ErrorKind::kModel);
  for (const std::string_view ending : {".safetensors.index.json", ".safetensors"}) {
    std::vector<std::string> found;
    for (const std::string& name : names) {
      if (name.ends_with(ending)) found.push_back(fs::path(path) / name);
    }
    if (found.size() == 1) return found[0];
    if (!found.empty())
      fail(ErrorKind::kModel, "'{}' has several sets of weights; name one of: {}", path,
           join(found));
  }
  fail(ErrorKind::kModel, "the folder '{}' has no {}, no {} and no safetensors file", path,
       kManifestName, kOldManifestName);
}

void read_list(const Ref<Buffer>& list, WeightFiles& files) {
  const std::string_view text = text_of(*list);
  if (is_safetensors(text) || files.origin.ends_with(".safetensors"))
    return read_safetensors(files.origin, list, files);
  if (!files.origin.ends_with(".json") && text.substr(0, 16).find('{') == std::string_view::npos) {
    fail(
        ErrorKind::kModel,
        "it is not a weight cache's manifest or a safetensors file; 'oarlock weights pack' makes a "
        "cache from an ONNX or .npz file");
  }
  const Document document = parse_json(text);
  const Json& json = document.root;
  json.contains("weight_map") ? read_safetensors_index(json, files) : read_manifest(json, files);
}

}  // namespace

// It starts with the length of a JSON header, and text has no zeros where that does.
bool is_safetensors(std::string_view bytes) {
  return bytes.size() > kLengthBytes &&
         bytes.substr(4).starts_with(std::string_view("\0\0\0\0{", 5));
}

WeightFiles open_weight_files(const std::string& path) {
  // A writer replaces the manifest before it touches the shards that that names. So if the manifest
  // is still in place once they are mapped, they are its own. Its mapping keeps its inode taken.
  constexpr int kMostAttempts = 100;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    WeightFiles files{find_list(path)};
    const Ref<Buffer> list = map_file(files.origin);
    reading(files.origin, [&] { read_list(list, files); });
    check_names_differ(files);
    if (list->mapped_file()->is_in_place() && find_list(path) == files.origin) return files;
  }
  fail(ErrorKind::kModel, "'{}' is replaced faster than it can be opened", path);
}

}  // namespace oarlock

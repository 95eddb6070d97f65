#include "runtime/weights/cache_writer.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/atomic_file.h"
#include "base/mapped_file.h"
#include "base/math.h"
#include "base/text.h"
#include "core/memory_space.h"
#include "runtime/weights/cache_folder.h"
#include "runtime/weights/json_fields.h"
#include "runtime/weights/shard_checksum.h"

namespace oarlock {
namespace {

using json_fields::Json;

constexpr size_t kPiece = QuickChecksum::kPiece;

// The manifest is written as text, since freeing a tree of JSON can end the process: see Document.
// It is escaped to ASCII, since TVM's Python reader opens it in the locale's encoding.
std::string ascii_text_of(const Json& value) { return value.dump(-1, ' ', true); }

struct Record {
  std::string quoted_name;
  Layout layout;
  WeightEncoding encoding = WeightEncoding::kRaw;
  uint64_t bytes = 0;
  uint64_t offset = 0;
};

struct ShardEntry {
  std::string name;
  uint64_t bytes = 0;
  std::string md5;
  std::string quick_checksum;
  std::vector<Record> records;
};

// `as_bf16` shows what was narrowed as the bfloat16 that it is on the disk.
std::string manifest_text(std::string_view metadata, std::span<const ShardEntry> shards,
                          bool as_bf16) {
  const auto record_text = [as_bf16](const Record& record) {
    const bool is_bf16 = as_bf16 && record.encoding != WeightEncoding::kRaw;
    return fmt::format(R"(  {{"name": {}, "shape": [{}], "dtype": "{}", "format": "{}", )"
                       R"("nbytes": {}, "byteOffset": {}}})",
                       record.quoted_name, join(record.layout.shape),
                       name_of(is_bf16 ? DType::kBFloat16 : record.layout.dtype),
                       name_of(is_bf16 ? WeightEncoding::kRaw : record.encoding), record.bytes,
                       record.offset);
  };
  const auto shard_text = [&](const ShardEntry& shard) {
    return fmt::format(R"( {{"dataPath": "{}", "format": "{}", "nbytes": {}, "md5sum": "{}", )"
                       "\"{}\": \"{}\", \"records\": [\n{}\n ]}}",
                       shard.name, kShardFormat, shard.bytes, shard.md5, QuickChecksum::kMember,
                       shard.quick_checksum, join(shard.records, ",\n", record_text));
  };
  return fmt::format("{{\"metadata\": {},\n\"records\": [\n{}\n]}}\n", metadata,
                     join(shards, ",\n", shard_text));
}

class ShardWriter {
 public:
  explicit ShardWriter(CacheFolder& folder)
      : name_(folder.new_shard_name()), file_(folder.path_of(name_)) {
    piece_.reserve(kPiece);
  }

  uint64_t size() const { return file_.size() + piece_.size(); }
  // TVM's readers go by offsets, so there may be gaps. Aligned tensors can be used where they lie.
  uint64_t next_offset() const { return round_up(static_cast<int64_t>(size()), kBufferAlignment); }

  void begin_tensor(Record record) {
    constexpr std::array<std::byte, kBufferAlignment> kZeros{};
    append(std::span(kZeros).first(next_offset() - size()));
    record.offset = size();
    records_.push_back(std::move(record));
  }

  void append(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const auto part = bytes.first(std::min(bytes.size(), kPiece - piece_.size()));
      piece_.insert(piece_.end(), part.begin(), part.end());
      bytes = bytes.subspan(part.size());
      if (piece_.size() == kPiece) flush();
    }
  }

  ShardEntry finish() {
    if (!piece_.empty()) flush();
    file_.commit();
    const std::string md5 = md5_.finish();
    return {name_, size(), md5, quick_.finish(md5), std::move(records_)};
  }

 private:
  void flush() {
    md5_.add(piece_);
    quick_.add(piece_);
    file_.append(piece_);
    piece_.clear();
  }

  std::string name_;
  AtomicFile file_;
  std::vector<std::byte> piece_;
  Md5 md5_;
  QuickChecksum quick_;
  std::vector<Record> records_;
};

void append_as_bf16(ShardWriter& shard, std::span<const std::byte> floats) {
  std::vector<uint16_t> narrow(floats.size() / sizeof(float));
  for (size_t i = 0; i < narrow.size(); ++i) {
    uint32_t bits = 0;
    std::memcpy(&bits, floats.data() + i * sizeof(bits), sizeof(bits));
    narrow[i] = encode_bf16(bits);
  }
  shard.append(std::as_bytes(std::span(narrow)));
}

CacheOptions checked(CacheOptions options) {
  if (options.shard_bytes == 0) fail(ErrorKind::kInput, "the size of a shard must be positive");
  try {
    // It is read as deep as it will lie in the manifest, so that the cache can be opened again.
    const json_fields::Document document = json_fields::parse_json("[" + options.metadata + "]");
    if (document.root.size() != 1) fail(ErrorKind::kInput, "it is not one value");
    options.metadata = ascii_text_of(document.root[0]);
  } catch (const Error& error) {
    fail(ErrorKind::kInput, "a weight cache's metadata must be JSON: {}", error.what());
  }
  return options;
}

// Nothing if it is not UTF-8.
std::optional<std::string> quote(const std::string& text) {
  try {
    return ascii_text_of(text);
  } catch (const Json::type_error&) {
    return std::nullopt;
  }
}

}  // namespace

class CacheWriter::State {
 public:
  State(const std::string& folder, CacheOptions options)
      : options_(checked(std::move(options))), folder_(folder) {}

  void add(const std::string& name, const Tensor& tensor) {
    std::optional<std::string> quoted_name = quote(name);
    if (!quoted_name) fail(ErrorKind::kInput, "the name of weight {} is not UTF-8", names_.size());
    if (tensor.dtype() == DType::kString)
      fail(ErrorKind::kInput, "the weight '{}' holds strings, which a cache cannot store", name);
    if (!names_.insert(name).second) fail(ErrorKind::kInput, "two weights are named '{}'", name);

    // TVM's C++ reader fails on an empty tensor that is said to be narrowed.
    const bool narrows = tensor.count() > 0 && options_.encoding == WeightEncoding::kF32ToBf16 &&
                         tensor.dtype() == DType::kFloat32;
    const uint64_t bytes = tensor.layout.bytes() / (narrows ? 2 : 1);
    if (shard_ && shard_->size() > 0 && bytes > 0 &&
        shard_->next_offset() + bytes > options_.shard_bytes) {
      finish_shard();
    }
    if (!shard_) shard_.emplace(folder_);
    shard_->begin_tensor({std::move(*quoted_name), tensor.layout,
                          narrows ? options_.encoding : WeightEncoding::kRaw, bytes});
    has_narrowed_ |= narrows;
    const bool is_ready = !tensor.buffer->space() && tensor.layout.is_dense();
    append_elements(is_ready ? tensor : copy_to(tensor, nullptr), narrows);
  }

  CacheSummary commit() {
    if (shard_) finish_shard();
    folder_.publish(manifest_text(options_.metadata, shards_, false),
                    has_narrowed_ ? manifest_text(options_.metadata, shards_, true) : "");
    return {names_.size(), shards_.size(), bytes_};
  }

 private:
  void append_elements(const Tensor& tensor, bool narrows) {
    const MappedFile* file = tensor.buffer->mapped_file();
    if (file) file->check_unchanged();
    const size_t bytes = tensor.layout.bytes();
    for (size_t done = 0; done < bytes; done += kPiece) {
      const std::span<const std::byte> piece(tensor.data() + done, std::min(kPiece, bytes - done));
      narrows ? append_as_bf16(*shard_, piece) : shard_->append(piece);
      if (file) file->evict(tensor.offset + done, piece.size());
      if (options_.on_progress) options_.on_progress(piece.size());
    }
  }

  void finish_shard() {
    shards_.push_back(shard_->finish());
    bytes_ += shard_->size();
    shard_.reset();
  }

  const CacheOptions options_;
  CacheFolder folder_;
  std::optional<ShardWriter> shard_;
  std::vector<ShardEntry> shards_;  // Those that are finished.
  std::unordered_set<std::string> names_;
  bool has_narrowed_ = false;
  uint64_t bytes_ = 0;
};

CacheWriter::CacheWriter(const std::string& folder, CacheOptions options)
    : state_(std::make_unique<State>(folder, std::move(options))) {}

CacheWriter::~CacheWriter() = default;

void CacheWriter::add(const std::string& name, const Tensor& tensor) {
  OARLOCK_ASSERT(state_);
  state_->add(name, tensor);
}

CacheSummary CacheWriter::commit() {
  OARLOCK_ASSERT(state_);
  return std::exchange(state_, nullptr)->commit();
}

}  // namespace oarlock

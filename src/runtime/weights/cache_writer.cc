#include "runtime/weights/cache_writer.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <unordered_set>
#include <vector>

#include "base/atomic_file.h"
#include "base/mapped_file.h"
#include "base/math.h"
#include "core/memory_space.h"
#include "runtime/weights/cache_folder.h"
#include "runtime/weights/shard_checksum.h"

namespace oarlock {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kPiece = QuickChecksum::kPiece;

class ShardWriter {
 public:
  explicit ShardWriter(CacheFolder& folder)
      : name_(folder.new_shard_name()), file_(folder.path_of(name_)) {
    piece_.reserve(kPiece);
  }

  uint64_t size() const { return file_.size() + piece_.size(); }
  // TVM's readers go by offsets, so there may be gaps. Aligned tensors can be used where they lie.
  uint64_t next_offset() const { return round_up(static_cast<int64_t>(size()), kBufferAlignment); }

  void begin_tensor(Json record) {
    constexpr std::array<std::byte, kBufferAlignment> kZeros{};
    append(std::span(kZeros).first(next_offset() - size()));
    record["byteOffset"] = size();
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

  // Its entry in the manifest.
  Json finish() {
    if (!piece_.empty()) flush();
    file_.commit();
    const std::string md5 = md5_.finish();
    return {{"dataPath", name_}, {"format", kShardFormat},
            {"nbytes", size()},  {"records", std::move(records_)},
            {"md5sum", md5},     {QuickChecksum::kMember, quick_.finish(md5)}};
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
  Json records_ = Json::array();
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

// Escaped to ASCII: TVM's Python reader opens it in the locale's encoding.
std::string text_of(const Json& manifest) { return manifest.dump(1, ' ', true); }

// Empty if nothing is narrowed.
std::string bf16_view_of(Json manifest) {
  bool differs = false;
  for (Json& shard : manifest["records"]) {
    for (Json& record : shard["records"]) {
      if (record["format"] == name_of(WeightEncoding::kRaw)) continue;
      record["format"] = name_of(WeightEncoding::kRaw);
      record["dtype"] = name_of(DType::kBFloat16);
      differs = true;
    }
  }
  return differs ? text_of(manifest) : "";
}

Json empty_manifest(const CacheOptions& options) {
  if (options.shard_bytes == 0) fail(ErrorKind::kInput, "the size of a shard must be positive");
  Json metadata = Json::parse(options.metadata, nullptr, false);
  if (metadata.is_discarded()) fail(ErrorKind::kInput, "a weight cache's metadata must be JSON");
  return {{"metadata", std::move(metadata)}, {"records", Json::array()}};
}

bool is_utf8(const std::string& text) {
  try {
    return !Json(text).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

}  // namespace

class CacheWriter::State {
 public:
  State(const std::string& folder, CacheOptions options)
      : options_(std::move(options)), manifest_(empty_manifest(options_)), folder_(folder) {}

  void add(const std::string& name, const Tensor& tensor) {
    if (!is_utf8(name))
      fail(ErrorKind::kInput, "the name of weight {} is not UTF-8", names_.size());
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
    shard_->begin_tensor({{"name", name},
                          {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                          {"dtype", name_of(tensor.dtype())},
                          {"format", name_of(narrows ? options_.encoding : WeightEncoding::kRaw)},
                          {"nbytes", bytes}});
    const bool is_ready = !tensor.buffer->space() && tensor.layout.is_dense();
    append_elements(is_ready ? tensor : copy_to(tensor, nullptr), narrows);
  }

  CacheSummary commit() {
    if (shard_) finish_shard();
    folder_.publish(text_of(manifest_), bf16_view_of(manifest_));
    return {names_.size(), manifest_["records"].size(), bytes_};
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
    manifest_["records"].push_back(shard_->finish());
    bytes_ += shard_->size();
    shard_.reset();
  }

  const CacheOptions options_;
  Json manifest_;
  CacheFolder folder_;
  std::optional<ShardWriter> shard_;
  std::unordered_set<std::string> names_;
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

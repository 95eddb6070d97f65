#include "api/remote_weights.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "rpc/upload.h"
#include "runtime/weights/weight_cache.h"

namespace oarlock {
namespace {

using Json = nlohmann::json;

constexpr size_t kWorthStoring = size_t{16} << 10;
constexpr size_t kMostBytesInCall = size_t{256} << 20;

// A folder on the server, filled as a weight cache.
class UploadedCache {
 public:
  UploadedCache(std::shared_ptr<rpc::Client> client, const rpc::Patience& patience)
      : uploader_(std::move(client), patience) {}

  void add(const std::string& name, const StoredWeight& weight, bool verify) {
    const auto [known, is_new] = positions_.try_emplace(weight.shard.get(), shards_.size());
    if (is_new) {
      verify ? weight.shard->check_contents() : weight.shard->check_present();
      add_shard(weight.shard->contents());
    }
    add_record(known->second, name, weight);
  }

  void add(const std::string& name, const Tensor& tensor) {
    add_shard(Buffer::borrow(tensor.data(), tensor.layout.bytes()));
    add_record(shards_.size() - 1, name, {.layout = tensor.layout, .bytes = tensor.layout.bytes()});
  }

  Value finish() {
    const std::string manifest = Json{{"records", shards_}}.dump();
    uploader_.add(std::string(kManifestName), Buffer::borrow(manifest.data(), manifest.size()));
    return uploader_.folder();
  }

 private:
  void add_shard(const Ref<Buffer>& contents) {
    const std::string name = fmt::format("params_shard_{}.bin", shards_.size());
    uploader_.add(name, contents);
    shards_.push_back({{"dataPath", name},
                       {"format", kShardFormat},
                       {"nbytes", contents->size()},
                       {"records", Json::array()}});
  }

  void add_record(size_t shard, const std::string& name, const StoredWeight& weight) {
    const Shape& shape = weight.layout.shape;
    shards_[shard]["records"].push_back({{"name", name},
                                         {"shape", std::vector(shape.begin(), shape.end())},
                                         {"dtype", name_of(weight.layout.dtype)},
                                         {"format", name_of(weight.encoding)},
                                         {"nbytes", weight.bytes},
                                         {"byteOffset", weight.offset}});
  }

  rpc::Uploader uploader_;
  Json shards_ = Json::array();
  std::map<const Shard*, size_t> positions_;
};

// Whether a manifest can describe it as it lies in memory.
bool is_storable(const std::string& name, const Tensor& tensor) {
  return tensor.dtype() != DType::kString && info_of(tensor.dtype()).bits >= 8 &&
         std::ranges::all_of(name, [](unsigned char c) { return c < 128; });
}

}  // namespace

Value send_weights(const std::shared_ptr<rpc::Client>& client, const WeightCache& weights,
                   WeightUse use, bool verify, const rpc::Patience& patience) {
  std::optional<UploadedCache> uploaded;
  const auto cache = [&]() -> UploadedCache& {
    return uploaded ? *uploaded : uploaded.emplace(client, patience);
  };
  Value::List arrays;
  size_t bytes_in_call = 0;
  for (const auto& [name, weight] : weights.entries()) {
    if (weight->stored()) {
      cache().add(name, *weight->stored(), verify);
      continue;
    }
    const Tensor tensor = weight->on_host();
    const size_t size = tensor.layout.bytes();
    const bool suits_store = (use == WeightUse::kLoad && size >= kWorthStoring) ||
                             bytes_in_call + size > kMostBytesInCall;
    if (suits_store && is_storable(name, tensor)) {
      cache().add(name, tensor);
    } else {
      arrays.emplace_back(Value::List{name, tensor});
      bytes_in_call += size;
    }
  }
  return Value::List{uploaded ? uploaded->finish() : Value(), std::move(arrays)};
}

}  // namespace oarlock

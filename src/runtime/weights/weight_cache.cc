#include "runtime/weights/weight_cache.h"

#include <algorithm>
#include <mutex>

#include "base/mapped_file.h"
#include "runtime/weights/device_weights.h"

namespace oarlock {
namespace {

// Guards Weight::upload_. A mutex in each weight could not be freed under the cache's own.
ForkSafeMutex& upload_mutex() {
  static ForkSafeMutex& mutex = *new ForkSafeMutex;
  return mutex;
}

bool is_exclusive(const Tensor& tensor) {
  return !tensor.buffer->is_borrowed() && tensor.buffer->has_one_owner() && tensor.offset == 0 &&
         tensor.layout.is_dense();
}

std::vector<Tensor> get_all(const std::vector<std::shared_ptr<const Weight>>& weights) {
  std::vector<Tensor> tensors;
  tensors.reserve(weights.size());
  for (const auto& weight : weights) tensors.push_back(weight->get());
  return tensors;
}

[[noreturn]] void fail_unknown(std::string_view name) {
  fail(ErrorKind::kInput, "the weight cache has nothing named '{}'", name);
}

}  // namespace

Weight::Weight(Tensor tensor)
    : tensor_(is_exclusive(tensor) ? std::move(tensor) : copy_to(tensor, tensor.buffer->space())) {}

Weight::Weight(StoredWeight stored, bool verify, MemorySpace* space)
    : stored_(std::move(stored)), verify_(verify), space_(space) {}

void Weight::check() const {
  if (stored_) stored_->check(verify_);
}

Tensor Weight::on_host() const {
  return stored_ ? stored_->read(verify_) : move_to(tensor_, nullptr);
}

Tensor Weight::get() const {
  if (!stored_) return tensor_;
  if (!space_) {
    const Tensor tensor = on_host();
    return is_aligned(tensor) ? tensor : tensor.clone();
  }
  std::unique_lock lock(upload_mutex());
  if (upload_) return {layout(), *upload_, 0};
  lock.unlock();
  const Tensor tensor = on_host();
  const auto upload = upload_once({tensor.data(), tensor.layout.bytes()}, *space_);
  if (const MappedFile* file = tensor.buffer->mapped_file())
    file->evict(tensor.offset, tensor.layout.bytes());
  lock.lock();
  if (!upload_) upload_ = upload;
  lock.unlock();
  return {layout(), *upload, 0};
}

void WeightCache::put(const std::string& name, std::shared_ptr<const Weight>& weight) {
  const auto [found, is_new] = entries_.try_emplace(name);
  if (is_new) found->second.position = next_position_++;
  found->second.weight.swap(weight);
}

void WeightCache::load(const std::string& path, bool verify, MemorySpace* space) {
  WeightFiles files = open_weight_files(path);
  files.check_present();
  Entries loaded;
  for (const StoredWeight& stored : files.weights) {
    Entry entry{std::make_shared<const Weight>(stored, verify, space), loaded.size()};
    loaded.emplace(stored.name, std::move(entry));
  }
  // Nothing from here on can fail. What is replaced stays in `loaded`, and goes after the lock.
  const std::lock_guard lock(mutex_);
  for (auto& [name, entry] : loaded) {
    entry.position += next_position_;
    if (const auto old = entries_.find(name); old != entries_.end())
      old->second.weight.swap(entry.weight);
  }
  next_position_ += loaded.size();
  entries_.merge(loaded);
  metadata_ = std::move(files.metadata);
}

std::shared_ptr<const Weight> WeightCache::find(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : found->second.weight;
}

void WeightCache::update(const std::string& name, Tensor tensor, bool override) {
  auto weight = std::make_shared<const Weight>(std::move(tensor));
  const std::lock_guard lock(mutex_);
  if (!override && entries_.contains(name)) {
    fail(ErrorKind::kInput, "the weight cache already has '{}'; pass override to replace it", name);
  }
  put(name, weight);
}

bool WeightCache::remove(std::string_view name) {
  Entries::node_type removed;
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  if (found != entries_.end()) removed = entries_.extract(found);
  return !removed.empty();
}

void WeightCache::clear() {
  Entries removed;
  const std::lock_guard lock(mutex_);
  removed.swap(entries_);
}

size_t WeightCache::size() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

std::vector<NamedWeight> WeightCache::entries() const {
  std::vector<const Entries::value_type*> ordered;
  std::vector<NamedWeight> result;
  const std::lock_guard lock(mutex_);
  for (const auto& entry : entries_) ordered.push_back(&entry);
  std::ranges::sort(ordered, {}, [](const auto* entry) { return entry->second.position; });
  result.reserve(ordered.size());
  for (const auto* entry : ordered) result.emplace_back(entry->first, entry->second.weight);
  return result;
}

std::vector<Tensor> WeightCache::select(std::span<const std::string> names) const {
  std::vector<std::shared_ptr<const Weight>> weights;
  std::unique_lock lock(mutex_);
  for (const std::string& name : names) {
    const auto found = entries_.find(name);
    if (found == entries_.end()) fail_unknown(name);
    weights.push_back(found->second.weight);
  }
  lock.unlock();
  return get_all(weights);
}

std::vector<Tensor> WeightCache::select_numbered(const std::string& prefix, int64_t count) const {
  if (count < -1)
    fail(ErrorKind::kInput, "the number of weights must be -1 or more, not {}", count);
  std::vector<std::shared_ptr<const Weight>> weights;
  std::unique_lock lock(mutex_);
  while (std::ssize(weights) != count) {
    const std::string name = fmt::format("{}_{}", prefix, weights.size());
    const auto found = entries_.find(name);
    if (found == entries_.end() && count == -1) break;
    if (found == entries_.end()) fail_unknown(name);
    weights.push_back(found->second.weight);
  }
  lock.unlock();
  return get_all(weights);
}

std::string WeightCache::metadata() const {
  const std::lock_guard lock(mutex_);
  return metadata_;
}

}  // namespace oarlock

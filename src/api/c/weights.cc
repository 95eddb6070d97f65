#include "api/c/values.h"
#include "runtime/weights/cache_writer.h"
#include "runtime/weights/weight_cache.h"

using namespace oarlock;
using namespace oarlock::c;

namespace {

WeightCache& cache_of(const oarlock_weights* weights) {
  return *required(weights, "the weights").cache;
}

}  // namespace

oarlock_status oarlock_weights_create(oarlock_weights** weights) {
  return give(weights, [] { return new oarlock_weights{std::make_shared<WeightCache>()}; });
}

void oarlock_weights_release(oarlock_weights* weights) { delete weights; }

oarlock_status oarlock_weights_load(oarlock_weights* weights, const char* path, uint32_t flags) {
  return guard([&] {
    if (flags != 0 && flags != OARLOCK_NO_VERIFY)
      fail(ErrorKind::kInput, "the flags must be 0 or OARLOCK_NO_VERIFY, not {}", flags);
    cache_of(weights).load(required_text(path, "the path"), flags == 0);
  });
}

oarlock_status oarlock_weights_set(oarlock_weights* weights, const char* name,
                                   const oarlock_value* value) {
  return guard([&] {
    const Value held = value_of(&required(value, "the value"));
    cache_of(weights).update(required_text(name, "the name"), held.as_tensor(), true);
  });
}

oarlock_status oarlock_weights_get(const oarlock_weights* weights, const char* name,
                                   oarlock_value** value) {
  return give(value, [&] {
    const std::string names[] = {required_text(name, "the name")};
    return new_handle(cache_of(weights).select(names)[0]);
  });
}

oarlock_status oarlock_weights_remove(oarlock_weights* weights, const char* name) {
  return guard([&] {
    if (!cache_of(weights).remove(required_text(name, "the name")))
      fail(ErrorKind::kInput, "the weight cache has nothing named '{}'", name);
  });
}

oarlock_status oarlock_weights_names(const oarlock_weights* weights, oarlock_value** names) {
  return give(names, [&] {
    std::vector<std::string> strings;
    for (const NamedWeight& entry : cache_of(weights).entries()) strings.push_back(entry.first);
    return new_strings(std::move(strings));
  });
}

oarlock_status oarlock_weights_save(const oarlock_weights* weights, const char* folder,
                                    uint64_t shard_bytes) {
  return guard([&] {
    const WeightCache& cache = cache_of(weights);
    CacheOptions options{.metadata = cache.metadata()};
    if (shard_bytes > 0) options.shard_bytes = shard_bytes;
    CacheWriter writer(required_text(folder, "the folder"), std::move(options));
    for (const auto& [name, weight] : cache.entries()) writer.add(name, weight->on_host());
    writer.commit();
  });
}

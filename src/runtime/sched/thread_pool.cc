#include "runtime/sched/thread_pool.h"

#include <map>

#include "base/error.h"
#include "base/text.h"
#include "runtime/sched/cpu_count.h"
#include "runtime/sched/work_stealing_pool.h"

namespace oarlock {
namespace {

class InlinePool final : public ThreadPool {
 public:
  int concurrency() const override { return 1; }
  void submit(Task task) override { task(); }
};

// Never destroyed, like the default pool: runs may outlast main().
struct PoolRegistry {
  static PoolRegistry& instance() {
    static auto* registry = new PoolRegistry;
    return *registry;
  }

  ForkSafeMutex mutex;
  std::shared_ptr<ThreadPool> shared = std::make_shared<WorkStealingPool>(usable_cpu_count());
  // By type of device, then by name.
  std::map<std::string, std::map<std::string, PoolFactory>> factories{
      {"cpu",
       {{"default", [](int) { return instance().shared; }},
        {"inline", [](int) { return std::make_shared<InlinePool>(); }}}}};
};

}  // namespace

void register_pool(const std::string& name, const std::string& device_type, PoolFactory factory) {
  PoolRegistry& registry = PoolRegistry::instance();
  const std::lock_guard lock(registry.mutex);
  // The old factory is destroyed with the parameter, after the lock.
  registry.factories[device_type][name].swap(factory);
}

std::shared_ptr<ThreadPool> create_pool(const std::string& name, const std::string& device_type,
                                        int threads) {
  PoolRegistry& registry = PoolRegistry::instance();
  PoolFactory factory;
  {
    const std::lock_guard lock(registry.mutex);
    const auto& known = registry.factories[device_type];
    const auto found = known.find(name);
    if (found == known.end()) {
      fail(ErrorKind::kInput, "no thread pool is registered as '{}' for {}; there are: {}", name,
           device_type, join(known, ", ", [](const auto& entry) { return entry.first; }));
    }
    factory = found->second;
  }
  std::shared_ptr<ThreadPool> pool = factory(threads);
  if (!pool) fail(ErrorKind::kDevice, "the factory of the thread pool '{}' gave none", name);
  return pool;
}

}  // namespace oarlock

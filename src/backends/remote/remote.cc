#include "backends/remote/remote.h"

#include <map>
#include <mutex>

#include "backends/remote/remote_device.h"

namespace oarlock::remote {
namespace {

// Remembers things without keeping them alive.
template <class Key, class T>
class WeakTable {
 public:
  std::shared_ptr<T> find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : found->second.lock();
  }

  // Gives the entry that then stands: `fresh`, unless another thread has replaced `stale` first.
  std::shared_ptr<T> replace(const Key& key, const T* stale, const std::shared_ptr<T>& fresh) {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<T>& entry = entries_[key];
    if (auto other = entry.lock(); other && other.get() != stale) return other;
    entry = fresh;
    return fresh;
  }

 private:
  ForkSafeMutex mutex_;
  std::map<Key, std::weak_ptr<T>> entries_;
};

bool answers(rpc::Client& client) {
  try {
    client.call(std::string("oarlock.nothing"), {});
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::shared_ptr<rpc::Client> shared_client(const rpc::Address& server) {
  // Sessions may be destroyed after static objects.
  static auto& clients = *new WeakTable<std::string, rpc::Client>;
  std::shared_ptr<rpc::Client> known = clients.find(server.text());
  if (known && answers(*known)) return known;
  return clients.replace(
      server.text(), known.get(),
      rpc::Client::connect({.address = server, .security = rpc::Security::from_environment()}));
}

}  // namespace

DeviceName DeviceName::parse(std::string_view text) {
  const size_t slash = text.find('/', kPrefix.size());
  if (!text.starts_with(kPrefix) || slash == std::string_view::npos || slash + 1 == text.size() ||
      text.substr(slash + 1).starts_with(kPrefix)) {
    fail(ErrorKind::kDevice, "a server's device is named rpc://HOST:PORT/DEVICE");
  }
  try {
    return {rpc::Address::parse(text.substr(kPrefix.size(), slash - kPrefix.size())),
            std::string(text.substr(slash + 1))};
  } catch (const Error& error) {
    throw Error(ErrorKind::kDevice, error.what());
  }
}

std::string DeviceName::text() const {
  return fmt::format("{}{}/{}", kPrefix, server.text(), device);
}

std::shared_ptr<Device> open(const std::shared_ptr<rpc::Client>& client,
                             const std::string& device) {
  static auto& devices = *new WeakTable<std::pair<const rpc::Client*, std::string>, Device>;
  if (auto known = devices.find({client.get(), device})) return known;
  return devices.replace({client.get(), device}, nullptr,
                         std::make_shared<RemoteDevice>(client, device));
}

std::shared_ptr<Device> open(const std::string& name) try {
  const DeviceName parts = DeviceName::parse(name);
  return open(shared_client(parts.server), parts.device);
} catch (const Error& error) {
  throw error.kind() == ErrorKind::kRpc ? Error(ErrorKind::kDevice, error.what()) : error;
}

}  // namespace oarlock::remote

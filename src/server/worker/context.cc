#include "server/worker/context.h"

#include <atomic>

#include "api/devices.h"

namespace oarlock::server {
namespace {

namespace fs = std::filesystem;

// Memory that has not been touched yet does not show in what the listener measures.
class CountedBuffer final : public Buffer {
 public:
  explicit CountedBuffer(Ref<Buffer> memory)
      : Buffer(memory->host(), memory->size()), memory_(std::move(memory)) {
    total += size();
  }
  ~CountedBuffer() override { total -= size(); }

  static inline std::atomic<uint64_t> total = 0;

 private:
  Ref<Buffer> memory_;
};

}  // namespace

Value Closure::wrap(PackedFunction function) {
  auto closure = std::make_shared<Closure>();
  closure->function = std::move(function);
  return {std::move(closure)};
}

Value Resident::wrap(const Value& value) {
  if (value.is_list()) {
    Value::List items;
    for (const Value& item : value.as_list()) items.push_back(wrap(item));
    return items;
  }
  if (!value.is_tensor() || value.as_tensor().dtype() == DType::kString) return value;
  auto resident = std::make_shared<Resident>();
  resident->tensor = value.as_tensor();
  return {std::move(resident)};
}

uint64_t HandleTable::add(Value value, bool is_allocation) {
  if (entries_.size() == kMost)
    fail(ErrorKind::kRpc, "a connection may hold {} handles; free some", kMost);
  entries_.emplace(++last_, Entry{std::move(value), is_allocation});
  return last_;
}

void HandleTable::remove(uint64_t handle) {
  at(handle);
  entries_.erase(handle);
}

const Value* HandleTable::find(uint64_t handle) const {
  const auto found = entries_.find(handle);
  return found == entries_.end() ? nullptr : &found->second.value;
}

const Value& HandleTable::at(uint64_t handle) const {
  if (const Value* value = find(handle)) return *value;
  fail(ErrorKind::kRpc, "this connection has no handle {:#x}, or has freed it", handle);
}

Tensor HandleTable::view(uint64_t handle, Layout layout, uint64_t offset) const {
  const Tensor& held = at(handle).as_tensor();
  if (held.dtype() == DType::kString) fail(ErrorKind::kInput, "strings have no bytes to address");
  if (offset == 0 && layout.dtype == held.dtype() && layout.shape == held.shape() &&
      held.layout.is_dense())
    return held;
  const size_t size = held.layout.bytes();
  if (offset > size || layout.bytes() > size - offset) {
    fail(ErrorKind::kInput, "{} bytes at offset {} are out of the bounds of a tensor that has {}",
         layout.bytes(), offset, size);
  }
  if (offset % size_of(layout.dtype) != 0)
    fail(ErrorKind::kInput, "the offset {} is misaligned for {}", offset, name_of(layout.dtype));
  const Tensor dense = held.layout.is_dense() ? held : copy_to(held, held.buffer->space());
  return {std::move(layout), dense.buffer, dense.offset + offset};
}

Tensor HandleTable::readable(uint64_t handle, uint64_t offset, uint64_t size) const {
  return view(handle, Layout::dense(DType::kUInt8, {static_cast<int64_t>(size)}), offset);
}

Tensor HandleTable::writable(uint64_t handle, uint64_t offset, uint64_t size) {
  const Tensor& held = at(handle).as_tensor();
  Entry& entry = entries_.at(handle);
  if (!entry.is_allocation) entry = {copy_to(held, held.buffer->space()), true};
  return readable(handle, offset, size);
}

Context::Context(const Assignment& assignment, bool (*is_interrupted)())
    : folder(assignment.folder),
      store(assignment.store, assignment.max_store, assignment.is_store_lasting),
      max_memory_(assignment.max_memory),
      is_interrupted_(is_interrupted) {}

Ref<Buffer> Context::allocate(size_t size, MemorySpace* space) const {
  if (space) return space->allocate(size);
  // A client that is at the limit must still be able to ask for a handle to be freed.
  constexpr size_t kAlwaysGranted = 4096;
  if (size <= kAlwaysGranted) return Buffer::allocate(size);
  if (size > max_memory_ - CountedBuffer::total) {
    fail(ErrorKind::kDevice,
         "out of memory: {} more bytes would pass the server's limit of {} MiB for a client "
         "(--max-memory-mb)",
         size, max_memory_ >> 20);
  }
  return Ref<Buffer>(new CountedBuffer(rpc::allocate_payload(size)));
}

Device& Context::device(const std::string& name) {
  auto found = devices_.find(name);
  if (found == devices_.end()) found = devices_.emplace(name, open_device(name)).first;
  return *found->second;
}

MemorySpace* Context::space_of(rpc::WireDevice wanted) {
  return wanted.type == rpc::WireDevice::kCpu ? nullptr : device(rpc::name_of(wanted)).space();
}

RunOptions Context::run_options(std::optional<double> timeout) const {
  return {.timeout_seconds = timeout, .is_interrupted = is_interrupted_};
}

// No function makes a symbolic link, so the text of a path decides where it leads.
fs::path Context::resolve(const fs::path& folder, std::string_view name) {
  const fs::path path = fs::path(name).lexically_normal();
  if (name.find('\0') != std::string_view::npos || path.is_absolute() ||
      (!path.empty() && *path.begin() == "..")) {
    fail(ErrorKind::kInput, "the path '{}' leaves the connection's folder; give a relative one",
         name);
  }
  return folder / path;
}

const PackedFunction* find_function(const Context& context, std::string_view name) {
  try {
    return &context.functions.find(name);
  } catch (const Error&) {
    return nullptr;
  }
}

void copy_bytes(const Tensor& source, const Tensor& target) {
  const size_t size = source.layout.bytes();
  OARLOCK_ASSERT(size == target.layout.bytes());
  if (size == 0) return;
  if (MemorySpace* space = target.buffer->space()) {
    const Tensor on_host = move_to(source, nullptr);
    space->write(*target.buffer, target.offset, {on_host.data(), size});
  } else if (MemorySpace* origin = source.buffer->space()) {
    origin->read(*source.buffer, source.offset, {target.data(), size});
  } else {
    std::memmove(target.data(), source.data(), size);
  }
}

}  // namespace oarlock::server

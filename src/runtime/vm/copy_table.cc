#include "runtime/vm/copy_table.h"

namespace oarlock {
namespace {

// A Loop may send a new part of one buffer on every trip.
constexpr size_t kMostCopiesOfABuffer = 8;

}  // namespace

Ref<Buffer> CopyTable::find(const Tensor& source, size_t bytes, const MemorySpace* space) const {
  const auto found = sources_.find(source.buffer.get());
  if (found == sources_.end()) return {};
  for (const Copy& copy : found->second.copies) {
    if (copy.offset == source.offset && copy.bytes == bytes && copy.target->space() == space)
      return copy.target;
  }
  return {};
}

void CopyTable::add(const Tensor& source, size_t bytes, Ref<Buffer> target) {
  Source& entry = sources_[source.buffer.get()];
  entry.buffer = source.buffer;
  if (entry.copies.size() == kMostCopiesOfABuffer) entry.copies.pop_back();
  entry.copies.push_back({source.offset, bytes, std::move(target)});
}

void CopyTable::sweep() {
  if (sources_.size() < size_to_sweep_at_) return;
  std::erase_if(sources_, [](const auto& entry) { return entry.second.buffer->has_one_owner(); });
  size_to_sweep_at_ = sources_.size() + sources_.size() / 4;
}

void CopyTable::clear() {
  sources_.clear();
  size_to_sweep_at_ = 0;
}

}  // namespace oarlock

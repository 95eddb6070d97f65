#include "program/lazy_buffer.h"

#include "program/graph_tensors.h"

namespace oarlock {

Tensor LazyBuffer::contents() const {
  {
    const std::lock_guard lock(mutex_);
    if (contents_.buffer) return contents_;
  }
  // Outside the lock, which a fork would leave held. Threads that race each fetch.
  Tensor fetched = fetch_();
  const std::lock_guard lock(mutex_);
  if (!contents_.buffer) contents_ = std::move(fetched);
  return contents_;
}

Tensor lazy_tensor(Layout layout, std::function<Tensor()> fetch) {
  return {std::move(layout), Ref<Buffer>(new LazyBuffer(std::move(fetch))), 0};
}

Tensor contents_of(const Tensor& tensor) {
  const auto* lazy = dynamic_cast<const LazyBuffer*>(tensor.buffer.get());
  return lazy ? lazy->fetch() : tensor;
}

std::shared_ptr<const SourceGraph> fetch_weights(std::shared_ptr<const SourceGraph> graph) {
  return replace_tensors(std::move(graph), [](const std::string&, const Tensor& tensor) {
    const auto* lazy = dynamic_cast<const LazyBuffer*>(tensor.buffer.get());
    return lazy ? lazy->contents() : tensor;
  });
}

}  // namespace oarlock

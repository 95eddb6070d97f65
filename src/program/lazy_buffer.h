// Weights whose contents are fetched or worked out only when something needs them. They may be the
// initializers of a source graph, and so the constants of a module or a program.
#pragma once

#include <functional>
#include <mutex>

#include "program/source_graph.h"

namespace oarlock {

// It has no memory itself. Thread-safe.
class LazyBuffer final : public Buffer {
 public:
  explicit LazyBuffer(std::function<Tensor()> fetch)
      : Buffer(nullptr, 0), fetch_(std::move(fetch)) {}

  // Fetched once. After an error the next call tries again.
  Tensor contents() const;
  // Fetched anew, and not kept.
  Tensor fetch() const { return fetch_(); }

 private:
  const std::function<Tensor()> fetch_;
  mutable std::mutex mutex_;
  mutable Tensor contents_;
};

// `fetch` gives a dense host tensor of that layout.
Tensor lazy_tensor(Layout layout, std::function<Tensor()> fetch);

// The tensor itself, unless it is lazy. Then the contents are the caller's alone.
Tensor contents_of(const Tensor& tensor);

// The graph, with the contents in place of each lazy buffer.
std::shared_ptr<const SourceGraph> fetch_weights(std::shared_ptr<const SourceGraph> graph);

}  // namespace oarlock

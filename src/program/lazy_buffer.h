// Weights of deferred graphs whose contents are fetched only when a compilation needs them.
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

 private:
  const std::function<Tensor()> fetch_;
  mutable std::mutex mutex_;
  mutable Tensor contents_;
};

// The graph, with the contents in place of each lazy buffer.
std::shared_ptr<const SourceGraph> fetch_weights(std::shared_ptr<const SourceGraph> graph);

}  // namespace oarlock

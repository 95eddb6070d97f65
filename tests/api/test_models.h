// Small models for the tests of sessions. Each takes float32 `x` of shape [n, kWidth] first.
#pragma once

#include <memory>

#include "api/session.h"

namespace oarlock::testing {

constexpr int64_t kWidth = 64;

struct GraphWriter {
  void input(const std::string& name, DType dtype, std::vector<DeclaredDim> shape) const;
  void weight(const std::string& name, Tensor tensor) const;
  // The node and its one output have the same name.
  SourceNode& node(const std::string& name, const std::string& op_type, Strings inputs) const;
  // A node named "loop".
  void loop(Strings inputs, Strings outputs, const GraphWriter& body, Strings captures) const;
  // Those of branches_model(), from `x` to `sum`.
  void branches(int count, int depth) const;

  SourceModel model(const Strings& outputs) const;
  std::shared_ptr<const Program> finish(const Strings& outputs) const {
    return compile(model(outputs), {});
  }

  std::shared_ptr<SourceGraph> graph = std::make_shared<SourceGraph>();
};

// With `x` alone.
GraphWriter with_rows();

// Independent stacks of dense layers, added together.
std::shared_ptr<const Program> branches_model(int count, int depth);

// Also takes int64 `trips`, and adds x to itself that many times.
std::shared_ptr<const Program> loop_model();

// Also takes int64 `row` of shape [1]. The node "pick" gathers that row, and "after" uses it; the
// branches of branches_model() run beside them.
std::shared_ptr<const Program> gather_model();

// Also takes int64 `axes` of shape [1], which is only known at run time, and sums over it.
std::shared_ptr<const Program> deferred_model();

// Also takes `past` of shape [m, kWidth], and gives x's attention over both, and both joined.
SourceModel decoder_source();
std::shared_ptr<const Program> decoder_model();

Tensor random_rows(int64_t rows, unsigned seed = 0);
Tensor integers(Shape shape, int64_t value);

// The first output.
std::vector<double> run(const Session& session, const std::vector<Value>& inputs,
                        const RunOptions& options = {});

}  // namespace oarlock::testing

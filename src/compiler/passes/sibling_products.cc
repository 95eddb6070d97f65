// Products that share their left side, as those of queries, keys and values do, become one with
// their panels side by side. The threads then meet once, and the left side is arranged once.
#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>

#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/primitives/narrow.h"

namespace oarlock::passes {
namespace {

// All the results are alive until the last has been used.
constexpr size_t kMostSiblings = 4;

struct Family {
  std::vector<const Node*> members;
  Val merged = nullptr;
};

std::string_view columns_attribute(const Node& product) {
  return product.is(prim::kMatMul) ? "packed_columns" : "columns";
}

int64_t columns_of(const Node& product) { return product.output()->dim(-1).constant(); }

bool is_mergeable(const Node& node) {
  if (!node.is(prim::kMatMul) && !node.is(prim::kNarrowMatMul)) return false;
  if (!node.attributes().has(columns_attribute(node)) || node.device != kHost) return false;
  const auto is_per_column = [&](Val extra) {
    return extra->is_static && is_vector_along(extra, node.output(), node.output()->rank() - 1);
  };
  return node.inputs[1]->is_static && !node.output()->is_static &&
         columns_of(node) % prim::kPanelWidth == 0 &&
         std::all_of(node.inputs.begin() + 2, node.inputs.end(), is_per_column);
}

// All that siblings have in common.
std::pair<uint64_t, uint64_t> kinship_of(const Node& product) {
  Attributes attributes = product.attributes();
  attributes.set(columns_attribute(product), int64_t{0});
  Hasher hasher;
  hasher.add(product.op.primitive).add(product.inputs[0]->id).add(product.inputs.size());
  attributes.hash_into(hasher);
  const Digest digest = hasher.finish();
  return {digest.high, digest.low};
}

class SiblingMerger {
 public:
  explicit SiblingMerger(ir::Module& module)
      : module_(module), readers_(module.value_count()), needs_copy_(module.value_count()) {}

  void run() {
    count_readers(module_.main);
    find_families(module_.main);
    if (families_.empty()) return;
    Rewriter::run(module_, [&](Rewriter& rewriter, Node& node) { return merge(rewriter.b, node); });
    simplify_views(module_);
    eliminate_common_subexpressions(module_);
  }

 private:
  void count_readers(const ir::Block& block) {
    for (const Node* node : block.nodes) {
      for (Val input : node->inputs) ++readers_[input->id];
      for (const ir::Block& inner : node->blocks) count_readers(inner);
    }
  }

  // A part of the merged result has gaps between its rows, which only some kernels take for free.
  void find_copies(ir::Block& block) {
    for (Val result : block.results) needs_copy_[result->id] = true;
    for (Node* node : std::views::reverse(block.nodes)) {
      for (ir::Block& inner : node->blocks) find_families(inner);
      const bool takes_gaps =
          node->op.primitive->has(kIsView)
              ? !needs_copy_[node->output()->id]
              : node->is(prim::kAttention) || node->is(prim::kMap) || node->is(prim::kConcat);
      for (Val input : node->inputs) needs_copy_[input->id] = needs_copy_[input->id] || !takes_gaps;
    }
  }

  void find_families(ir::Block& block) {
    find_copies(block);
    const size_t known = families_.size();
    std::map<std::pair<uint64_t, uint64_t>, std::shared_ptr<Family>> open;
    for (const Node* node : block.nodes) {
      // Only dense tensors pass from one region to the next.
      if (node->op.primitive->has(kIsControl)) open.clear();
      if (!is_mergeable(*node) || needs_copy_[node->output()->id]) continue;
      // Weights that something else reads too, such as a tied table, would be held twice.
      if (readers_[node->inputs[1]->id] > 1) continue;
      std::shared_ptr<Family>& family = open[kinship_of(*node)];
      if (!family || family->members.size() == kMostSiblings) family = std::make_shared<Family>();
      family->members.push_back(node);
      if (family->members.size() > 1) families_[node] = families_[family->members[0]] = family;
    }
    // The first of a family needs the weights of the last.
    if (families_.size() > known) {
      std::ranges::stable_partition(block.nodes, [](const Node* node) {
        return node->is_pure() && node->output()->is_static;
      });
    }
  }

  static Val multiply_all(ir::Builder& b, const Family& family) {
    const Node& first = *family.members[0];
    Vals inputs{first.inputs[0]};
    for (size_t i = 1; i < first.inputs.size(); ++i) {
      Vals parts;
      for (const Node* member : family.members) {
        Val part = member->inputs[i];
        parts.push_back(i == 1 ? part : b.reshape(part, {columns_of(*member)}));
      }
      inputs.push_back(b.concat(std::move(parts), 0));
    }
    Attributes attributes = first.attributes();
    attributes.set(columns_attribute(first), inputs[1]->dim(0).constant() * prim::kPanelWidth);
    for (const Node* member : std::span(family.members).subspan(1)) {
      for (const int32_t origin : member->origins) b.origins.push_back(origin);
    }
    return b.apply(*first.op.primitive, std::move(inputs), std::move(attributes));
  }

  Val merge(ir::Builder& b, const Node& node) {
    const auto found = families_.find(&node);
    if (found == families_.end()) return nullptr;
    Family& family = *found->second;
    if (!family.merged) family.merged = multiply_all(b, family);
    int64_t start = 0;
    for (size_t i = 0; family.members[i] != &node; ++i) start += columns_of(*family.members[i]);
    b.origins = node.origins;
    return b.slice(family.merged, -1, start, columns_of(node));
  }

  ir::Module& module_;
  std::vector<int32_t> readers_;
  std::vector<bool> needs_copy_;
  std::unordered_map<const Node*, std::shared_ptr<Family>> families_;
};

}  // namespace

void merge_sibling_products(ir::Module& module) { SiblingMerger(module).run(); }

}  // namespace oarlock::passes

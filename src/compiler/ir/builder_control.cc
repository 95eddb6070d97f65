// The builder's control flow, where types are joined instead of inferred.
#include <algorithm>

#include "base/math.h"
#include "compiler/ir/builder.h"
#include "program/dim_expr.h"
#include "program/primitives/control.h"

namespace oarlock::ir {
namespace {

// The most that is known of a value of either type. Sizes that differ become Type::kVaries.
Type join(const Type& a, const Type& b) {
  if (a.kind != b.kind) return {};
  Type both{a.kind, a.optional || b.optional, a.dtype == b.dtype ? a.dtype : DType::kUnknown};
  both.ranked = a.ranked && b.ranked && a.rank() == b.rank();
  for (int axis = 0; both.ranked && axis < a.rank(); ++axis) {
    both.shape.push_back(a.shape[axis] == b.shape[axis] ? a.shape[axis] : Type::kVaries);
  }
  return both;
}

// Whether a size is worth keeping across a block's edge, given that the block's own symbols are
// those from `first_inner` on. Every region evaluates its sizes anew, so a long one is not.
bool survives(const Dim& size, SymbolId first_inner) {
  constexpr int kMostSteps = 256;
  int budget = kMostSteps;
  bool is_inner = false;
  std::unordered_set<Digest, DigestHash> seen;
  const auto is_done = [&](const DimAtom& atom) {
    return budget < 0 || seen.contains(atom.facts.digest) || --budget < 0;
  };
  visit_atoms(size, is_done, [&](const DimAtom& atom) {
    seen.insert(atom.facts.digest);
    is_inner |= atom.op == DimOp::kSymbol && atom.symbol >= first_inner;
  });
  return budget >= 0 && !is_inner;
}

Type seen_from_outside(Type type, SymbolId first_inner) {
  for (Dim& size : type.shape) {
    if (!survives(size, first_inner)) size = Type::kVaries;
  }
  return type;
}

void forget_sizes(std::vector<Type>& types) {
  for (Type& type : types) std::ranges::fill(type.shape, Type::kVaries);
}

// With its sizes forgotten, a loop is still built again if a rank or an element type changes. In a
// nest of such loops, each level doubles the work.
void check_may_build_again(const Module& module) {
  constexpr size_t kMostValues = size_t{1} << 18;
  if (module.value_count() <= kMostValues) return;
  fail(ErrorKind::kModel,
       "loops keep changing the ranks or types of what they carry, and the limit for working those "
       "out is {} values; give a carried value the same rank and type in every trip",
       kMostValues);
}

void require_single(Val value, DType dtype, std::string_view what) {
  const Type& type = value->type;
  const bool wrong_type = type.dtype != DType::kUnknown && type.dtype != dtype;
  const bool wrong_size = type.ranked && is_equal(type.count(), 1) == 0;
  if (type.kind == TypeKind::kSequence || wrong_type || wrong_size) {
    fail(ErrorKind::kModel, "{} must be one {}, but is {}", what, name_of(dtype), to_string(type));
  }
}

}  // namespace

Builder Builder::nested(Block& block) {
  Builder inner(module_, block.nodes);
  inner.origins = origins;
  inner.on_device = on_device;
  inner.parent_ = this;
  return inner;
}

Type Builder::with_fresh_sizes(Node& node, Type type) {
  if (type.kind != TypeKind::kTensor) return type;
  if (type.optional) return type;  // Whoever unwraps it names its sizes.
  for (Dim& size : type.shape) {
    if (size != Type::kVaries) continue;
    size = module_.new_size_symbol();
    node.defines.push_back(*size.as_symbol());
  }
  return type;
}

Dims Builder::read_values(Val x) { return read_back(x, false); }
Dims Builder::read_sizes(Val x) { return read_back(x, true); }

Dim Builder::read_least(Val x) {
  for (const Builder* scope = this; scope; scope = scope->parent_) {
    if (const auto found = scope->least_.find(x); found != scope->least_.end())
      return found->second;
  }
  return least_[x] = read_values(reduce("min", reshape(x, {x->type.count()}), {0}))[0];
}

Dims Builder::read_back(Val x, bool sizes) {
  if (!is_integer(x->dtype())) {
    fail(ErrorKind::kModel, "expected integers, but got {}", to_string(x->type));
  }
  if (auto known = contents(x)) return *known;
  if (x->is_static) return to_dims(module_.evaluate(x).to_ints());
  for (const Builder* scope = this; scope; scope = scope->parent_) {
    const auto found = scope->read_back_.find(x);
    if (found != scope->read_back_.end()) return found->second;
  }
  Dims elements(x->type.count().constant());
  Node* node = append(prim::kReadDims, {x});
  for (Dim& element : elements) {
    element = sizes ? module_.new_size_symbol() : module_.new_value_symbol();
    node->defines.push_back(*element.as_symbol());
  }
  return read_back_[x] = elements;
}

Vals Builder::branch(Val condition, Branch then_body, Branch else_body) {
  require_single(condition, DType::kBool, "the condition");
  if (condition->is_static) {
    return module_.evaluate(condition).to_ints()[0] != 0 ? then_body(*this) : else_body(*this);
  }
  const SymbolId first_inner = module_.symbol_count();
  std::vector<Block> blocks(2);
  std::vector<const Block*> valid;
  for (Block& block : blocks) {
    const bool is_then = &block == blocks.data();
    Builder inner = nested(block);
    try {
      block.results = is_then ? then_body(inner) : else_body(inner);
      valid.push_back(&block);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kModel || (!is_then && valid.empty())) throw;
      block.nodes.clear();
      inner.origins = origins;
      inner.append(prim::kFail, {}, {{"message", error.what()}});
    }
  }
  const Vals first = valid.front()->results;
  const Vals last = valid.back()->results;
  if (first.size() != last.size()) {
    fail(ErrorKind::kModel, "one branch gives {} values, but the other {}", first.size(),
         last.size());
  }
  Node* node = append(prim::kIf, {condition});
  node->blocks = std::move(blocks);
  for (size_t i = 0; i < first.size(); ++i) {
    const Type type = seen_from_outside(join(first[i]->type, last[i]->type), first_inner);
    add_output(*node, with_fresh_sizes(*node, type));
  }
  return node->outputs;
}

// The body is built for the initial types, and again for looser ones until they hold for every
// trip.
Vals Builder::loop(Val trip_limit, Val condition, const Vals& carried, LoopBody body) {
  Val always = scalar(DType::kBool, 1);
  Vals inputs{trip_limit ? trip_limit : from_dim(kInt64Max), condition ? condition : always};
  require_single(inputs[0], DType::kInt64, "the trip count");
  require_single(inputs[1], DType::kBool, "the condition");
  inputs.insert(inputs.end(), carried.begin(), carried.end());

  std::vector<Type> types;
  for (Val value : carried) types.push_back(seen_from_outside(value->type, module_.symbol_count()));
  // Each attempt builds the loops inside again, so their number must not multiply without end.
  constexpr int kMostAttempts = 8;
  int attempt = 0;
  for (const Builder* scope = parent_; scope; scope = scope->parent_) ++attempt;
  Node draft;
  Block block;
  LoopStep step;
  for (bool settled = false; !settled; ++attempt) {
    if (attempt >= kMostAttempts) forget_sizes(types);
    draft.defines.clear();
    block = {};
    Vals parameters;
    for (const Type& type : types)
      parameters.push_back(module_.new_value(with_fresh_sizes(draft, type)));
    block.parameters = parameters;
    block.parameters.insert(block.parameters.begin(),
                            module_.new_value(Type::tensor(DType::kInt64, {})));
    Builder inner = nested(block);
    step = body(inner, block.parameters[0], parameters);
    if (step.carried.size() != carried.size()) {
      fail(ErrorKind::kModel, "the loop carries {} values, but its body gives {}", carried.size(),
           step.carried.size());
    }
    settled = true;
    for (size_t i = 0; i < types.size(); ++i) {
      Type looser = join(types[i], step.carried[i]->type);
      settled &= looser == types[i];
      types[i] = std::move(looser);
    }
    if (!settled && attempt >= kMostAttempts) check_may_build_again(module_);
  }
  block.results = {step.condition ? step.condition : always};
  require_single(block.results[0], DType::kBool, "the body's condition");
  block.results.insert(block.results.end(), step.carried.begin(), step.carried.end());
  block.results.insert(block.results.end(), step.rows.begin(), step.rows.end());

  Node* node = append(prim::kLoop, std::move(inputs));
  node->defines = std::move(draft.defines);
  node->blocks.push_back(std::move(block));
  for (const Type& type : types) add_output(*node, with_fresh_sizes(*node, type));
  for (Val row : step.rows) {
    Type stacked = Type::unranked(row->dtype());
    if (row->type.is_ranked_tensor()) {
      // With no trips there is no row to take a size from, so only fixed ones are known.
      stacked = seen_from_outside(row->type, 0);
      stacked.shape.insert(stacked.shape.begin(), Type::kVaries);
    }
    add_output(*node, with_fresh_sizes(*node, std::move(stacked)));
  }
  return node->outputs;
}

Val Builder::call(const std::string& function, Vals arguments, Type result) {
  Node* node = append(prim::kCall, std::move(arguments), {{"function", function}});
  return add_output(*node, with_fresh_sizes(*node, std::move(result)));
}

Vals Builder::defer(std::shared_ptr<const SourceGraph> graph, Vals arguments) {
  Node* node =
      append(prim::kDeferred, std::move(arguments), {{"graph", std::ssize(module_.deferred)}});
  for (size_t i = 0; i < graph->outputs.size(); ++i) add_output(*node, Type{});
  module_.deferred.push_back(std::move(graph));
  return node->outputs;
}

}  // namespace oarlock::ir

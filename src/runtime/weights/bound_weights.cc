#include "runtime/weights/bound_weights.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "base/function_ref.h"
#include "base/mapped_file.h"
#include "base/text.h"
#include "base/wording.h"
#include "core/strings.h"
#include "program/graph_tensors.h"
#include "program/lazy_buffer.h"
#include "program/quantization.h"

namespace oarlock {
namespace {

using InitializerVisitor = FunctionRef<void(const Initializer&, bool is_used)>;

void for_each_initializer(const SourceGraph& graph, InitializerVisitor visit) {
  std::unordered_set<std::string_view> used;
  for (const Declaration& output : graph.outputs) used.insert(output.name);
  for (const auto& node : graph.nodes) {
    used.insert(node->inputs.begin(), node->inputs.end());
    used.insert(node->captures.begin(), node->captures.end());
    for (const auto& entry : node->graphs) for_each_initializer(*entry.second, visit);
  }
  for (const Initializer& each : graph.initializers) visit(each, used.contains(each.name));
}

bool is_readable(const Tensor& tensor) { return static_cast<bool>(tensor.buffer); }

bool has_same_type(const Layout& a, const Layout& b) {
  return a.dtype == b.dtype && a.shape == b.shape;
}

// For dense host tensors of one type.
bool has_same_contents(Tensor a, Tensor b) {
  if (a.count() == 0 || (a.buffer.get() == b.buffer.get() && a.offset == b.offset)) return true;
  a = contents_of(a);
  b = contents_of(b);
  for (const Tensor* tensor : {&a, &b}) {
    if (const MappedFile* file = tensor->buffer->mapped_file()) file->check_unchanged();
  }
  if (a.dtype() == DType::kString) return strings_of(a) == strings_of(b);
  return std::memcmp(a.data(), b.data(), a.layout.bytes()) == 0;
}

// A narrowed cache holds an epsilon only as nearly as it can.
bool stands_for(const Weight& weight, const Tensor& own) {
  if (!weight.stored() || weight.stored()->encoding == WeightEncoding::kRaw)
    return has_same_contents(weight.on_host(), own);
  const Tensor narrowed = contents_of(own).clone();
  for (uint32_t& bits : std::span(narrowed.data<uint32_t>(), narrowed.count()))
    bits = uint32_t{encode_bf16(bits)} << 16;
  return has_same_contents(weight.on_host(), narrowed);
}

std::string describe(const Layout& layout) {
  return fmt::format("{}{}", name_of(layout.dtype), to_string(layout.shape));
}

void require_type(const std::string& name, const Layout& given, const Layout& own) {
  if (has_same_type(given, own)) return;
  fail(ErrorKind::kInput, "the weight '{}' has the wrong {}: expected {}, but got {}{}", name,
       given.dtype == own.dtype ? "shape" : "type", describe(own), describe(given),
       conversion_advice(given.dtype, own.dtype));
}

// The entry as the program holds it: rounded, and under another name, if that was done to its own.
NamedWeight as_held(const NamedWeight& entry, const auto& slots) {
  const auto& [name, weight] = entry;
  const auto found = slots.find(name + std::string(kQuantizationSuffix));
  if (found == slots.end() || slots.contains(name) || !is_readable(found->second.own)) return entry;
  const Quantization how = Quantization::from_tensor(contents_of(found->second.own));
  require_type(name, weight->layout(), how.original);
  const Tensor matrix = weight->on_host();
  if (!how.can_hold(matrix)) {
    fail(ErrorKind::kInput,
         "the weight '{}' cannot be quantised as the model's own was: it is not finite, or is of "
         "quite another magnitude; put it in the ONNX model and compile that",
         name);
  }
  return {name + std::string(kQuantizedSuffix), std::make_shared<const Weight>(how.apply(matrix))};
}

std::string some_of(const std::vector<std::string>& names) {
  constexpr size_t kMostListed = 8;
  const std::span listed = std::span(names).first(std::min(names.size(), kMostListed));
  const size_t rest = names.size() - listed.size();
  return fmt::format("'{}'{}", join(listed, "', '"), rest ? fmt::format(" and {} more", rest) : "");
}

}  // namespace

BoundWeights::Slots BoundWeights::slots_of(const Program& program) {
  Slots slots;
  const auto add = [&](const std::string& name, const Tensor& tensor, bool is_used) -> Slot& {
    const auto [entry, is_new] = slots.try_emplace(name, Slot{tensor});
    Slot& slot = entry->second;
    if (!is_new) {
      slot.is_ambiguous |=
          !has_same_type(slot.own.layout, tensor.layout) ||
          (is_readable(slot.own) && is_readable(tensor) && !has_same_contents(slot.own, tensor));
      if (!is_readable(slot.own)) slot.own = tensor;
    }
    slot.is_used |= is_used;
    slot.is_lacking |= is_used && !tensor.buffer;
    slot.is_baked |= tensor.dtype() == DType::kString || name.ends_with(kQuantizationSuffix);
    return slot;
  };
  std::vector<bool> is_read(program.constants.size());
  for (const Instruction& i : program.prepare.code) {
    if (i.opcode == Opcode::kLoadConstant || i.opcode == Opcode::kStoreConstant)
      is_read.at(i.b) = true;
  }
  for (size_t index = 0; index < program.constants.size(); ++index) {
    const ProgramConstant& constant = program.constants[index];
    if (constant.name.empty()) continue;
    add(constant.name, constant.tensor, is_read[index]).is_baked |= constant.baked;
  }
  for (const auto& graph : program.deferred) {
    for_each_initializer(*graph, [&](const Initializer& initializer, bool is_used) {
      add(initializer.name, initializer.tensor, is_used);
    });
  }
  return slots;
}

BoundWeights::BoundWeights(const Program& program, const WeightCache& source, bool is_partial)
    : slots_(std::make_shared<const Slots>(slots_of(program))) {
  // A misspelt name would otherwise leave the program's own weight in use, without a word.
  const bool refuses_unknown = is_partial && !lacks_weights(program);
  for (const NamedWeight& entry : source.entries()) {
    const auto [name, weight] = as_held(entry, *slots_);
    if (refuses_unknown || slots_->contains(name)) bind(name, weight);
  }
  // What a saved program holds, it was not meant to be given.
  const bool keeps_own = is_partial || program.image;
  std::vector<std::string> missing;
  for (const auto& [name, slot] : *slots_) {
    if (weights_.contains(name)) continue;
    if (slot.is_lacking && slot.is_baked && is_readable(slot.own) && !slot.is_ambiguous) {
      weights_[name] = std::make_shared<const Weight>(slot.own);
    } else if (slot.is_lacking ||
               (slot.is_used && !slot.is_baked && !slot.is_ambiguous && !keeps_own)) {
      const size_t suffix = name.ends_with(kQuantizedSuffix) ? kQuantizedSuffix.size() : 0;
      missing.push_back(name.substr(0, name.size() - suffix));
    }
  }
  if (!missing.empty())
    fail(ErrorKind::kInput, "the model needs weights that are missing: {}", some_of(missing));
}

bool BoundWeights::bind(const std::string& name, const std::shared_ptr<const Weight>& weight) {
  const auto found = slots_->find(name);
  if (found == slots_->end()) {
    std::vector<std::string_view> known;
    for (const auto& entry : *slots_) known.emplace_back(entry.first);
    fail(ErrorKind::kInput, "the model has no weight named '{}'{}", name, suggestion(name, known));
  }
  const Slot& slot = found->second;
  if (slot.is_ambiguous) {
    fail(ErrorKind::kInput,
         "'{}' cannot be replaced: subgraphs of the model give that name to different tensors",
         name);
  }
  require_type(name, weight->layout(), slot.own.layout);
  if (!slot.is_baked) {
    weights_[name] = weight;
    return true;
  }
  if (slot.own.count() > 0 && !(is_readable(slot.own) && stands_for(*weight, slot.own))) {
    fail(ErrorKind::kInput,
         "'{}' is baked into the compiled code, so it cannot be given another value; change it in "
         "the ONNX model and compile that",
         name);
  }
  return false;
}

WeightChange BoundWeights::with(const WeightCache& changes) const {
  const auto result = std::make_shared<BoundWeights>(*this);
  WeightChange change{result};
  for (const NamedWeight& entry : changes.entries()) {
    const auto [name, weight] = as_held(entry, *slots_);
    if (!result->bind(name, weight)) continue;
    // A damaged shard fails the update, rather than a later run that compiles a deferred function.
    weight->check();
    change.changed.insert(name);
  }
  return change;
}

const Weight* BoundWeights::find(std::string_view name) const {
  const auto found = name.empty() ? weights_.end() : weights_.find(name);
  return found == weights_.end() ? nullptr : found->second.get();
}

std::shared_ptr<const SourceGraph> BoundWeights::apply_to(
    std::shared_ptr<const SourceGraph> graph) const {
  return replace_tensors(std::move(graph), [&](const std::string& name, const Tensor& own) {
    const Weight* weight = find(name);
    return weight ? weight->on_host() : own;
  });
}

bool lacks_weights(const Program& program) {
  bool lacks = std::ranges::any_of(program.constants,
                                   [](const auto& constant) { return !constant.tensor.buffer; });
  for (const auto& graph : program.deferred)
    for_each_initializer(*graph,
                         [&](const Initializer& each, bool) { lacks |= !each.tensor.buffer; });
  return lacks;
}

}  // namespace oarlock

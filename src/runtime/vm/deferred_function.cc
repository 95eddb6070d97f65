#include "runtime/vm/deferred_function.h"

#include <algorithm>

#include "base/function_ref.h"
#include "base/mapped_file.h"
#include "core/strings.h"
#include "runtime/vm/executable.h"
#include "runtime/vm/transfers.h"
#include "runtime/weights/bound_weights.h"

namespace oarlock {
namespace {

using Sink = FunctionRef<void(std::string_view bytes)>;

void state_number(int64_t number, Sink sink) {
  sink({reinterpret_cast<const char*>(&number), sizeof(number)});
}

void state_tensor(const Tensor& tensor, Knowledge level, Sink sink) {
  if (level == Knowledge::kContents && tensor.buffer->space())
    return state_tensor(copy_to(tensor, nullptr), level, sink);
  state_number(static_cast<int64_t>(tensor.dtype()) | int64_t{tensor.rank()} << 8, sink);
  if (level < Knowledge::kShape) return;
  for (const int64_t size : tensor.shape()) state_number(size, sink);
  if (level < Knowledge::kContents) return;
  if (tensor.dtype() != DType::kString) return sink({tensor.data<char>(), tensor.layout.bytes()});
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const std::string_view text = text_of(tensor.data<StringRef>()[i]);
    state_number(std::ssize(text), sink);
    sink(text);
  }
}

// Spells out all that a compilation may have relied on.
void state_facts(std::span<const Value> arguments, std::span<const Knowledge> knowledge,
                 Sink sink) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (knowledge[i] == Knowledge::kNothing) continue;
    sink(arguments[i].describe());
    if (arguments[i].is_tensor()) state_tensor(arguments[i].as_tensor(), knowledge[i], sink);
    if (!arguments[i].is_list()) continue;
    const Value::List& items = arguments[i].as_list();
    const auto like_first = [&](const Value& item) {
      return item.as_tensor().rank() == items[0].as_tensor().rank();
    };
    state_number(items.empty() ? -1 : std::ranges::all_of(items, like_first), sink);
    if (!items.empty()) state_tensor(items[0].as_tensor(), Knowledge::kRank, sink);
  }
}

bool reads_device(std::span<const Value> arguments, std::span<const Knowledge> knowledge) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (knowledge[i] == Knowledge::kContents && lies_outside(arguments[i], nullptr)) return true;
  }
  return false;
}

bool has_facts(std::span<const Value> arguments, std::span<const Knowledge> knowledge,
               std::string_view facts) {
  bool same = true;
  state_facts(arguments, knowledge, [&](std::string_view bytes) {
    same = same && facts.starts_with(bytes);
    if (same) facts.remove_prefix(bytes.size());
  });
  return same;
}

}  // namespace

std::shared_ptr<Executable> DeferredFunction::find_locked(std::span<const Value> arguments,
                                                          bool may_wait) {
  const auto fits = [&](const Entry& entry) {
    return (may_wait || !reads_device(arguments, entry.knowledge)) &&
           has_facts(arguments, entry.knowledge, entry.facts);
  };
  const auto found = std::ranges::find_if(entries_, fits);
  if (found == entries_.end()) return nullptr;
  std::rotate(entries_.begin(), found, found + 1);
  return entries_[0].executable;
}

std::shared_ptr<Executable> DeferredFunction::find(std::span<const Value> arguments) {
  const std::lock_guard lock(mutex_);
  return find_locked(arguments, false);
}

bool DeferredFunction::reads_contents(size_t argument) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    return entry.knowledge[argument] == Knowledge::kContents;
  });
}

std::shared_ptr<Executable> DeferredFunction::resolve(std::span<const Value> arguments) {
  {
    const std::lock_guard lock(mutex_);
    if (auto executable = find_locked(arguments, true)) return executable;
  }
  // Compiled and, if it comes to that, destroyed outside the lock. Threads that race each compile.
  Entry entry = compile(arguments);
  const std::lock_guard lock(mutex_);
  if (auto executable = find_locked(arguments, true)) return executable;
  if (entries_.size() < kCapacity) entries_.emplace_back();
  std::swap(entries_.back(), entry);
  std::rotate(entries_.begin(), entries_.end() - 1, entries_.end());
  return entries_[0].executable;
}

void DeferredFunction::inherit(DeferredFunction& earlier, WeightChange& change) {
  {
    const std::lock_guard lock(earlier.mutex_);
    entries_ = earlier.entries_;
  }
  for (Entry& entry : entries_) entry.executable = entry.executable->updated(change);
  std::erase_if(entries_, [](const Entry& entry) { return !entry.executable; });
}

DeferredFunction::Entry DeferredFunction::compile(std::span<const Value> arguments) const {
  for (const auto& file : environment_.files) file->check_unchanged();
  auto source = std::make_shared<DeferredGraph>();
  source->graph = weights_ ? weights_->apply_to(graph_) : graph_;
  std::vector<Value> call{std::shared_ptr<Object>(std::move(source))};
  call.insert(call.end(), arguments.begin(), arguments.end());
  const Value result = environment_.functions.find(kSpecializeFunction)(call);
  const auto& specialization = dynamic_cast<const Specialization&>(*result.as_object());

  Entry entry{specialization.knowledge,
              {},
              Executable::load(specialization.program, environment_, weights_)};
  state_facts(arguments, entry.knowledge, [&](std::string_view bytes) { entry.facts += bytes; });
  return entry;
}

}  // namespace oarlock

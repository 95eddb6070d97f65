#include "program/format/tensors.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/mapped_file.h"
#include "core/strings.h"
#include "program/format/operation.h"
#include "program/lazy_buffer.h"
#include "program/limits.h"
#include "program/primitives/math.h"

namespace oarlock::format {
namespace {

// Checking a smaller piece at once costs nothing.
constexpr size_t kLeastRareBytes = size_t{256} << 10;

RecoveryStep read_step(std::string_view bytes) {
  RecoveryStep step;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: step.op = decode_operation(field.bytes()); break;
      case 2: step.dims = read_integers(field); break;
      default: fail_unknown_field(field, "RecoveryStep");
        // clang-format on
    }
  }
  if (!step.op.primitive) fail_malformed("a step has no operation");
  return step;
}

bool is_lazy(const Tensor& tensor) { return tensor.buffer && !tensor.buffer->host(); }

}  // namespace

void TensorWriter::allow_recovery(const Program& program, std::span<const Tensor> globals) {
  recoveries_ = find_recoveries(program);
  globals_ = globals;
}

int32_t TensorWriter::add(const Tensor& tensor, bool is_rare) {
  if (const auto found = indices_.find(key_of(tensor)); found != indices_.end())
    return found->second;
  OARLOCK_ASSERT(!is_lazy(tensor) && tensor.layout.is_dense());
  limits::check_rank(tensor.shape().size());
  Message entry;
  entry.bytes(1, name_of(tensor.dtype())).integers(2, std::span<const int64_t>(tensor.shape()));
  if (tensor.buffer && tensor.dtype() == DType::kString) {
    Message list;
    for (const std::string& text : strings_of(tensor)) list.bytes(1, text);
    entry.message(4, list);
  } else if (tensor.buffer && !add_recovery(tensor, entry)) {
    entry.integer(3, container_.add(tensor, is_rare && tensor.layout.bytes() >= kLeastRareBytes));
  }
  table_.message(1, entry);
  const auto index = static_cast<int32_t>(indices_.size());
  return indices_[key_of(tensor)] = index;
}

bool TensorWriter::add_recovery(const Tensor& tensor, Message& entry) {
  const auto found = recoveries_.find(key_of(tensor));
  if (found == recoveries_.end()) return false;
  const auto& [global, steps] = found->second;
  if (needs_trial(steps)) {
    const Tensor trial = recover(globals_[global], steps, evaluator_);
    const size_t bytes = tensor.layout.bytes();
    const bool is_same = std::memcmp(trial.data(), tensor.data(), bytes) == 0;
    if (const MappedFile* file = tensor.buffer->mapped_file()) file->evict(tensor.offset, bytes);
    if (!is_same) return false;
  }
  entry.integer(5, indices_.at(key_of(globals_[global])));
  for (const auto& [op, dims] : steps)
    entry.message(6, Message().bytes(1, encode_operation(op)).integers(2, dims));
  return true;
}

TensorReader::TensorReader(std::shared_ptr<const Container> container, std::string_view table,
                           bool checks_rare, Evaluator evaluator)
    : container_(std::move(container)), checks_rare_(checks_rare), evaluator_(evaluator) {
  for_each_item(table, [&](const Fields& item) { tensors_.push_back(read(item.bytes())); });
}

const Tensor& TensorReader::at(const Fields& index) const {
  if (static_cast<size_t>(index.integer()) >= tensors_.size())
    fail_malformed("a tensor is missing");
  return tensors_[index.integer()];
}

const Tensor& TensorReader::eager_at(const Fields& index) const {
  if (is_lazy(at(index))) fail_malformed("a tensor is not there when it is needed");
  return at(index);
}

Tensor TensorReader::read(std::string_view bytes) const {
  DType dtype = DType::kUnknown;
  Ints shape;
  std::optional<int32_t> piece;
  std::optional<std::string_view> texts;
  const Tensor* source = nullptr;
  std::vector<RecoveryStep> steps;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: dtype = read_dtype(field); break;
      case 2: shape = read_integers(field); break;
      case 3: piece = read_index(field); break;
      case 4: texts = field.bytes(); break;
      case 5: source = &eager_at(field); break;
      case 6: steps.push_back(read_step(field.bytes())); break;
      default: fail_unknown_field(field, "Tensor");
        // clang-format on
    }
  }
  if (dtype == DType::kUnknown || shape.size() > limits::kHighestRank)
    fail_malformed("a tensor has no valid type");
  Layout layout = Layout::dense(dtype, Shape(shape));
  // An element of a string tensor is a pointer, so it must never come from bytes.
  if (dtype == DType::kString ? piece || source : texts.has_value())
    fail_malformed("a tensor's contents are not of its type");
  if (piece) return in_piece(std::move(layout), *piece);
  if (source) return recovered(std::move(layout), *source, std::move(steps));
  if (!texts) return {std::move(layout), {}, 0};
  Strings strings;
  for_each_item(*texts, [&](const Fields& item) { strings.emplace_back(item.bytes()); });
  if (std::ssize(strings) != layout.count()) fail_malformed("a tensor's strings do not fill it");
  return make_string_tensor(layout.shape, std::move(strings));
}

Tensor TensorReader::in_piece(Layout layout, int32_t index) const {
  const Container::Piece& piece = container_->piece(index);
  if (piece.size != layout.bytes()) fail_malformed("a tensor's bytes do not fill it");
  Tensor tensor{layout, container_->image(), piece.offset};
  if (!piece.is_rare || !checks_rare_) return tensor;
  auto fetch = [container = container_, &piece, tensor] {
    const MappedFile* file = tensor.buffer->mapped_file();
    try {
      container->check(piece);
    } catch (const Error& error) {
      throw file ? error.within(file->path()) : error;
    }
    if (file) file->evict(piece.offset, piece.size);
    return tensor;
  };
  return lazy_tensor(std::move(layout), std::move(fetch));
}

Tensor TensorReader::recovered(Layout layout, const Tensor& source,
                               std::vector<RecoveryStep> steps) const {
  if (!source.buffer || source.dtype() == DType::kString ||
      check_recovery(source.layout, steps) != layout) {
    fail_malformed("a weight cannot be recovered");
  }
  auto fetch = [source, steps = std::move(steps), evaluator = evaluator_] {
    return recover(source, steps, evaluator);
  };
  return lazy_tensor(std::move(layout), std::move(fetch));
}

}  // namespace oarlock::format

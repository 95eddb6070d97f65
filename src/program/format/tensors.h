// A file's table of tensors, to which all else refers by index. One thread uses each class.
#pragma once

#include "program/format/container.h"
#include "program/format/recovery.h"

namespace oarlock::format {

class TensorWriter {
 public:
  TensorWriter(ContainerWriter& container, Evaluator evaluator)
      : container_(container), evaluator_(evaluator) {}

  // A tensor without a buffer is stored as its type and shape. `is_rare` is as for a piece.
  int32_t add(const Tensor& tensor, bool is_rare = false);
  // From now on, the weights that the program's globals come from are stored as ways back.
  void allow_recovery(const Program& program, std::span<const Tensor> globals);

  const Message& table() const { return table_; }

 private:
  bool add_recovery(const Tensor& tensor, Message& entry);

  ContainerWriter& container_;
  Evaluator evaluator_;
  Message table_;
  std::map<TensorKey, int32_t> indices_;
  std::map<TensorKey, Recovery> recoveries_;
  std::span<const Tensor> globals_;
};

class TensorReader {
 public:
  // With `checks_rare`, a rare piece is checked when it is fetched.
  TensorReader(std::shared_ptr<const Container> container, std::string_view table, bool checks_rare,
               Evaluator evaluator);

  // Its buffer may be lazy or null.
  const Tensor& at(const Fields& index) const;
  // Its buffer is not lazy.
  const Tensor& eager_at(const Fields& index) const;

 private:
  Tensor read(std::string_view bytes) const;
  Tensor in_piece(Layout layout, int32_t index) const;
  Tensor recovered(Layout layout, const Tensor& source, std::vector<RecoveryStep> steps) const;

  std::shared_ptr<const Container> container_;
  bool checks_rare_;
  Evaluator evaluator_;
  std::vector<Tensor> tensors_;
};

}  // namespace oarlock::format

// The one type that VM registers hold and registered functions take and give.
// Copies are cheap and share their contents, which do not change while they are shared.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "core/tensor.h"

namespace oarlock {

// The base of opaque things that a Value can carry, such as a compiled function.
class Object {
 public:
  virtual ~Object() = default;
};

class Value {
 public:
  using List = std::vector<Value>;

  Value() = default;  // None: also an empty optional.
  Value(int64_t number) : held_(number) {}
  Value(double number) : held_(number) {}
  Value(std::string text) : held_(std::make_shared<const std::string>(std::move(text))) {}
  Value(Tensor tensor) : held_(std::move(tensor)) {}
  Value(List items) : held_(std::make_shared<List>(std::move(items))) {}
  Value(std::shared_ptr<Object> object) : held_(std::move(object)) {}

  bool is_none() const { return held_.index() == 0; }
  bool is_int() const { return std::holds_alternative<int64_t>(held_); }
  bool is_double() const { return std::holds_alternative<double>(held_); }
  bool is_string() const {
    return std::holds_alternative<std::shared_ptr<const std::string>>(held_);
  }
  bool is_object() const { return std::holds_alternative<std::shared_ptr<Object>>(held_); }
  bool is_tensor() const { return std::holds_alternative<Tensor>(held_); }
  bool is_list() const { return std::holds_alternative<std::shared_ptr<List>>(held_); }
  // "a tensor", "a sequence", ..., for messages.
  std::string_view describe() const;

  // Each throws an input error if the value holds something else.
  int64_t as_int() const { return get<int64_t>("an integer"); }
  double as_double() const { return get<double>("a number"); }
  const std::string& as_string() const {
    return *get<std::shared_ptr<const std::string>>("a string");
  }
  const Tensor& as_tensor() const { return get<Tensor>("a tensor"); }
  const List& as_list() const { return *get<std::shared_ptr<List>>("a sequence"); }
  const std::shared_ptr<Object>& as_object() const {
    return get<std::shared_ptr<Object>>("an object");
  }

  // The list, to change it. It is copied first if another Value shares it.
  List& mutable_list();
  // The tensor held, to overwrite it in place. A value that held anything else now holds one.
  Tensor& mutable_tensor() {
    if (auto* tensor = std::get_if<Tensor>(&held_)) return *tensor;
    return held_.emplace<Tensor>();
  }
  void reset() { held_.emplace<std::monostate>(); }

 private:
  template <class T>
  const T& get(std::string_view expected) const {
    if (const T* held = std::get_if<T>(&held_)) return *held;
    fail(ErrorKind::kInput, "expected {}, but got {}", expected, describe());
  }

  std::variant<std::monostate, int64_t, double, std::shared_ptr<const std::string>, Tensor,
               std::shared_ptr<List>, std::shared_ptr<Object>>
      held_;
};

}  // namespace oarlock

#include "core/value.h"

namespace oarlock {

std::string_view Value::describe() const {
  constexpr std::string_view kDescriptions[] = {"None (an empty optional)",
                                                "an integer",
                                                "a number",
                                                "a string",
                                                "a tensor",
                                                "a sequence",
                                                "an object"};
  return kDescriptions[held_.index()];
}

Value::List& Value::mutable_list() {
  const List& items = as_list();
  auto& shared = std::get<std::shared_ptr<List>>(held_);
  if (shared.use_count() > 1) shared = std::make_shared<List>(items);
  return *shared;
}

}  // namespace oarlock

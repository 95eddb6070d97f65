#include "core/strings.h"

namespace oarlock {
namespace {

class StringBuffer final : public Buffer {
 public:
  explicit StringBuffer(std::vector<std::string> strings)
      : Buffer(nullptr, 0), strings_(std::move(strings)) {
    refs_.reserve(strings_.size() + 1);  // So that an empty tensor has an address too.
    for (const std::string& text : strings_) refs_.push_back(&text);
    point_at(reinterpret_cast<std::byte*>(refs_.data()), refs_.size() * sizeof(StringRef));
  }

 private:
  std::vector<std::string> strings_;
  std::vector<StringRef> refs_;
};

}  // namespace

Tensor make_string_tensor(Shape shape, std::vector<std::string> strings) {
  Layout layout = Layout::dense(DType::kString, std::move(shape));
  OARLOCK_ASSERT(static_cast<size_t>(layout.count()) == strings.size());
  return {std::move(layout), Ref<Buffer>(new StringBuffer(std::move(strings))), 0};
}

std::vector<std::string> strings_of(const Tensor& tensor) {
  OARLOCK_ASSERT(tensor.dtype() == DType::kString && tensor.layout.is_dense());
  std::vector<std::string> strings;
  strings.reserve(tensor.count());
  for (int64_t i = 0; i < tensor.count(); ++i) {
    strings.emplace_back(text_of(tensor.data<StringRef>()[i]));
  }
  return strings;
}

StringRef StringPool::add(std::string text) {
  const std::lock_guard lock(mutex_);
  return &strings_.emplace_back(std::move(text));
}

}  // namespace oarlock

#include "core/buffer.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/mapped_file.h"

namespace oarlock {
namespace {

class HeapBuffer final : public Buffer {
 public:
  explicit HeapBuffer(size_t size) : Buffer(nullptr, 0) {
    void* data = nullptr;
    if (posix_memalign(&data, kBufferAlignment, std::max<size_t>(size, 1)) != 0) {
      fail_to_allocate(size);
    }
    point_at(static_cast<std::byte*>(data), size);
  }
  ~HeapBuffer() override { std::free(host()); }
};

class BorrowedBuffer final : public Buffer {
 public:
  BorrowedBuffer(const void* data, size_t size, std::shared_ptr<const void> owner,
                 const MappedFile* file)
      : Buffer(static_cast<std::byte*>(const_cast<void*>(data)), size),
        owner_(std::move(owner)),
        file_(file) {}

  bool is_borrowed() const override { return true; }
  const MappedFile* mapped_file() const override { return file_; }

 private:
  std::shared_ptr<const void> owner_;
  const MappedFile* file_;
};

}  // namespace

Ref<Buffer> Buffer::allocate(size_t size) { return Ref<Buffer>(new HeapBuffer(size)); }

Ref<Buffer> Buffer::borrow(const void* data, size_t size, std::shared_ptr<const void> owner) {
  return Ref<Buffer>(new BorrowedBuffer(data, size, std::move(owner), nullptr));
}

Ref<Buffer> Buffer::map(std::shared_ptr<const MappedFile> file) {
  const MappedFile* mapped = file.get();
  return Ref<Buffer>(
      new BorrowedBuffer(mapped->bytes().data(), mapped->bytes().size(), std::move(file), mapped));
}

void fail_to_allocate(size_t size) {
  fail(ErrorKind::kDevice, "out of memory: cannot allocate {} bytes; try smaller inputs", size);
}

}  // namespace oarlock

#include "rpc/encoding.h"

#include <algorithm>

#include "core/memory_space.h"
#include "core/strings.h"

namespace oarlock::rpc {
namespace {

// Values take far more memory than the bytes that describe them.
constexpr size_t kMostValues = size_t{1} << 20;
constexpr int kDeepestNesting = 16;

enum class Form : uint8_t { kNone, kInt, kFloat, kString, kBytes, kList, kTensor, kReference };

void write_layout(const Layout& layout, Packet& packet) {
  if (layout.rank() > kHighestRank)
    fail(ErrorKind::kInput, "a tensor has {} axes, but {} can be sent", layout.rank(),
         kHighestRank);
  packet.write(layout.dtype).write(static_cast<uint8_t>(layout.rank()));
  for (const int64_t size : layout.shape) packet.write(size);
}

void write_tensor(const Tensor& tensor, Packet& packet) {
  const bool is_ready = !tensor.buffer->space() && tensor.layout.is_dense();
  const Tensor dense = is_ready ? tensor : copy_to(tensor, nullptr);
  write_layout(dense.layout, packet.write(Form::kTensor));
  if (dense.dtype() == DType::kString) {
    for (const StringRef text : std::span(dense.data<StringRef>(), dense.count()))
      packet.write_counted(text_of(text));
    return;
  }
  // The receiver can use the elements where they land, since its copy of the body is aligned.
  constexpr std::byte kZeros[kBufferAlignment] = {};
  const auto padding = static_cast<uint8_t>((kHeaderSize - packet.size() - 1) % kBufferAlignment);
  packet.write(padding).copy({kZeros, padding});
  packet.refer({dense.data(), dense.layout.bytes()}, dense.buffer);
}

void write_reference(const Reference& reference, Packet& packet) {
  packet.write(Form::kReference).write(reference.handle).write(reference.kind);
  if (reference.kind != Tag::kTensor) return;
  write_layout(reference.layout, packet);
  packet.write(reference.offset).write_counted(reference.device);
}

class Decoder {
 public:
  Decoder(Cursor& cursor, const Ref<Buffer>& body, References& references, size_t least_shared)
      : cursor_(cursor), body_(body), references_(references), least_shared_(least_shared) {}

  Value read(int depth) {
    switch (const auto form = cursor_.read<Form>()) {
      case Form::kNone:
        return {};
      case Form::kInt:
        return cursor_.read<int64_t>();
      case Form::kFloat:
        return cursor_.read<double>();
      case Form::kString:
        return read_string();
      case Form::kBytes:
        return Bytes::wrap(cursor_.read_counted(), body_);
      case Form::kList:
        return read_list(depth);
      case Form::kTensor:
        return read_tensor();
      case Form::kReference:
        return read_reference();
      default:
        fail(ErrorKind::kRpc, "a value has the unknown form {}", static_cast<int>(form));
    }
  }

 private:
  std::string read_string() { return std::string(chars_of(cursor_.read_counted())); }

  Value read_list(int depth) {
    const auto count = cursor_.read<uint64_t>();
    if (depth == kDeepestNesting || count > values_left_) {
      fail(ErrorKind::kRpc, "a message may hold {} values, in lists that are nested {} deep",
           kMostValues, kDeepestNesting);
    }
    values_left_ -= count;
    Value::List items;
    items.reserve(std::min<size_t>({count, cursor_.rest().size(), 256}));
    for (uint64_t i = 0; i < count; ++i) items.push_back(read(depth + 1));
    return items;
  }

  Layout read_layout() {
    const auto code = cursor_.read<uint8_t>();
    const std::optional<DType> dtype = dtype_from_onnx(code);
    if (!dtype || *dtype == DType::kUnknown)
      fail(ErrorKind::kRpc, "a tensor has the unknown type {}", code);
    const auto rank = cursor_.read<uint8_t>();
    if (rank > kHighestRank)
      fail(ErrorKind::kRpc, "a tensor has {} axes, but the limit is {}", rank, kHighestRank);
    Shape shape(rank);
    for (int64_t& size : shape) size = cursor_.read<int64_t>();
    return Layout::dense(*dtype, std::move(shape));
  }

  Tensor read_tensor() {
    Layout layout = read_layout();
    if (layout.dtype == DType::kString) {
      std::vector<std::string> strings;
      for (int64_t i = layout.count(); i > 0; --i) strings.push_back(read_string());
      return make_string_tensor(layout.shape, std::move(strings));
    }
    cursor_.take(cursor_.read<uint8_t>());
    const ByteSpan bytes = cursor_.take(layout.bytes());
    const auto offset = static_cast<size_t>(bytes.data() - body_->host());
    const Tensor view{std::move(layout), body_, offset};
    return bytes.size() >= least_shared_ && offset % kBufferAlignment == 0 ? view : view.clone();
  }

  Value read_reference() {
    Reference reference;
    reference.handle = cursor_.read<uint64_t>();
    reference.kind = cursor_.read<Tag>();
    if (reference.kind == Tag::kTensor) {
      reference.layout = read_layout();
      // Such elements are addresses.
      if (reference.layout.dtype == DType::kString)
        fail(ErrorKind::kRpc, "a tensor of strings cannot stay on the server");
      reference.offset = cursor_.read<uint64_t>();
      reference.device = read_string();
    }
    return references_.from_reference(reference);
  }

  Cursor& cursor_;
  const Ref<Buffer>& body_;
  References& references_;
  size_t least_shared_;
  size_t values_left_ = kMostValues;
};

}  // namespace

Value Bytes::wrap(ByteSpan view, Ref<Buffer> owner) {
  auto bytes = std::make_shared<Bytes>();
  bytes->view = view;
  bytes->owner = std::move(owner);
  return {std::move(bytes)};
}

const Bytes& Bytes::of(const Value& value) {
  if (const Bytes* bytes = object_in<Bytes>(value)) return *bytes;
  fail(ErrorKind::kInput, "expected bytes, but got {}", value.describe());
}

void encode(const Value& value, Packet& packet, References& references) {
  if (value.is_none()) {
    packet.write(Form::kNone);
  } else if (value.is_int()) {
    packet.write(Form::kInt).write(value.as_int());
  } else if (value.is_double()) {
    packet.write(Form::kFloat).write(value.as_double());
  } else if (value.is_string()) {
    packet.write(Form::kString).write_counted(value.as_string());
  } else if (value.is_list()) {
    packet.write(Form::kList).write(uint64_t{value.as_list().size()});
    for (const Value& item : value.as_list()) encode(item, packet, references);
  } else if (const Bytes* bytes = object_in<Bytes>(value)) {
    packet.write(Form::kBytes).write(uint64_t{bytes->view.size()}).refer(bytes->view, bytes->owner);
  } else if (const std::optional<Reference> reference = references.to_reference(value)) {
    write_reference(*reference, packet);
  } else {
    write_tensor(value.as_tensor(), packet);
  }
}

Value decode(Cursor& cursor, const Ref<Buffer>& body, References& references, size_t least_shared) {
  return Decoder(cursor, body, references, least_shared).read(0);
}

}  // namespace oarlock::rpc

#include "runtime/weights/weight_files.h"

#include <algorithm>
#include <cstring>

#include "base/function_ref.h"
#include "base/mapped_file.h"
#include "runtime/weights/shard_checksum.h"

namespace oarlock {
namespace {

// Lets go of the pages as it goes: most of a shard may never be wanted.
void for_each_piece(const MappedFile& file, FunctionRef<void(std::span<const std::byte>)> visit) {
  constexpr size_t kPiece = QuickChecksum::kPiece;
  constexpr size_t kHeld = 8 * kPiece;
  const std::span<const std::byte> bytes = file.bytes();
  for (size_t held = 0; held < bytes.size(); held += kHeld) {
    const size_t end = std::min(bytes.size(), held + kHeld);
    for (size_t at = held; at < end; at += kPiece)
      visit(bytes.subspan(at, std::min(kPiece, end - at)));
    file.evict(held, end - held - 1);
  }
}

void widen_bf16(const std::byte* source, const Tensor& target) {
  auto* floats = target.data<uint32_t>();
  for (int64_t i = 0, count = target.count(); i < count; ++i) {
    uint16_t upper = 0;
    std::memcpy(&upper, source + i * sizeof(upper), sizeof(upper));
    floats[i] = uint32_t{upper} << 16;
  }
}

// The first element is in the lowest bits.
void unpack_bits(const std::byte* source, const Tensor& target) {
  const int64_t bits = info_of(target.dtype()).bits;
  const auto mask = static_cast<std::byte>((1 << bits) - 1);
  for (int64_t i = 0, count = target.count(); i < count; ++i)
    target.data()[i] = source[i / (8 / bits)] >> (i % (8 / bits) * bits) & mask;
}

}  // namespace

Shard::Shard(std::string path, Ref<Buffer> contents, Expected expected)
    : path_(std::move(path)), contents_(std::move(contents)), expected_(std::move(expected)) {}

Shard::Shard(std::string path, Error fault, Expected expected)
    : path_(std::move(path)), fault_(std::move(fault)), expected_(std::move(expected)) {}

void Shard::check_present() const {
  if (fault_) throw Error(*fault_);
  contents_->mapped_file()->check_unchanged();
}

void Shard::check_contents() const {
  check_present();
  if (has_matched_) return;
  QuickChecksum quick;
  if (!expected_.quick_checksum.empty())
    for_each_piece(*contents_->mapped_file(), [&](auto piece) { quick.add(piece); });
  if (quick.finish(expected_.md5) != expected_.quick_checksum) check_md5();
  has_matched_ = true;
}

void Shard::check_md5(const OnProgress& on_progress) const {
  check_present();
  if (expected_.md5.empty()) return;
  Md5 md5;
  for_each_piece(*contents_->mapped_file(), [&](auto piece) {
    md5.add(piece);
    if (on_progress) on_progress(piece.size());
  });
  if (const std::string found = md5.finish(); found != expected_.md5) {
    fail(ErrorKind::kModel,
         "the shard '{}' is damaged: its MD5 checksum is {}, but the manifest says {}; download or "
         "pack it again",
         path_, found, expected_.md5);
  }
}

Tensor StoredWeight::read(bool verify) const {
  check(verify);
  if (layout.bytes() == 0) return Tensor::allocate(layout.dtype, layout.shape);
  if (bytes == layout.bytes()) return {layout, shard->contents(), offset};
  Tensor decoded = Tensor::allocate(layout.dtype, layout.shape);
  const std::byte* source = shard->contents()->host() + offset;
  encoding == WeightEncoding::kF32ToBf16 ? widen_bf16(source, decoded)
                                         : unpack_bits(source, decoded);
  shard->contents()->mapped_file()->evict(offset, bytes);
  return decoded;
}

void WeightFiles::check_present() const {
  for (const auto& shard : shards) shard->check_present();
}

}  // namespace oarlock

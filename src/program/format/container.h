// The frame of a .oar file: a header, pieces of aligned bytes with their checksums, and then the
// description that says what they are.
#pragma once

#include <unordered_map>
#include <vector>

#include "base/atomic_file.h"
#include "base/hash.h"
#include "core/tensor.h"
#include "program/format/fields.h"

namespace oarlock::format {

constexpr uint32_t kVersion = 1;

bool starts_as_oar(std::span<const std::byte> bytes);

// One thread uses it.
class ContainerWriter {
 public:
  explicit ContainerWriter(AtomicFile& file);

  // The index of a piece with the bytes of a dense host tensor. Equal bytes are written once.
  // A piece that `is_rare` is left for its first reader to check.
  int32_t add(const Tensor& tensor, bool is_rare);
  void finish(const Message& contents);

 private:
  AtomicFile& file_;
  Message description_;
  std::unordered_map<Digest, int32_t, DigestHash> pieces_;
};

// Thread-safe. Whatever is wrong with the file is a model error.
class Container {
 public:
  struct Piece {
    size_t offset = 0;
    size_t size = 0;
    bool is_rare = false;
    std::string_view checksums;  // Eight bytes for each block.
  };

  // Checks all but the bytes of the pieces. The image is aligned to kBufferAlignment.
  explicit Container(Ref<Buffer> image);

  const Ref<Buffer>& image() const { return image_; }
  std::string_view contents() const { return contents_; }
  const Piece& piece(int32_t index) const;

  void check(const Piece& piece) const;
  void check_all_but_rare(int threads) const;

 private:
  bool is_intact(const Piece& piece, size_t block) const;

  Ref<Buffer> image_;
  std::string_view contents_;
  std::vector<Piece> pieces_;
};

}  // namespace oarlock::format

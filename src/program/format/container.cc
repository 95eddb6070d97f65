#include "program/format/container.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <system_error>
#include <thread>

#include "base/mapped_file.h"
#include "base/math.h"

namespace oarlock::format {
namespace {

constexpr std::array<char, 8> kMagic = {'\x89', 'O', 'A', 'R', '\r', '\n', '\x1a', '\n'};
constexpr size_t kAlignment = 64;
static_assert(kAlignment % kBufferAlignment == 0);
// What one checksum covers, so that threads can share a piece.
constexpr size_t kBlockBytes = size_t{1} << 20;
constexpr std::string_view kAdvice = "copy it again, or compile it again from its ONNX model";

// The first two members are the same in every version.
struct Header {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kVersion;
  uint32_t zero = 0;
  uint64_t description_offset = 0;
  uint64_t description_size = 0;
  uint64_t description_checksum = 0;
  std::array<uint64_t, 2> zeros{};
  uint64_t checksum = 0;  // Of all before it.
};
static_assert(sizeof(Header) == kAlignment && std::has_unique_object_representations_v<Header>);

uint64_t checksum_of(std::span<const std::byte> bytes) { return digest_of(bytes).low; }

uint64_t checksum_of(const Header& header) {
  return checksum_of(std::as_bytes(std::span(&header, 1)).first(offsetof(Header, checksum)));
}

size_t padded(size_t size) { return (size + kAlignment - 1) / kAlignment * kAlignment; }
size_t block_count(size_t size) { return (size + kBlockBytes - 1) / kBlockBytes; }

// Lets go of a mapped file's pages as it goes, so that saving does not make them all resident.
void for_each_block(const Tensor& tensor, FunctionRef<void(std::span<const std::byte>)> visit) {
  const MappedFile* file = tensor.buffer->mapped_file();
  if (file) file->check_unchanged();
  const size_t bytes = tensor.layout.bytes();
  for (size_t done = 0; done < bytes; done += kBlockBytes) {
    const size_t size = std::min(kBlockBytes, bytes - done);
    visit({tensor.data() + done, size});
    if (file) file->evict(tensor.offset + done, size);
  }
}

[[noreturn]] void fail_damaged(std::string_view part) {
  fail(ErrorKind::kModel, "the file is damaged: the checksum of {} is wrong; {}", part, kAdvice);
}

[[noreturn]] void fail_damaged(const Container::Piece& piece, size_t block) {
  const size_t begin = block * kBlockBytes;
  fail_damaged(fmt::format("the weights in bytes {} to {}", piece.offset + begin,
                           piece.offset + std::min(begin + kBlockBytes, padded(piece.size))));
}

Header read_header(std::span<const std::byte> bytes) {
  if (!starts_as_oar(bytes)) {
    fail(ErrorKind::kModel, "it is not a .oar file; 'oarlock compile' makes one of an ONNX model");
  }
  Header header;
  std::memcpy(static_cast<void*>(&header), bytes.data(), std::min(bytes.size(), sizeof(header)));
  if (header.version > kVersion) {
    fail(ErrorKind::kModel,
         "the file has format version {}, which is newer than version {}, the latest that this "
         "Oarlock reads; upgrade Oarlock, or compile the ONNX model again",
         header.version, kVersion);
  }
  if (bytes.size() < sizeof(header)) {
    fail(ErrorKind::kModel, "the file is cut off after {} bytes; {}", bytes.size(), kAdvice);
  }
  if (header.checksum != checksum_of(header)) fail_damaged("its header");
  uint64_t size = 0;
  if (header.version == 0 || header.description_offset < sizeof(header) ||
      __builtin_add_overflow(header.description_offset, header.description_size, &size)) {
    fail_malformed("its header is impossible");
  }
  if (bytes.size() != size) {
    fail(ErrorKind::kModel, "the file is {}: it has {} bytes instead of {}; {}",
         bytes.size() < size ? "cut off" : "damaged", bytes.size(), size, kAdvice);
  }
  return header;
}

Container::Piece read_piece(std::string_view bytes, size_t offset, size_t end) {
  Container::Piece piece{offset};
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: piece.size = static_cast<size_t>(field.integer()); break;
      case 2: piece.checksums = field.bytes(); break;
      case 3: piece.is_rare = field.integer() != 0; break;
      default: fail_unknown_field(field, "Piece");
        // clang-format on
    }
  }
  if (piece.size > end - offset || padded(piece.size) > end - offset ||
      piece.checksums.size() != block_count(piece.size) * sizeof(uint64_t)) {
    fail_malformed("a piece is out of range");
  }
  return piece;
}

}  // namespace

bool starts_as_oar(std::span<const std::byte> bytes) {
  return bytes.size() >= kMagic.size() &&
         std::memcmp(bytes.data(), kMagic.data(), kMagic.size()) == 0;
}

ContainerWriter::ContainerWriter(AtomicFile& file) : file_(file) {
  file_.append(std::string(sizeof(Header), '\0'));
}

int32_t ContainerWriter::add(const Tensor& tensor, bool is_rare) {
  const size_t size = tensor.layout.bytes();
  Hasher identity;
  identity.add(size);
  std::string checksums;
  for_each_block(tensor, [&](std::span<const std::byte> block) {
    std::vector<std::byte> with_padding;
    if (block.size() % kAlignment != 0) {
      with_padding.assign(block.begin(), block.end());
      with_padding.resize(padded(block.size()));
      block = with_padding;
    }
    const Digest digest = digest_of(block);
    identity.add(digest);
    checksums.append(reinterpret_cast<const char*>(&digest.low), sizeof(digest.low));
  });
  const auto [entry, is_new] = pieces_.try_emplace(identity.finish(), pieces_.size());
  if (!is_new) return entry->second;

  for_each_block(tensor, [&](std::span<const std::byte> block) { file_.append(block); });
  file_.append(std::string(padded(size) - size, '\0'));
  Message piece;
  piece.integer(1, static_cast<int64_t>(size)).bytes(2, checksums);
  if (is_rare) piece.integer(3, 1);
  description_.message(1, piece);
  return entry->second;
}

void ContainerWriter::finish(const Message& contents) {
  const std::span description =
      std::as_bytes(std::span(description_.message(2, contents).encoded()));
  Header header{.description_offset = file_.size(),
                .description_size = description.size(),
                .description_checksum = checksum_of(description)};
  header.checksum = checksum_of(header);
  file_.append(description);
  file_.overwrite(0, std::as_bytes(std::span(&header, 1)));
}

Container::Container(Ref<Buffer> image) : image_(std::move(image)) {
  const std::span<const std::byte> bytes(image_->host(), image_->size());
  const Header header = read_header(bytes);
  const std::span description = bytes.subspan(header.description_offset);
  if (header.description_checksum != checksum_of(description)) fail_damaged("its bytecode");

  size_t offset = sizeof(Header);
  for (Fields field({reinterpret_cast<const char*>(description.data()), description.size()});
       field.next();) {
    if (field.tag() == 1) {
      pieces_.push_back(read_piece(field.bytes(), offset, header.description_offset));
      offset += padded(pieces_.back().size);
    } else if (field.tag() == 2) {
      contents_ = field.bytes();
    } else {
      fail_unknown_field(field, "Description");
    }
  }
  if (offset != header.description_offset) fail_malformed("some bytes belong to no piece");
}

const Container::Piece& Container::piece(int32_t index) const {
  if (static_cast<size_t>(index) >= pieces_.size()) fail_malformed("a piece is missing");
  return pieces_[index];
}

bool Container::is_intact(const Piece& piece, size_t block) const {
  const size_t begin = block * kBlockBytes;
  const uint64_t actual = checksum_of(
      {image_->host() + piece.offset + begin, std::min(kBlockBytes, padded(piece.size) - begin)});
  return std::memcmp(&actual, piece.checksums.data() + block * sizeof(actual), sizeof(actual)) == 0;
}

void Container::check(const Piece& piece) const {
  for (size_t block = 0; block < block_count(piece.size); ++block) {
    if (!is_intact(piece, block)) fail_damaged(piece, block);
  }
}

void Container::check_all_but_rare(int threads) const {
  struct Block {
    const Piece* piece;
    size_t index;
    bool is_intact = false;
  };
  std::vector<Block> blocks;
  size_t bytes = 0;
  for (const Piece& piece : pieces_) {
    if (piece.is_rare) continue;
    for (size_t i = 0; i < block_count(piece.size); ++i) blocks.push_back({&piece, i});
    bytes += piece.size;
  }
  // Threads take several blocks at a time, so that they seldom fault on one page table together.
  constexpr size_t kBatch = 4;
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t first = 0; (first = next.fetch_add(kBatch)) < blocks.size();) {
      for (Block& block : std::span(blocks).subspan(first, std::min(kBatch, blocks.size() - first)))
        block.is_intact = is_intact(*block.piece, block.index);
    }
  };
  {
    constexpr size_t kBytesWorthAThread = size_t{8} << 20;
    std::vector<std::jthread> helpers;
    try {
      while (std::ssize(helpers) + 1 < threads && (helpers.size() + 1) * kBytesWorthAThread < bytes)
        helpers.emplace_back(work);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
    }
    work();
  }
  for (const Block& block : blocks) {
    if (!block.is_intact) fail_damaged(*block.piece, block.index);
  }
}

}  // namespace oarlock::format

#include "cli/zip.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/error.h"

namespace oarlock::cli {
namespace {

using Bytes = std::span<const std::byte>;

constexpr uint64_t kDirectoryEntry = 0x02014B50;
constexpr uint64_t kEndRecord = 0x06054B50;
constexpr uint64_t kEndLocator64 = 0x07064B50;
constexpr uint64_t kSeeZip64 = 0xFFFFFFFF;
constexpr uint64_t kStored = 0;
constexpr uint64_t kDeflated = 8;
constexpr uint64_t kBestDeflateRatio = 1032;

[[noreturn]] void damaged() { fail(ErrorKind::kInput, "the archive is damaged or cut off"); }

Bytes slice(Bytes bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) damaged();
  return bytes.subspan(offset, size);
}

Bytes from(Bytes bytes, uint64_t offset) { return slice(bytes, offset, bytes.size() - offset); }

uint64_t number_at(Bytes bytes, uint64_t offset, size_t width) {
  uint64_t number = 0;
  std::memcpy(&number, slice(bytes, offset, width).data(), width);
  return number;
}

Bytes find_directory(Bytes archive) {
  constexpr size_t kEndSize = 22;
  constexpr size_t kLocatorSize = 20;
  // A comment may follow the end record.
  size_t back = kEndSize;
  while (number_at(archive, archive.size() - back, 4) != kEndRecord) {
    if (++back > kEndSize + UINT16_MAX) damaged();
  }
  const size_t end = archive.size() - back;
  if (end >= kLocatorSize && number_at(archive, end - kLocatorSize, 4) == kEndLocator64) {
    const Bytes end64 = from(archive, number_at(archive, end - kLocatorSize + 8, 8));
    return slice(archive, number_at(end64, 48, 8), number_at(end64, 40, 8));
  }
  return slice(archive, number_at(archive, end + 16, 4), number_at(archive, end + 12, 4));
}

// The extra field that holds the numbers too large for their own places.
Bytes find_zip64_field(Bytes extra) {
  while (!extra.empty()) {
    const Bytes field = slice(extra, 4, number_at(extra, 2, 2));
    if (number_at(extra, 0, 2) == 1) return field;
    extra = from(extra, 4 + field.size());
  }
  damaged();
}

ZipEntry read_entry(Bytes archive, Bytes record) {
  if (number_at(record, 0, 4) != kDirectoryEntry) damaged();
  const Bytes name = slice(record, 46, number_at(record, 28, 2));
  const Bytes extra = slice(record, 46 + name.size(), number_at(record, 30, 2));
  size_t wide_numbers = 0;
  const auto size_at = [&](uint64_t offset) {
    const uint64_t size = number_at(record, offset, 4);
    return size == kSeeZip64 ? number_at(find_zip64_field(extra), 8 * wide_numbers++, 8) : size;
  };
  const uint64_t size = size_at(24);
  const uint64_t stored_size = size_at(20);
  const Bytes local = from(archive, size_at(42));
  return {{reinterpret_cast<const char*>(name.data()), name.size()},
          slice(local, 30 + number_at(local, 26, 2) + number_at(local, 28, 2), stored_size),
          number_at(record, 10, 2),
          size,
          number_at(record, 16, 4)};
}

std::vector<std::byte> inflate_all(Bytes stored, uint64_t size) {
  if (size / kBestDeflateRatio > stored.size()) damaged();
  std::vector<std::byte> contents(size);
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<std::byte*>(stored.data()));
  stream.next_out = reinterpret_cast<Bytef*>(contents.data());
  for (int status = Z_OK; status != Z_STREAM_END;) {
    stream.avail_in = std::min<uint64_t>(stored.size() - stream.total_in, UINT32_MAX);
    stream.avail_out = std::min<uint64_t>(size - stream.total_out, UINT32_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) damaged();
  }
  return contents;
}

}  // namespace

std::vector<ZipEntry> list_zip(Bytes archive) {
  std::vector<ZipEntry> entries;
  for (Bytes rest = find_directory(archive); !rest.empty();) {
    entries.push_back(read_entry(archive, rest));
    rest =
        from(rest, 46 + number_at(rest, 28, 2) + number_at(rest, 30, 2) + number_at(rest, 32, 2));
  }
  return entries;
}

std::vector<std::byte> extract(const ZipEntry& entry) {
  if (entry.method != kStored && entry.method != kDeflated) {
    fail(ErrorKind::kInput, "'{}' is compressed in a way that NumPy does not use", entry.name);
  }
  std::vector<std::byte> contents = entry.method == kStored
                                        ? std::vector(entry.stored.begin(), entry.stored.end())
                                        : inflate_all(entry.stored, entry.size);
  const auto* data = reinterpret_cast<const Bytef*>(contents.data());
  if (crc32_z(0, data, contents.size()) != entry.checksum) damaged();
  return contents;
}

}  // namespace oarlock::cli

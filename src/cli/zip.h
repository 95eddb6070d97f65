// Reading zip archives, which .npz files are. Whatever is wrong with one is an input error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace oarlock::cli {

struct ZipEntry {
  std::string name;
  std::span<const std::byte> stored;  // In the archive.
  uint64_t method = 0;
  uint64_t size = 0;
  uint64_t checksum = 0;
};

std::vector<ZipEntry> list_zip(std::span<const std::byte> archive);

std::vector<std::byte> extract(const ZipEntry& entry);

}  // namespace oarlock::cli

// A .oar file with its checksums repaired, so that the verifier is what stands before the run.
#include <array>
#include <cstring>

#include "api/compile.h"
#include "api/saved_program.h"
#include "base/hash.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/protobuf_mutator.h"

namespace oarlock::fuzz {
namespace {

// As in docs/formats.md.
struct Header {
  std::array<char, 16> magic_and_version;
  uint64_t description_offset;
  uint64_t description_size;
  uint64_t description_checksum;
  std::array<uint64_t, 2> zeros;
  uint64_t checksum;
};

// Zero if the header is of no use.
size_t description_offset(const void* file, size_t size) {
  Header header{};
  if (size < sizeof(header)) return 0;
  std::memcpy(&header, file, sizeof(header));
  const bool is_inside =
      header.description_offset >= sizeof(header) && header.description_offset < size;
  return is_inside ? header.description_offset : 0;
}

std::string repaired(std::string_view input) {
  std::string file(input);
  const size_t offset = description_offset(file.data(), file.size());
  if (offset == 0) return file;
  Header header{};
  std::memcpy(&header, file.data(), sizeof(header));
  header.description_size = file.size() - offset;
  header.description_checksum = digest_of(bytes_in(input.substr(offset))).low;
  header.checksum =
      digest_of(std::as_bytes(std::span(&header, 1)).first(offsetof(Header, checksum))).low;
  std::memcpy(file.data(), &header, sizeof(header));
  return file;
}

}  // namespace

void try_input(std::string_view input) {
  const std::string file = repaired(input);
  std::shared_ptr<const Program> program;
  if (!expect_clean([&] { program = load_program(bytes_in(file), {.verify = false}); })) return;
  expect_clean([&] { bytecode_of(*program); });
  run_briefly(program);
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  const size_t offset = description_offset(data, size);
  if (offset == 0) return LLVMFuzzerMutate(data, size, most);
  if (seed % 8 != 0)
    return offset + mutate_protobuf(data + offset, size - offset, most - offset, seed);
  LLVMFuzzerMutate(data, offset, offset);  // The header and the weights.
  return size;
}

}  // namespace oarlock::fuzz

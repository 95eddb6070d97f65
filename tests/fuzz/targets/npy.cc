// A .npy or a .npz file.
#include "cli/npy.h"

#include "cli/zip.h"
#include "tests/fuzz/harness.h"

void oarlock::fuzz::try_input(std::string_view input) {
  const auto parse = [](std::span<const std::byte> file) {
    expect_clean([&] { cli::parse_npy(file, DType::kBFloat16).clone(); });
  };
  parse(bytes_in(input));
  std::vector<cli::ZipEntry> entries;
  expect_clean([&] { entries = cli::list_zip(bytes_in(input)); });
  for (const cli::ZipEntry& entry : entries) {
    std::vector<std::byte> file;
    if (expect_clean([&] { file = cli::extract(entry); })) parse(file);
  }
}

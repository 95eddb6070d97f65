#include "base/mapped_file.h"

#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "tests/expect_error.h"

namespace oarlock {
namespace {

TEST(MappedFile, NoticesOverwritingButNotReplacement) {
  const std::string path = testing::TempDir() + "oarlock_mapped_" + std::to_string(getpid());
  std::ofstream(path) << "oar";
  const MappedFile replaced(path);
  std::remove(path.c_str());
  std::ofstream(path) << "lock";
  replaced.check_unchanged();
  replaced.evict(0, 3);
  EXPECT_EQ(replaced.bytes().size(), 3);
  EXPECT_EQ(replaced.bytes()[2], std::byte{'r'});

  const MappedFile overwritten(path);
  std::ofstream(path) << "x";
  EXPECT_ERROR(overwritten.check_unchanged(), kModel, "overwritten");
  std::remove(path.c_str());
  EXPECT_ERROR(MappedFile{path}, kModel, path);
  EXPECT_ERROR(MappedFile{testing::TempDir()}, kModel, "folder");
}

}  // namespace
}  // namespace oarlock

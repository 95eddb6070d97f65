#include "base/atomic_file.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/mapped_file.h"
#include "tests/expect_error.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

class AtomicFileTest : public testing::Test {
 protected:
  AtomicFileTest() {
    fs::create_directories(folder_);
    std::ofstream(path_) << "old";
  }
  ~AtomicFileTest() override { fs::remove_all(folder_); }

  static std::string text_of(const MappedFile& file) {
    return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
  }
  auto file_count() const { return std::distance(fs::directory_iterator(folder_), {}); }

  const fs::path folder_ = fs::path(testing::TempDir()) / fmt::format("atomic-{}", getpid());
  const std::string path_ = folder_ / "file";
};

TEST_F(AtomicFileTest, ReplacesTheFileWithoutDisturbingItsReaders) {
  fs::permissions(path_, fs::perms::owner_read | fs::perms::owner_write);
  const MappedFile reader(path_);
  AtomicFile file(path_);
  file.append("new ?");
  file.overwrite(4, std::as_bytes(std::span("!", 1)));
  EXPECT_EQ(text_of(MappedFile(path_)), "old");
  file.commit();
  EXPECT_EQ(text_of(MappedFile(path_)), "new !");
  EXPECT_EQ(text_of(reader), "old");
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(file_count(), 1);
}

TEST_F(AtomicFileTest, LeavesNothingWithoutACommit) {
  AtomicFile(path_).append("new");
  EXPECT_EQ(text_of(MappedFile(path_)), "old");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(AtomicFileTest, WritesThroughALink) {
  fs::create_symlink(path_, folder_ / "link");
  AtomicFile file(folder_ / "link");
  file.append("new");
  file.commit();
  EXPECT_TRUE(fs::is_symlink(folder_ / "link"));
  EXPECT_EQ(text_of(MappedFile(path_)), "new");
}

TEST_F(AtomicFileTest, NamesWhatItCannotWrite) {
  EXPECT_ERROR(AtomicFile(folder_ / "absent/file").commit(), kInput, "absent/file: No such file");
  EXPECT_ERROR(AtomicFile(folder_.string()).commit(), kInput, "not a plain file");
}

}  // namespace
}  // namespace oarlock

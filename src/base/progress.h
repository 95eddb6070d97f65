// A line on standard error that shows how long work is getting on.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace oarlock {

enum class ProgressMode : uint8_t {
  kOff,
  kPatient,  // Work shows once it has lasted a second.
  kEager,    // Work that counts its steps shows from the first.
};

// For the whole process, which starts with kOff: a library must not write to its host's terminal.
void set_progress_mode(ProgressMode mode);

// It does nothing unless standard error is a terminal, OARLOCK_PROGRESS is not "0", and no other
// Progress has the line. Otherwise a thread keeps the line fresh for as long as this lives.
// Thread-safe.
class Progress {
 public:
  // Without a total, it shows the time that has passed.
  explicit Progress(std::string_view label, uint64_t total = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  // Erases the line.
  ~Progress();

  void advance(uint64_t amount = 1);

 private:
  class Line;
  std::unique_ptr<Line> line_;
};

}  // namespace oarlock

// The commands of the `oarlock` program, and what the command line gives them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "program/attributes.h"

namespace oarlock::cli {

enum ExitStatus : uint8_t { kDone = 0, kFailed = 1, kWrongUsage = 2 };

struct Options {
  std::string model;
  bool json = false;

  std::string device = "cpu";
  bool optimize = true;
  int threads = 0;
  std::optional<double> timeout;

  std::vector<std::string> inputs;  // "NAME=FILE" or "FILE".
  std::map<std::string, Ints> shapes;
  uint64_t seed = 0;

  std::string output_dir;
  bool ir = false;
  bool bytecode = false;
  bool dot = false;
  int runs = 0;  // 0: the command decides.
  int warmup = 3;
  std::string trace;
  std::string against;
  std::optional<double> tolerance;
};

// Each prints its report, or throws an Error.
ExitStatus run_command(const Options& options);
ExitStatus inspect_command(const Options& options);
ExitStatus bench_command(const Options& options);
ExitStatus profile_command(const Options& options);
ExitStatus compare_command(const Options& options);
ExitStatus devices_command(const Options& options);

}  // namespace oarlock::cli

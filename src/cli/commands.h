// The commands of the `oarlock` program, and what the command line gives them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "program/attributes.h"
#include "program/placement.h"

namespace oarlock::cli {

enum ExitStatus : uint8_t { kDone = 0, kFailed = 1, kWrongUsage = 2 };

struct Options {
  std::string model;
  bool json = false;

  std::string device = "cpu";
  std::vector<PlacementRule> place;
  bool strict = false;
  bool optimize = true;
  std::string quantize;
  int threads = 0;
  std::optional<double> timeout;

  std::vector<std::string> inputs;  // "NAME=FILE" or "FILE".
  std::map<std::string, Ints> shapes;
  uint64_t seed = 0;

  std::string weights;  // A cache, or what is packed into one.
  double shard_mb = 32;
  std::string encoding = "raw";

  std::string output;
  std::string output_dir;
  bool ir = false;
  bool bytecode = false;
  bool dot = false;
  int runs = 0;  // 0: the command decides.
  int warmup = 3;
  std::string trace;
  std::string against;
  std::optional<double> tolerance;

  std::string host = "127.0.0.1";
  std::optional<uint16_t> port;
  bool insecure = false;
  std::string token_file;
  int launcher_fd = -1;
  std::string tracker;
  std::string key;
  std::string advertise;
  std::string remote;
  std::optional<double> wait;
  std::optional<double> lease;
  std::optional<int> max_clients;
  uint32_t max_memory_mb = 0;
  std::string store;
  uint32_t max_store_mb = 0;
};

// Each prints its report, or throws an Error.
ExitStatus run_command(const Options& options);
ExitStatus inspect_command(const Options& options);
ExitStatus compile_command(const Options& options);
ExitStatus bench_command(const Options& options);
ExitStatus profile_command(const Options& options);
ExitStatus compare_command(const Options& options);
ExitStatus devices_command(const Options& options);
ExitStatus weights_pack_command(const Options& options);
ExitStatus weights_list_command(const Options& options);
ExitStatus weights_verify_command(const Options& options);
ExitStatus serve_command(const Options& options);
ExitStatus tracker_command(const Options& options);
ExitStatus query_command(const Options& options);

}  // namespace oarlock::cli

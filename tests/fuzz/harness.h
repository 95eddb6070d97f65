// What the fuzz targets share. libFuzzer calls a target on one thread.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/function_ref.h"

namespace oarlock {
struct Program;
}

namespace oarlock::fuzz {

// Each target defines this.
void try_input(std::string_view input);

// An error that blames the input is right, and so is running out of memory, of which there is
// little meanwhile. An internal error is a finding. Gives whether there was no error.
bool expect_clean(FunctionRef<void()> action);

// For what is no crash, and yet wrong.
[[noreturn]] void report_finding(std::string_view what);

// Opens the program and runs it twice, for a moment at most, on made-up inputs.
void run_briefly(const std::shared_ptr<const Program>& program);

// A temporary folder, which goes with this process.
const std::string& scratch_folder();
// Writes a file there, and gives its path.
std::string scratch_file(std::string_view name, std::string_view contents);

// Reads every weight of a manifest or a safetensors file.
void read_weights(const std::string& path);

inline std::span<const std::byte> bytes_in(std::string_view text) {
  return std::as_bytes(std::span(text));
}

}  // namespace oarlock::fuzz

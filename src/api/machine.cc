#include "api/machine.h"

#include "backends/cpu/bandwidth.h"
#include "backends/cpu/cpu.h"

namespace oarlock {

std::vector<std::string> available_isa_names() {
  std::vector<std::string> names;
  for (const cpu::Isa isa : cpu::available_isas()) names.emplace_back(cpu::name_of(isa));
  return names;
}

std::string default_isa_name() { return std::string(cpu::name_of(cpu::default_isa())); }

double fma_peak_gflops(int threads) { return cpu::fma_peak_gflops(threads, cpu::default_isa()); }

double read_bandwidth(int threads) { return cpu::read_bandwidth(threads); }

}  // namespace oarlock

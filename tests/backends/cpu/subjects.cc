// The shared suite runs on every instruction set.
#include "backends/cpu/cpu.h"
#include "tests/backends/suite/subject.h"

namespace oarlock::test {

const std::vector<Subject>& subjects() {
  static const std::vector<Subject> all = [] {
    std::vector<Subject> list;
    for (const cpu::Isa isa : cpu::available_isas()) {
      list.push_back({std::string(name_of(isa)),
                      [isa](const KernelRequest& request) { return create_kernel(request, isa); }});
    }
    return list;
  }();
  return all;
}

Effort effort() { return Effort::kFull; }

}  // namespace oarlock::test

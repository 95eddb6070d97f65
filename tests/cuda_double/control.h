// A stand-in for CUDA's driver, NVRTC and cuBLASLt, in one shared library, for testing without a
// GPU.
//
// It really runs kernels, compiled as C++ for the host, and sees each of their loads and stores. It
// does no work until the host waits for it, and then only what that wait depends on, so a missing
// dependency gives wrong results besides being reported. What a real driver would punish with
// undefined behaviour is a violation, which ends the process unless a test is collecting them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cuda_double {

// Thread-safe.
class Control {
 public:
  virtual ~Control() = default;

  virtual void collect_violations(bool is_collecting) = 0;
  virtual std::vector<std::string> take_violations() = 0;

  // Of the function of that name, or of all that can be made to fail.
  virtual int64_t calls(const std::string& function = "") = 0;
  // Makes one of those fail, after `skipped` have succeeded. Negative: none.
  virtual void fail_call(int64_t skipped, int status, const std::string& function = "") = 0;
  // The function that has been made to fail since, if any.
  virtual std::string failed_function() = 0;

  // Of one kind, such as "executable", or of all: allocations, handles and retained contexts.
  virtual int64_t live_objects(const std::string& kind = "") = 0;
  virtual bool has_current_context() = 0;
  // Of kernels, copies and products that have been enqueued and have not run.
  virtual int64_t pending_work() = 0;
  virtual int64_t kernels_run() = 0;
  // While it is paused, waiting for the device blocks.
  virtual void pause(bool is_paused) = 0;
  virtual void wait_for_a_waiter() = 0;
  // What cuMemAlloc may still hand out.
  virtual void set_free_bytes(size_t bytes) = 0;
};

}  // namespace cuda_double

extern "C" cuda_double::Control* cuda_double_control();

// Living with the interpreter: its lock, its signals and its exit.
//
// The engine is never called with the GIL held if it might block or call back, and the GIL is never
// waited for under a lock of these bindings.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>

#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"

namespace oarlock::python {

namespace nb = nanobind;

// Call once, when the module is imported.
void attach_to_interpreter();

// Refuses every later CallbackScope, and waits for those that are open. For `atexit`.
void close_callbacks();

[[noreturn]] void sleep_for_ever();

// An exiting interpreter ends any other thread that asks for the GIL, by unwinding its stack. That
// would abort the process at the first C++ destructor, so the thread sleeps instead.
template <class Call>
auto call_python(const Call& call) {
  try {
    return call();
  } catch (abi::__forced_unwind&) {
    sleep_for_ever();
  }
}

// Marks work of the engine. The process waits a little for it before destroying static objects.
class EngineBusy {
 public:
  EngineBusy();
  ~EngineBusy();
  EngineBusy(const EngineBusy&) = delete;
  EngineBusy& operator=(const EngineBusy&) = delete;
};

// Releases the GIL, which the thread must hold, for a call into the engine.
class EngineScope {
 public:
  EngineScope() = default;

 private:
  struct ReleasedGil {
    ReleasedGil() : state(PyEval_SaveThread()) {}
    ~ReleasedGil();
    ReleasedGil(const ReleasedGil&) = delete;
    ReleasedGil& operator=(const ReleasedGil&) = delete;
    PyThreadState* state;
  } released_;
  EngineBusy busy_;
};

// Takes the GIL on any thread. It is false, and holds nothing, once the interpreter is exiting.
class CallbackScope {
 public:
  CallbackScope();
  ~CallbackScope();
  CallbackScope(const CallbackScope&) = delete;
  CallbackScope& operator=(const CallbackScope&) = delete;
  explicit operator bool() const { return is_open_; }

 private:
  bool is_open_;
  PyGILState_STATE state_ = PyGILState_UNLOCKED;
};

// A reference that any thread may drop, with or without the GIL.
using SharedObject = std::shared_ptr<PyObject>;
SharedObject share(nb::handle object);

// For RunOptions::is_interrupted. Runs Python's signal handlers, and keeps what they raise.
bool poll_signals();
// Keeps a KeyboardInterrupt or the like that could not be thrown through the engine.
void keep_interrupt(const nb::python_error& error);
// Throws what has been kept, if this is the main thread.
void raise_kept_interrupt();

// Calls the engine without the GIL. An interrupt takes the place of its result or error.
template <class Call>
void call_engine(const Call& call) {
  try {
    const EngineScope scope;
    call();
  } catch (const Error&) {
    raise_kept_interrupt();
    throw;
  }
  raise_kept_interrupt();
}

// Text from a model need not be UTF-8. Stray bytes become lone surrogates, as in `os.fsdecode`.
nb::str to_python_text(std::string_view text);
// From str or bytes.
std::string from_python_text(nb::handle text);

// An instance of the subclass of oarlock.Error for its kind.
nb::object to_python_error(const Error& error);

}  // namespace oarlock::python

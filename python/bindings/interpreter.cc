#include "interpreter.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace oarlock::python {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

// Taking the GIL from a busy thread takes 5 ms, which a run should not pay often.
constexpr milliseconds kSignalInterval{100};
constexpr milliseconds kPatienceAtExit{3000};

// Counters, not locks, so that a forked child cannot inherit one that is held.
std::atomic<int> busy_count{0};
std::atomic<int> callback_count{0};
std::atomic<bool> callbacks_closed{false};
std::atomic<bool> finalized{false};
std::atomic<unsigned long> main_thread{0};

// Only the main thread uses these two.
PyObject* kept_interrupt = nullptr;
Clock::time_point last_signal_check;

bool is_main_thread() {
  return PyThread_get_thread_ident() == main_thread.load(std::memory_order_relaxed);
}

void wait_until_idle(const std::atomic<int>& count) {
  const Clock::time_point deadline = Clock::now() + kPatienceAtExit;
  while (count > 0 && Clock::now() < deadline) std::this_thread::sleep_for(milliseconds(1));
}

// The runs of daemon threads see this in poll_signals().
void stop_engine() {
  finalized = true;
  wait_until_idle(busy_count);
}

void forget_other_threads() {
  busy_count = 0;
  callback_count = 0;
  main_thread = PyThread_get_thread_ident();
}

const char* class_name_of(ErrorKind kind) {
  switch (kind) {
      // clang-format off
    case ErrorKind::kModel: return "ModelError";
    case ErrorKind::kInput: return "InputError";
    case ErrorKind::kDevice: return "DeviceError";
    case ErrorKind::kCancelled: return "Cancelled";
    case ErrorKind::kTimeout: return "Timeout";
    case ErrorKind::kRpc: return "RpcError";
    default: return "Error";
      // clang-format on
  }
}

void translate_error(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const std::exception&) {
    const nb::object error = to_python_error(current_error());
    PyErr_SetObject(error.type().ptr(), error.ptr());
  }
}

}  // namespace

void attach_to_interpreter() {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, forget_other_threads);
  Py_AtExit(stop_engine);
  nb::register_exception_translator(translate_error);
  // What runs in flight hold at exit is left to the operating system, on purpose.
  nb::set_leak_warnings(false);
}

void close_callbacks() {
  callbacks_closed = true;
  const EngineScope scope;
  wait_until_idle(callback_count);
}

void sleep_for_ever() {
  for (;;) pause();
}

EngineBusy::EngineBusy() { ++busy_count; }
EngineBusy::~EngineBusy() { --busy_count; }

EngineScope::ReleasedGil::~ReleasedGil() {
  call_python([this] { PyEval_RestoreThread(state); });
}

CallbackScope::CallbackScope() {
  ++callback_count;
  is_open_ = !callbacks_closed;
  if (is_open_) {
    state_ = call_python(PyGILState_Ensure);
  } else {
    --callback_count;
  }
}

CallbackScope::~CallbackScope() {
  if (!is_open_) return;
  call_python([this] { PyGILState_Release(state_); });
  --callback_count;
}

SharedObject share(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            if (const CallbackScope scope; scope) call_python([held] { Py_DECREF(held); });
          }};
}

bool poll_signals() {
  if (!is_main_thread()) return finalized;
  const Clock::time_point now = Clock::now();
  if (!kept_interrupt && now - last_signal_check >= kSignalInterval) {
    last_signal_check = now;
    const CallbackScope scope;
    if (scope && PyErr_CheckSignals() != 0) keep_interrupt(nb::python_error());
  }
  return kept_interrupt != nullptr;
}

void keep_interrupt(const nb::python_error& error) {
  if (is_main_thread() && !kept_interrupt) kept_interrupt = error.value().inc_ref().ptr();
}

void raise_kept_interrupt() {
  if (!is_main_thread() || !kept_interrupt) return;
  const nb::object interrupt = nb::steal(std::exchange(kept_interrupt, nullptr));
  PyErr_SetObject(interrupt.type().ptr(), interrupt.ptr());
  throw nb::python_error();
}

nb::str to_python_text(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape");
  if (!decoded) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string from_python_text(nb::handle text) {
  nb::object bytes = nb::borrow(text);
  if (!PyBytes_Check(text.ptr())) {
    bytes = nb::steal(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
    if (!bytes.is_valid()) throw nb::python_error();
  }
  return {PyBytes_AS_STRING(bytes.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(bytes.ptr()))};
}

nb::object to_python_error(const Error& error) {
  const std::string_view text = error.what();
  const nb::object message = nb::steal(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
  if (!message.is_valid()) throw nb::python_error();
  return nb::module_::import_("oarlock._errors").attr(class_name_of(error.kind()))(message);
}

}  // namespace oarlock::python

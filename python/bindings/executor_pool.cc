#include "executor_pool.h"

namespace oarlock::python {
namespace {

// The GIL guards `task_`. Running or abandoning a task may block or call back, so both release it.
class PythonTask {
 public:
  explicit PythonTask(Task task) : task_(std::move(task)) {}
  PythonTask(PythonTask&&) = default;
  ~PythonTask() { drop(); }

  Task take() { return std::move(task_); }

  void run() {
    Task task = take();
    const EngineScope scope;
    task();
  }

  void drop() {
    Task task = take();
    if (!task) return;
    const EngineScope scope;
    task = Task();
  }

 private:
  Task task_;
};

class ExecutorPool final : public ThreadPool {
 public:
  ExecutorPool(nb::handle submit, int concurrency)
      : submit_(share(submit)), concurrency_(concurrency) {}

  int concurrency() const override { return concurrency_; }

  void submit(Task task) override {
    const CallbackScope scope;
    if (!scope) fail(ErrorKind::kDevice, "the executor is gone: the interpreter is exiting");
    const nb::object wrapper = nb::cast(PythonTask(std::move(task)));
    try {
      call_python([&] { nb::handle(submit_.get())(wrapper); });
    } catch (const nb::python_error& error) {
      // The traceback may keep the wrapper alive, and the task must not wait for that.
      task = nb::cast<PythonTask&>(wrapper).take();
      if (!error.matches(PyExc_Exception)) keep_interrupt(error);
      fail(ErrorKind::kDevice, "the executor refused a task: {}",
           from_python_text(nb::repr(error.value())));
    }
  }

 private:
  SharedObject submit_;
  int concurrency_;
};

}  // namespace

std::shared_ptr<ThreadPool> make_executor_pool(nb::handle submit, int concurrency) {
  return std::make_shared<ExecutorPool>(submit, concurrency);
}

void bind_task(nb::module_& module) {
  nb::class_<PythonTask>(module, "Task")
      .def("__call__", &PythonTask::run)
      .def("drop", &PythonTask::drop);
}

}  // namespace oarlock::python

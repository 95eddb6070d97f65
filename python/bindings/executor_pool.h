// A ThreadPool whose tasks go to a Python callable.
#pragma once

#include "interpreter.h"
#include "runtime/sched/thread_pool.h"

namespace oarlock::python {

// `submit` is called with a `_core.Task`, from any thread.
std::shared_ptr<ThreadPool> make_executor_pool(nb::handle submit, int concurrency);

void bind_task(nb::module_& module);

}  // namespace oarlock::python
